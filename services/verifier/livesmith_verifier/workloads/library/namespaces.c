// User, PID, time, cgroup and mount namespaces, with mount propagation and the new mount calls.
// options: USER_NS PID_NS TIME_NS
#include "steps.h"

#include <linux/nsfs.h>
#include <linux/openat2.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/xattr.h>

enum { KINDS = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC |
	       CLONE_NEWCGROUP };
static pid_t container;
static int owner;

static int count_mounts(const char *word)
{
	int count = 0;

	for (const char *at = contents("/proc/self/mountinfo"); (at = strstr(at, word)); at++)
		count++;
	return count;
}

static void mount_memory(const char *path)
{
	TRY(mkdir(path, 0755));
	TRY(mount("scratch", path, "tmpfs", 0, "size=1m"));
}

void make(void)
{
	char map[512] = "";

	mount_memory("shared");
	TRY(mount(NULL, "shared", NULL, MS_SHARED, NULL));
	const char *copies[] = {"peer", "slave"};
	EACH(copy, copies) {
		TRY(mkdir(*copy, 0755));
		TRY(mount("shared", *copy, NULL, MS_BIND, NULL));
	}
	TRY(mount(NULL, "slave", NULL, MS_SLAVE, NULL));
	TRY(mount(NULL, "slave", NULL, MS_SHARED, NULL));
	container = TRY(syscall(SYS_clone, KINDS | SIGCHLD, 0, 0, 0, 0));
	if (!container) {
		signal(SIGCHLD, SIG_IGN);
		idle();
	}
	// More than five ranges are kept sorted, and searched by halves.
	for (int i = 7; i >= 0; i--)
		strcat(map, text("%d %d 10\n", i * 100, 100000 + N * 1000 + (i * 3 % 8) * 10));
	put(text("/proc/%d/uid_map", container), "%s", map);
	put(text("/proc/%d/gid_map", container), "0 %d 1000", 100000 + N * 1000);
	put(text("/proc/%d/projid_map", container), "0 0 10");
	owner = TRY(open(text("/proc/%d/ns/user", container), O_RDONLY));
}

static void inside(void)
{
	struct utsname names;
	struct stat status;

	SHOW(getppid());
	TRY(sethostname("inside", 6) | setdomainname("domain", 6));
	uname(&names);
	printf("%s.%s %s", names.nodename, names.domainname, contents("/proc/self/cgroup"));
	TRY(mount("scratch", "/tmp", "tmpfs", 0, NULL));
	close(TRY(creat("/tmp/file", 0755)));
	for (int user = 5; user < 900; user += 200)
		printf("%d ", chown("/tmp/file", user, 3) ?: stat("/tmp/file", &status) ?: (int)status.st_uid);
	uint32_t capabilities[] = {0x2000001, 1 << 13, 0, 0, 0};
	SHOW(setxattr("/tmp/file", "security.capability", capabilities, 20, 0));
	SHOW(getxattr("/tmp/file", "security.capability", capabilities, 20));
	SHOW(mknod("/tmp/device", S_IFCHR, 0x103));
	SHOW(umount("/work/shared"));
	SHOW(mount("proc", "/proc", "proc", 0, "hidepid=2,subset=pid"));
	SHOW(access("/proc/1/status", R_OK));
	TRY(umount("/proc"));
	TRY(umount("/tmp"));
	put("/proc/sys/user/max_uts_namespaces", "1");
	SHOW(unshare(CLONE_NEWUTS));
}

static void enter_container(void)
{
	int process = TRY(syscall(SYS_pidfd_open, container, 0)), user;
	int pids = TRY(open(text("/proc/%d/ns/pid", container), O_RDONLY));

	SHOW(ioctl(pids, NS_GET_NSTYPE));
	SHOW(ioctl(pids, NS_GET_USERNS) > 0 && ioctl(pids, NS_GET_PARENT) > 0);
	SHOW(ioctl(owner, NS_GET_OWNER_UID, &user) ?: user);
	SHOW(setns(process, KINDS));
	TRY(setresgid(0, 0, 0) | setresuid(0, 0, 0));
	in_child(inside);
}

static void first_process(void)
{
	struct timespec now;

	SHOW(getpid());
	SHOW(clock_gettime(CLOCK_BOOTTIME, &now) ?: now.tv_sec / 10000000);
	SHOW(number_after("", "/proc/uptime") / 10000000);
	put("/proc/sys/kernel/ns_last_pid", "49");
	// Its end takes this child with it.
	SHOW(start_child(idle));
	mount_memory("/tmp/root");
	TRY(chdir("/tmp/root"));
	TRY(mkdir("old", 0755));
	SHOW(syscall(SYS_pivot_root, ".", "old"));
	SHOW(rmdir("/old/tmp/root"));
	SHOW(umount2("old", MNT_DETACH));
	SHOW(access("/old/proc", F_OK));
}

static void container_of_a_user(void)
{
	become_ordinary_user();
	TRY(unshare(KINDS | CLONE_NEWTIME));
	SHOW(getuid());
	SHOW(write_text("/proc/self/gid_map", text("0 %d 1", ORDINARY_USER)));
	put("/proc/self/setgroups", "deny");
	put("/proc/self/gid_map", "0 %d 1", ORDINARY_USER);
	put("/proc/self/uid_map", "0 %d 1", ORDINARY_USER);
	put("/proc/self/timens_offsets", "boottime 30000000 0\nmonotonic 5 0");
	printf("%s", contents("/proc/self/timens_offsets"));
	TRY(mount("scratch", "/tmp", "tmpfs", 0, NULL));
	in_child(first_process);
}

static void propagation(void)
{
	struct statvfs state;

	mount_memory("shared/a");
	mount_memory("slave/b");
	mount_memory("shared/a/deep");
	SHOW(count_mounts(" scratch "));
	TRY(mkdir("copy", 0755));
	TRY(mount("slave", "copy", NULL, MS_BIND | MS_REC, NULL));
	SHOW(mount("copy/b", "copy/a", NULL, MS_MOVE, NULL));
	TRY(mount(NULL, "copy", NULL, MS_PRIVATE | MS_REC, NULL));
	SHOW(mount("copy/b", "copy/a/deep", NULL, MS_MOVE, NULL));
	TRY(mount(NULL, "copy", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOEXEC, NULL));
	SHOW(statvfs("copy", &state) ?: state.f_flag & (ST_RDONLY | ST_NOEXEC));
	TRY(mount(NULL, "copy", NULL, MS_UNBINDABLE, NULL));
	SHOW(mount("copy", "peer", NULL, MS_BIND, NULL));
	SHOW(count_mounts(" scratch "));
	SHOW(umount("copy"));
	SHOW(umount2("copy", MNT_DETACH));
	SHOW(umount2("slave/b", MNT_EXPIRE));
	SHOW(umount2("slave/b", MNT_EXPIRE));
	SHOW(umount2("peer/a", MNT_DETACH));
	SHOW(rmdir("shared/a") | rmdir("shared/b") | rmdir("copy"));
	SHOW(count_mounts(" scratch "));
}

static void new_mount_calls(void)
{
	int context = TRY(fsopen("tmpfs", 0));
	struct mount_attr read_only = {MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
	char complaint[200] = "";

	TRY(unshare(CLONE_NEWNS));
	TRY(fsconfig(context, FSCONFIG_SET_STRING, "size", "1m", 0));
	TRY(fsconfig(context, FSCONFIG_SET_FLAG, "inode64", NULL, 0));
	SHOW(fsconfig(context, FSCONFIG_SET_STRING, "colour", "red", 0));
	TRY(read(context, complaint, sizeof complaint - 1));
	printf("%s", complaint);
	TRY(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	int detached = TRY(fsmount(context, 0, MOUNT_ATTR_NODEV));
	TRY(symlinkat("/work", detached, "link"));
	SHOW(move_mount(detached, "", AT_FDCWD, "/tmp", MOVE_MOUNT_F_EMPTY_PATH));
	int picked = TRY(fspick(AT_FDCWD, "/tmp", 0));
	TRY(fsconfig(picked, FSCONFIG_SET_STRING, "size", "2m", 0));
	SHOW(fsconfig(picked, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0));
	int tree = TRY(open_tree(AT_FDCWD, "shared", OPEN_TREE_CLONE | AT_RECURSIVE));
	SHOW(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &read_only, sizeof read_only));
	SHOW(mkdirat(tree, "new", 0755));
	SHOW(move_mount(tree, "", AT_FDCWD, "/run", MOVE_MOUNT_F_EMPTY_PATH));
	SHOW(move_mount(AT_FDCWD, "peer", AT_FDCWD, "/run", MOVE_MOUNT_SET_GROUP));
	int rules[] = {0, RESOLVE_NO_SYMLINKS, RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_NO_XDEV};
	EACH(rule, rules)
		printf("%s ", outcome(syscall(SYS_openat2, detached, "link/peer/..",
					      &(struct open_how){O_PATH, 0, *rule}, 24)));
	SHOW(chroot("/tmp"));
}

void use(void)
{
	in_child(enter_container);
	in_child(container_of_a_user);
	propagation();
	in_child(new_mount_calls);
}

void destroy(void)
{
	end_child(container);
	close(owner);
	SHOW(umount("shared") | umount("peer") | umount("slave"));
	SHOW(count_mounts(" scratch "));
}
