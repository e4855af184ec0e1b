// Network block devices that are set up by netlink and by ioctl, and served by threads.
// options: BLK_DEV_NBD
#include "netlink.h"
#include <endian.h>
#include <linux/nbd-netlink.h>
#include <linux/nbd.h>
#include <pthread.h>

#define SIZE (2 << 20)
#define FEATURES \
	(NBD_FLAG_HAS_FLAGS | NBD_FLAG_SEND_FLUSH | NBD_FLAG_SEND_FUA | NBD_FLAG_SEND_TRIM | \
	 NBD_FLAG_CAN_MULTI_CONN)

static char disk[SIZE];
static int netlink, family, kept, brief;

static void *serve(void *argument)
{
	int fd = (long)argument;
	struct nbd_request order;

	while (recv(fd, &order, sizeof(order), MSG_WAITALL) == sizeof(order)) {
		struct nbd_reply reply = { .magic = htobe32(NBD_REPLY_MAGIC) };
		long from = be64toh(order.from), size = be32toh(order.len);
		int type = be32toh(order.type) & 0xffff;

		if (type == NBD_CMD_DISC || from + size > SIZE)
			break;
		if (type == NBD_CMD_WRITE)
			recv(fd, disk + from, size, MSG_WAITALL);
		memcpy(reply.handle, order.handle, sizeof(reply.handle));
		send(fd, &reply, sizeof(reply), 0);
		if (type == NBD_CMD_READ)
			send(fd, disk + from, size, 0);
	}
	close(fd);
	return NULL;
}

static int connection(void)
{
	pthread_t thread;
	int ends[2];

	TRY(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	pthread_create(&thread, NULL, serve, (void *)(long)ends[1]);
	pthread_detach(thread);
	return ends[0];
}

static void start(int command, int index)
{
	generic_start(family, command, 0);
	ATTRIBUTE(NBD_ATTR_INDEX, uint32_t, index);
}

static void connect_device(int index)
{
	int sockets[] = { connection(), connection() };
	struct nlattr *list;

	start(NBD_CMD_CONNECT, index);
	ATTRIBUTE(NBD_ATTR_SIZE_BYTES, uint64_t, SIZE);
	ATTRIBUTE(NBD_ATTR_BLOCK_SIZE_BYTES, uint64_t, 1024);
	ATTRIBUTE(NBD_ATTR_TIMEOUT, uint64_t, 120);
	ATTRIBUTE(NBD_ATTR_SERVER_FLAGS, uint64_t, FEATURES);
	ATTRIBUTE(NBD_ATTR_CLIENT_FLAGS, uint64_t, 0);
	text_attribute(NBD_ATTR_BACKEND_IDENTIFIER, "memory");
	list = nest_start(NBD_ATTR_SOCKETS);
	for (int i = 0; i < 2; i++) {
		struct nlattr *item = nest_start(NBD_SOCK_ITEM);

		ATTRIBUTE(NBD_SOCK_FD, uint32_t, sockets[i]);
		nest_end(item);
	}
	nest_end(list);
	tell("connect", netlink);
	close(sockets[0]);
	close(sockets[1]);
}

static void reconfigure(int index, int flags)
{
	start(NBD_CMD_RECONFIGURE, index);
	ATTRIBUTE(NBD_ATTR_SIZE_BYTES, uint64_t, SIZE);
	ATTRIBUTE(NBD_ATTR_TIMEOUT, uint64_t, 150);
	ATTRIBUTE(NBD_ATTR_DEAD_CONN_TIMEOUT, uint64_t, 5);
	ATTRIBUTE(NBD_ATTR_CLIENT_FLAGS, uint64_t, flags);
	text_attribute(NBD_ATTR_BACKEND_IDENTIFIER, "memory");
	tell("reconfigure", netlink);
}

static void disconnect(int index)
{
	start(NBD_CMD_DISCONNECT, index);
	tell("disconnect", netlink);
}

static void *run_device(void *fd)
{
	ioctl((long)fd, NBD_DO_IT);
	return NULL;
}

static void use_ioctls(int index)
{
	int fd, socket = connection();
	pthread_t thread;
	char path[32];

	sprintf(path, "/dev/nbd%d", index);
	fd = TRY(open(path, O_RDWR | O_CLOEXEC));
	SHOW(ioctl(fd, NBD_SET_BLKSIZE, 4096L));
	SHOW(ioctl(fd, NBD_SET_SIZE_BLOCKS, SIZE / 4096L));
	SHOW(ioctl(fd, NBD_SET_FLAGS, (long)FEATURES));
	SHOW(ioctl(fd, NBD_SET_TIMEOUT, 120L));
	SHOW(ioctl(fd, NBD_SET_SOCK, (long)socket));
	close(socket);
	pthread_create(&thread, NULL, run_device, (void *)(long)fd);
	sh("started() { [ $(</sys/block/nbd%d/size) != 0 ]; }; await started\n"
	   "blockops %s read limits", index, path);
	SHOW(ioctl(fd, NBD_DISCONNECT));
	pthread_join(thread, NULL);
	SHOW(ioctl(fd, NBD_CLEAR_SOCK));
	close(fd);
}

void make(void)
{
	int initial = TRY(open("/proc/1/ns/net", O_RDONLY | O_CLOEXEC));

	sh("modprobe nbd nbds_max=0");
	TRY(setns(initial, CLONE_NEWNET));
	netlink = TRY(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_GENERIC));
	enter_net(NULL);
	family = generic_family(netlink, NBD_GENL_FAMILY_NAME);
	kept = 100 + 2 * N;
	brief = kept + 1;
	connect_device(kept);
	sh("blockops /dev/nbd%d fill", kept);
}

void use(void)
{
	sh("blockops /dev/nbd%1$d all; cat /sys/block/nbd%1$d/backend "
	   "/sys/kernel/debug/nbd/nbd%1$d/flags", kept);
	reconfigure(kept, 0);
	start(NBD_CMD_STATUS, kept);
	tell("status", netlink);
	connect_device(kept);
	connect_device(brief);
	disconnect(brief);
	// The device is free once its receivers have let go of it.
	sh("await test ! -e /sys/block/nbd%d/pid", brief);
	use_ioctls(brief);
}

void destroy(void)
{
	reconfigure(kept, NBD_CFLAG_DESTROY_ON_DISCONNECT);
	disconnect(kept);
	sh("await test ! -e /sys/block/nbd%d", kept);
}
