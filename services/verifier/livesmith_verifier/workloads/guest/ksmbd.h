// Gives an instance a share of its own on the kernel's SMB server, of which a kernel has only one.
#pragma once
#include "workload.h"

#include <arpa/inet.h>
#include <sys/file.h>
#include <sys/mount.h>

// The server follows devices of its device's name in every namespace, so that name is not `lo`.
#define SERVER "192.0.2.45"
#define SERVER_DEVICE "ksmbd0"

// The server looks its shares up in the initial mount namespace.
#define SHARES "/dev/ksmbd"

static inline void enter_initial(const char *kind)
{
	char path[32];
	int namespace;

	sprintf(path, "/proc/1/ns/%s", kind);
	namespace = TRY(open(path, O_RDONLY));
	TRY(setns(namespace, 0));
	close(namespace);
}

static inline int connect_to_server(void)
{
	struct sockaddr_in address = { AF_INET, htons(445), { inet_addr(SERVER) } };
	int fd;

	enter_initial("net");
	fd = TRY(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	enter_net(NULL);
	if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return fd;
	close(fd);
	return -1;
}

static inline void start_server(void)
{
	FILE *settings = fopen(SHARES "/conf", "w");
	int fd;

	fprintf(settings, "[global]\n interfaces = " SERVER_DEVICE "\n bind interfaces only = yes\n"
			  " map to guest = bad user\n server signing = auto\n smb2 leases = yes\n"
			  " server multi channel support = yes\n server min protocol = SMB2_10\n");
	for (int i = 1; i < 100; i++)
		fprintf(settings, "[lsw%d]\n path = " SHARES "/lsw%d\n read only = no\n"
				  " guest ok = yes\n vfs objects = acl_xattr streams_xattr\n"
				  " veto files = /*.veto/\n", i, i);
	fclose(settings);
	// The NT hash of "password".
	put(SHARES "/users", "root:iEb36u6PsRetBr3YMLdYbA==\n");
	enter_initial("net");
	sh("modprobe ksmbd; ip -force -batch - 2>/dev/null <<<'link set lo up\n"
	   "link add " SERVER_DEVICE " type dummy\n"
	   "address add " SERVER "/32 dev " SERVER_DEVICE "\n"
	   "link set " SERVER_DEVICE " up'\n"
	   "cd /; setsid ksmbd.mountd -n -c " SHARES "/conf -u " SHARES "/users &>/dev/null &");
	enter_net(NULL);
	for (int tries = 0; tries < 400 && (fd = connect_to_server()) < 0; tries++)
		usleep(50000);
	close(fd);
}

// Replaces this instance's share with a detached mount, or with nothing if that is -1.
static inline void place_share(int tree)
{
	char path[64];
	int child = fork();

	if (child) {
		waitpid(child, NULL, 0);
		return;
	}
	sprintf(path, SHARES "/%s", ID);
	enter_initial("mnt");
	umount2(path, MNT_DETACH);
	rmdir(path);
	if (tree != -1 && !TRY(mkdir(path, 0755)))
		TRY(move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH));
	_exit(0);
}

// Shares the new directory `share` under the name ID.
static inline void share_up(void)
{
	int lock, tree;

	mkdir(SHARES, 0755);
	lock = TRY(open(SHARES, O_RDONLY | O_CLOEXEC));
	TRY(flock(lock, LOCK_EX));
	sh("pgrep -x ksmbd.mountd >/dev/null || rm -f " SHARES "/conf\n"
	   "mkdir -p share; quietly mkfs.ext4 -qF -b 4096 -N 512 -O ^has_journal share.img 16M\n"
	   "mount -o loop share.img share");
	if (access(SHARES "/conf", F_OK))
		start_server();
	close(lock);
	TRY(chmod("share", 0777));
	tree = TRY(open_tree(AT_FDCWD, "share", OPEN_TREE_CLONE));
	place_share(tree);
	close(tree);
}

static inline void share_down(void)
{
	place_share(-1);
	TRY(umount2("share", MNT_DETACH));
}
