// The SMB client's dialects, mount options, security descriptors and ioctls.
// options: CIFS EXT4_FS BLK_DEV_LOOP
// packages: samba e2fsprogs
#include "workload.h"
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

// The kernel exports no header for these.
struct query {
	uint32_t type, class, additional, flags, answer_size, request_size;
	char data[1024];
};
#define CIFS_IOC_COPYCHUNK_FILE _IOW(0xcf, 3, int)
#define CIFS_IOC_SET_INTEGRITY _IO(0xcf, 4)
#define CIFS_IOC_GET_MNT_INFO _IOR(0xcf, 5, char[64])
#define CIFS_ENUMERATE_SNAPSHOTS _IOR(0xcf, 6, char[12])
#define CIFS_QUERY_INFO _IOWR(0xcf, 7, char[24])
#define CIFS_IOC_GET_TCON_INFO _IOR(0xcf, 12, char[12])
#define CIFS_IOC_SHUTDOWN _IOR('X', 125, uint32_t)

static char data[4096];

static int mount_share(const char *share, const char *options)
{
	char source[64], all[256];
	int result;

	sprintf(source, "//127.0.0.1/%s", share);
	sprintf(all, "ip=127.0.0.1,nosharesock,user=root,pass=password,%s", options);
	result = mount(source, "mnt", "cifs", 0, all);
	printf("%s with %s: %s\n", share, options, result ? strerrorname_np(errno) : "mounted");
	return result;
}

static void describe(const char *name)
{
	struct stat s;

	if (!TRY(lstat(name, &s)))
		printf("%s: mode %o, owner %d:%d, %ld bytes\n", name, s.st_mode, s.st_uid, s.st_gid,
		       s.st_size);
}

static void touch_each_kind(void)
{
	struct statfs usage;

	TRY(mkdir("mnt/directory", 0750));
	put("mnt/directory/a:b", "text");
	TRY(chmod("mnt/directory/a:b", 0640));
	TRY(chown("mnt/directory/a:b", 1000, 1000));
	describe("mnt/directory/a:b");
	if (!TRY(symlink("directory", "mnt/symlink")))
		SHOW(readlink("mnt/symlink", data, 100));
	if (!TRY(mknod("mnt/null", S_IFCHR | 0600, makedev(1, 3))))
		describe("mnt/null");
	TRY(statfs("mnt", &usage));
	sh("ls -R mnt; rm -r mnt/{directory,symlink,null} -f");
}

static void control(void)
{
	int fd = TRY(open("mnt/file", O_RDWR)), copy = TRY(open("mnt/copy", O_RDWR | O_CREAT, 0644));
	int top = TRY(open("mnt", O_RDONLY));
	long size = SHOW(getxattr("mnt/file", "system.cifs_ntsd", data, sizeof(data)));

	if (size > 0)
		SHOW(setxattr("mnt/copy", "system.cifs_ntsd", data, size, 0));
	SHOW(getxattr("mnt/copy", "system.cifs_acl", data, sizeof(data)));
	SHOW(setxattr("mnt/file", "user.cifs.dosattrib", &(int){ 0x22 }, 4, 0));
	SHOW(getxattr("mnt/file", "user.cifs.dosattrib", data, 4));
	SHOW(setxattr("mnt/file", "user.cifs.creationtime", &(long){ 1L << 57 }, 8, 0));
	SHOW(getxattr("mnt/file", "user.cifs.creationtime", data, 8));
	SHOW(ioctl(copy, CIFS_IOC_COPYCHUNK_FILE, fd));
	SHOW(pread(copy, data, 100, 0));
	SHOW(ioctl(fd, CIFS_IOC_SET_INTEGRITY));
	SHOW(ioctl(fd, CIFS_IOC_GET_MNT_INFO, data));
	SHOW(ioctl(fd, CIFS_IOC_GET_TCON_INFO, data));
	SHOW(ioctl(fd, CIFS_ENUMERATE_SNAPSHOTS, &(uint32_t[16]){ 0 }));
	// Basic information, the size of the volume, an object's identifier, and a new length.
	SHOW(ioctl(fd, CIFS_QUERY_INFO, &(struct query){ 1, 4, .answer_size = 1024 }));
	SHOW(ioctl(top, CIFS_QUERY_INFO, &(struct query){ 2, 3, .answer_size = 1024 }));
	SHOW(ioctl(fd, CIFS_QUERY_INFO, &(struct query){ 0x900c0, .flags = 1, 1024 }));
	SHOW(ioctl(copy, CIFS_QUERY_INFO, &(struct query){ .flags = 2, 0, 8, { 2 } }));
	SHOW(mount(NULL, "mnt", NULL, MS_REMOUNT, "user=root,pass=password,rsize=32768"));
	SHOW(ioctl(top, CIFS_IOC_SHUTDOWN, &(int){ 1 }));
	SHOW(mkdir("mnt/late", 0755));
	close(top);
	close(copy);
	close(fd);
}

void use(void)
{
	static const char *options[] = {
		"vers=2.1,sign,sfu,nolease,noserverino,uid=5,gid=5,file_mode=0600,mapchars",
		"vers=3.02,seal,cifsacl,idsfromsid,nohandlecache,domain=WORKGROUP",
		"vers=3,modefromsid,cache=loose,nobrl,iocharset=utf8,echo_interval=5",
		"vers=default,multichannel,max_channels=2,sec=ntlmsspi,fsc,closetimeo=0",
		"vers=3.1.1,resilienthandles,mfsymlinks",
		"vers=3.1.1,pass=mistyped",
		"vers=2.0",
		"vers=1.0",
		"vers=1.0,nounix,sign",
	};

	sh(". /livesmith/samba.sh; samba_up; mkdir -p mnt");
	put("share/file", "some text");
	for (int i = 0; i < sizeof(options) / sizeof(*options); i++) {
		if (mount_share("share", options[i]))
			continue;
		touch_each_kind();
		TRY(umount("mnt"));
	}
	if (!mount_share("share", "vers=3.1.1,seal,cache=none,esize=4096")) {
		sh("fileops mnt data direct waiter orphans entries");
		control();
		TRY(umount("mnt"));
	}
	if (!mount_share("links", "vers=3.1.1")) {
		sh("cat mnt/link/file; echo; quietly cat /proc/fs/cifs/dfscache");
		TRY(umount2("mnt", MNT_DETACH));
	}
	sh(". /livesmith/samba.sh; samba_down");
}
