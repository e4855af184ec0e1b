// What the workloads of CAN share. It comes after the header that gives a workload its frame.
#pragma once

#include <linux/can.h>
#include <net/if.h>

static inline void add_bus(const char *name)
{
	sh("ip link add %s mtu 72 up type vcan", name);
}

// No read from it waits for more than 10 s.
static inline int can_socket(int type, int protocol)
{
	int fd = TRY(socket(AF_CAN, type, protocol));

	TRY(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){10}, sizeof(struct timeval)));
	return fd;
}

static inline int bound_to(const char *bus, int fd, struct sockaddr_can address)
{
	address.can_family = AF_CAN, address.can_ifindex = if_nametoindex(bus);
	TRY(bind(fd, (void *)&address, sizeof address));
	return fd;
}

static inline int raw_socket(const char *bus)
{
	return bound_to(bus, can_socket(SOCK_RAW, CAN_RAW), (struct sockaddr_can){});
}

static inline void send_frame(int fd, canid_t id, const char *data)
{
	struct can_frame frame = {.can_id = id, .len = strlen(data)};

	memcpy(frame.data, data, frame.len);
	TRY(write(fd, &frame, sizeof frame));
}

static inline void show_frame(const char *label, int fd)
{
	struct canfd_frame frame;

	if (TRY(read(fd, &frame, sizeof frame)) < 0)
		return;
	printf("%s: %x#", label, frame.can_id);
	for (int i = 0; i < frame.len; i++)
		printf("%02x", frame.data[i]);
	puts("");
}
