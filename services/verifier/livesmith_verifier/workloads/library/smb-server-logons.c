// Logons to the kernel's SMB server in each dialect, with signing, guests and wrong passwords.
// options: CIFS SMB_SERVER DUMMY EXT4_FS BLK_DEV_LOOP
// packages: ksmbd-tools e2fsprogs
#include "ksmbd.h"

// A mount logs on, connects to IPC$, and then hears that there is no such share. A real share is
// not used, since some kernels' servers crash when this client opens its root.
static void log_on(const char *options)
{
	char all[256];

	sprintf(all, "ip=" SERVER ",nosharesock,user=root,pass=password,%s", options);
	enter_initial("net");
	printf("%s: %s\n", options,
	       mount("//" SERVER "/absent", "/work", "cifs", 0, all) ? strerrorname_np(errno) : "mounted");
	enter_net(NULL);
}

void use(void)
{
	share_up();
	log_on("vers=2.1,sign");
	log_on("vers=3.0,sign,domain=WORKGROUP");
	log_on("vers=3.1.1,sign,multichannel");
	log_on("vers=default,user=visitor");
	log_on("vers=3.1.1,sec=none");
	log_on("vers=3.1.1,pass=mistyped");
	sh("quietly cat /sys/class/ksmbd-control/{stats,debug}");
	share_down();
}
