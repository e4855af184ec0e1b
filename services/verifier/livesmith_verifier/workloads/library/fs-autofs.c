// An automounter's conversation with autofs: indirect and direct maps, failures and expiry.
// options: AUTOFS_FS
#include "workload.h"
#include <linux/auto_dev-ioctl.h>
#include <linux/auto_fs.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

static struct map {
	const char *type;
	int requests, root;
} indirect = { "indirect" }, direct = { "direct" };

static void start(struct map *map)
{
	char options[100];
	int ends[2];

	TRY(mkdir(map->type, 0755));
	TRY(pipe2(ends, O_DIRECT));
	sprintf(options, "fd=%d,pgrp=%d,minproto=5,maxproto=5,%s", ends[1], getpgrp(), map->type);
	TRY(mount("map", map->type, "autofs", 0, options));
	close(ends[1]);
	map->requests = ends[0];
	map->root = TRY(open(map->type, O_RDONLY));
	TRY(ioctl(map->root, AUTOFS_IOC_SETTIMEOUT, &(long){ 600 }));
}

// Mounts or unmounts what the kernel asks for.
static void serve(struct map *map)
{
	union autofs_v5_packet_union packet;
	const char *name = packet.v5_packet.name;
	char path[300];
	int failed = 0;

	if (TRY(read(map->requests, &packet, sizeof(packet))) <= 0)
		return;
	sprintf(path, map == &direct ? "direct" : "indirect/%s", name);
	printf("request %d for %s\n", packet.hdr.type, path);
	if (packet.hdr.type == autofs_ptype_expire_indirect ||
	    packet.hdr.type == autofs_ptype_expire_direct) {
		TRY(umount(path));
		if (map == &indirect)
			TRY(rmdir(path));
	} else if (!(failed = !strcmp(name, "unknown"))) {
		if (map == &indirect)
			TRY(mkdir(path, 0755));
		TRY(mount("none", path, "tmpfs", 0, "mode=711"));
	}
	TRY(ioctl(map->root, failed ? AUTOFS_IOC_FAIL : AUTOFS_IOC_READY,
		  packet.v5_packet.wait_queue_token));
}

// Only a process outside the automounter's group triggers a mount.
static void visit(struct map *map, const char *path)
{
	struct stat s;

	if (!fork()) {
		setpgid(0, 0);
		if (!TRY(stat(path, &s)))
			printf("%s has mode %o\n", path, s.st_mode);
		_exit(0);
	}
	serve(map);
	wait(NULL);
}

static void expire(struct map *map)
{
	if (!fork()) {
		SHOW(ioctl(map->root, AUTOFS_IOC_EXPIRE_MULTI, &(int){ AUTOFS_EXP_IMMEDIATE }));
		_exit(0);
	}
	serve(map);
	wait(NULL);
}

static void ask_device(const char *path)
{
	static const int commands[] = {
		AUTOFS_DEV_IOCTL_VERSION, AUTOFS_DEV_IOCTL_PROTOVER, AUTOFS_DEV_IOCTL_PROTOSUBVER,
		AUTOFS_DEV_IOCTL_ASKUMOUNT, AUTOFS_DEV_IOCTL_TIMEOUT, AUTOFS_DEV_IOCTL_ISMOUNTPOINT,
		AUTOFS_DEV_IOCTL_CLOSEMOUNT,
	};
	struct { struct autofs_dev_ioctl head; char path[32]; } request;
	int device = TRY(open("/dev/autofs", O_RDONLY)), opened;
	struct stat s;

	TRY(stat(path, &s));
	init_autofs_dev_ioctl(&request.head);
	request.head.size += sprintf(request.path, "%s", path) + 1;
	request.head.openmount.devid = s.st_dev;
	TRY(ioctl(device, AUTOFS_DEV_IOCTL_OPENMOUNT, &request));
	opened = request.head.ioctlfd;
	for (int i = 0; i < 7; i++) {
		init_autofs_dev_ioctl(&request.head);
		request.head.ioctlfd = opened;
		SHOW(ioctl(device, commands[i], &request));
	}
	close(device);
}

void make(void)
{
	start(&indirect);
	start(&direct);
	TRY(symlink("/work", "indirect/symlink"));
}

void use(void)
{
	TRY(unlink("indirect/symlink"));
	visit(&indirect, "indirect/unknown/.");
	visit(&indirect, "indirect/home/.");
	visit(&direct, "direct/.");
	ask_device("/work/indirect");
	expire(&indirect);
	expire(&direct);
	SHOW(ioctl(indirect.root, AUTOFS_IOC_EXPIRE_MULTI, &(int){ AUTOFS_EXP_IMMEDIATE }));
	TRY(symlink("/work", "indirect/symlink"));
	sh("grep -o 'autofs rw,[a-z]*' /proc/mounts; readlink indirect/symlink");
}

void destroy(void)
{
	SHOW(ioctl(indirect.root, AUTOFS_IOC_CATATONIC, 0));
	close(indirect.root);
	close(direct.root);
	SHOW(umount("indirect"));
	SHOW(umount("direct"));
}
