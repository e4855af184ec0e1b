/*
 * enter NUMBER PROGRAM ARGUMENT...
 *
 * Runs one instance of a workload in namespaces of its own, with the tools' disk as its root.
 */
#define _GNU_SOURCE
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
	const char *type, *place;
	int optional;
} mounts[] = {
	{ "tmpfs", "/work" },
	{ "tmpfs", "/tmp" },
	{ "tmpfs", "/run" },
	{ "tmpfs", "/var" },
	{ "tmpfs", "/dev/shm" },
	{ "sysfs", "/sys" },
	{ "mqueue", "/dev/mqueue", 1 },
	{ "cgroup2", "/sys/fs/cgroup", 1 },
	{ "bpf", "/sys/fs/bpf", 1 },
	{ "configfs", "/sys/kernel/config", 1 },
	{ "debugfs", "/sys/kernel/debug", 1 },
	{ "tracefs", "/sys/kernel/tracing", 1 },
	{ "securityfs", "/sys/kernel/security", 1 },
};

static void must(int failed, const char *what)
{
	if (failed) {
		perror(what);
		exit(125);
	}
}

int main(int argc, char **argv)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	char id[16];
	int sock;

	if (argc < 3)
		return 125;
	must(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS), "unshare");
	/* After a plain chroot, the kernel would allow no user namespace. */
	must(chdir("/tools") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot("."), "/tools");
	for (size_t i = 0; i < sizeof(mounts) / sizeof(*mounts); i++)
		must(mount(mounts[i].type, mounts[i].place, mounts[i].type, 0, NULL) &&
			     !mounts[i].optional,
		     mounts[i].place);
	must(chdir("/work") || symlink("/run", "/var/run") || mkdir("/run/lock", 0755) ||
		     symlink("/run/lock", "/var/lock") || mkdir("/var/lib", 0755) ||
		     mkdir("/var/tmp", 0755),
	     "/var");
	sock = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	must(ioctl(sock, SIOCSIFFLAGS, &loopback), "lo");
	/* An emulator translates a library again for each address at which it finds it. */
	personality(ADDR_NO_RANDOMIZE);

	snprintf(id, sizeof(id), "lsw%s", argv[1]);
	clearenv();
	setenv("PATH", "/livesmith/programs:/usr/sbin:/usr/bin", 1);
	setenv("SELFTESTS", "/livesmith/selftests", 1);
	setenv("HOME", "/work", 1);
	setenv("LC_ALL", "C", 1);
	setenv("N", argv[1], 1);
	setenv("ID", id, 1);
	execvp(argv[2], argv + 2);
	must(1, argv[2]);
}
