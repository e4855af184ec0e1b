// Mount trees: binds, moves, propagation, namespaces, mapped owners and the new mount calls.
// options: EXT4_FS BLK_DEV_LOOP USER_NS
// packages: e2fsprogs
#include "workload.h"
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static int user_namespace, mount_namespace;

static void list_mounts(void)
{
	sh("sed -nE '/ .work./ { s/^[0-9]+ [0-9]+ [0-9:]+ //; s/:[0-9]+|loop[0-9]+//g; p }' "
	   "/proc/self/mountinfo | sort");
}

// The namespaces outlive the child that made them.
static void make_namespaces(void)
{
	char path[64];
	int child = fork();

	if (!child) {
		TRY(unshare(CLONE_NEWUSER | CLONE_NEWNS));
		raise(SIGSTOP);
		_exit(0);
	}
	waitpid(child, NULL, WUNTRACED);
	sprintf(path, "/proc/%d/uid_map", child);
	put(path, "0 5000 100");
	sprintf(path, "/proc/%d/gid_map", child);
	put(path, "0 5000 100");
	sprintf(path, "/proc/%d/ns/user", child);
	user_namespace = TRY(open(path, O_RDONLY));
	sprintf(path, "/proc/%d/ns/mnt", child);
	mount_namespace = TRY(open(path, O_RDONLY));
	kill(child, SIGCONT);
	waitpid(child, NULL, 0);
}

void make(void)
{
	sh("mkdir shared peer slave spare other disk; truncate -s 4M image\n"
	   "mkfs.ext4 -q -O ^has_journal image; mount -o loop image disk");
	TRY(mount("top", "shared", "tmpfs", 0, "size=1m"));
	TRY(mount(NULL, "shared", NULL, MS_SHARED, NULL));
	TRY(mkdir("shared/a", 0755));
	TRY(mkdir("shared/b", 0755));
	TRY(symlink("/work/shared/a", "shared/absolute"));
	TRY(mount("shared", "peer", NULL, MS_BIND, NULL));
	TRY(mount("shared", "slave", NULL, MS_BIND, NULL));
	TRY(mount(NULL, "slave", NULL, MS_SLAVE, NULL));
	TRY(mount(NULL, "slave", NULL, MS_SHARED, NULL));
	make_namespaces();
}

static void propagate(void)
{
	TRY(mount("inner", "peer/a", "tmpfs", MS_NOSUID | MS_NOATIME, "size=1m"));
	TRY(mount("shared", "spare", NULL, MS_BIND | MS_REC, NULL));
	TRY(mount(NULL, "spare", NULL, MS_PRIVATE | MS_REC, NULL));
	TRY(mount(NULL, "spare/a", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
	SHOW(mkdir("spare/a/new", 0755));
	TRY(mount("spare/a", "shared/b", NULL, MS_MOVE, NULL));
	TRY(mount(NULL, "spare", NULL, MS_UNBINDABLE, NULL));
	SHOW(mount("spare", "other", NULL, MS_BIND, NULL));
	list_mounts();
	SHOW(rmdir("shared/a"));
	SHOW(umount("shared"));
	SHOW(umount2("spare", MNT_EXPIRE));
	SHOW(umount2("spare", MNT_EXPIRE));
	SHOW(umount2("shared/b", MNT_DETACH));
}

static void resolve(const char *path, int rule)
{
	struct open_how how = { .flags = O_PATH, .resolve = rule };
	int top = TRY(open("shared", O_PATH));
	int fd = syscall(SYS_openat2, top, path, &how, sizeof(how));

	printf("%s under rule %d: %s\n", path, rule, fd < 0 ? strerrorname_np(errno) : "found");
	close(fd);
	close(top);
}

static void build_detached(void)
{
	struct mount_attr mapped = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = user_namespace };
	struct mount_attr strict = {
		.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSYMFOLLOW, .propagation = MS_PRIVATE
	};
	int context = TRY(fsopen("tmpfs", 0)), tree;
	char message[100] = "";
	struct stat s;

	TRY(fsconfig(context, FSCONFIG_SET_STRING, "size", "1m", 0));
	SHOW(fsconfig(context, FSCONFIG_SET_FLAG, "unknown", NULL, 0));
	TRY(read(context, message, sizeof(message) - 1));
	printf("%s", message);
	TRY(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	tree = TRY(fsmount(context, 0, MOUNT_ATTR_NOEXEC));
	close(context);
	TRY(move_mount(tree, "", AT_FDCWD, "spare", MOVE_MOUNT_F_EMPTY_PATH));
	close(tree);
	context = TRY(fspick(AT_FDCWD, "spare", 0));
	TRY(fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0));
	TRY(fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0));
	close(context);
	SHOW(mkdir("spare/new", 0755));
	TRY(umount("spare"));

	tree = TRY(open_tree(AT_FDCWD, "shared", OPEN_TREE_CLONE | AT_RECURSIVE));
	TRY(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &strict, sizeof(strict)));
	SHOW(fstatat(tree, "absolute", &s, 0));
	close(tree);

	tree = TRY(open_tree(AT_FDCWD, "disk", OPEN_TREE_CLONE));
	TRY(mount_setattr(tree, "", AT_EMPTY_PATH, &mapped, sizeof(mapped)));
	TRY(fstat(tree, &s));
	SHOW(s.st_uid);
	SHOW(mkdirat(tree, "unmapped", 0755));
	SHOW(fchownat(tree, "lost+found", 5007, 5007, 0));
	TRY(stat("disk/lost+found", &s));
	SHOW(s.st_uid);
	close(tree);

	TRY(mount("shared", "spare", NULL, MS_BIND, NULL));
	TRY(mount(NULL, "spare", NULL, MS_PRIVATE, NULL));
	SHOW(move_mount(AT_FDCWD, "shared", AT_FDCWD, "spare", MOVE_MOUNT_SET_GROUP));
	TRY(umount("spare"));
}

// What a container runtime does.
static void contain(void)
{
	char path[100];

	TRY(setns(mount_namespace, CLONE_NEWNS));
	SHOW(access("/work/slave/a/.", W_OK));
	TRY(setns(user_namespace, CLONE_NEWUSER));
	TRY(setgid(0));
	TRY(setuid(0));
	TRY(unshare(CLONE_NEWNS));
	SHOW(umount("/work/peer"));
	TRY(mount(NULL, "/", NULL, MS_PRIVATE | MS_REC, NULL));
	TRY(mount("root", "/work/other", "tmpfs", 0, NULL));
	TRY(chdir("/work/other"));
	TRY(mkdir("old", 0755));
	SHOW(syscall(SYS_pivot_root, ".", "old"));
	SHOW(umount2("/old", MNT_DETACH));
	TRY(chroot("old"));
	SHOW(syscall(SYS_getcwd, path, sizeof(path)));
}

void use(void)
{
	propagate();
	for (int rule = RESOLVE_NO_XDEV; rule <= RESOLVE_IN_ROOT; rule *= 2) {
		resolve("absolute", rule);
		resolve("a/../../peer", rule);
	}
	build_detached();
	if (!fork()) {
		contain();
		_exit(0);
	}
	wait(NULL);
	TRY(umount("shared/a"));
	list_mounts();
}

void destroy(void)
{
	close(mount_namespace);
	close(user_namespace);
	sh("umount shared peer slave disk");
	list_mounts();
}
