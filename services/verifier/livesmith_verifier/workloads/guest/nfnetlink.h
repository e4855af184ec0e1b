// Builds requests for netfilter, whose numbers are big-endian and whose attributes nest deeply.
#pragma once
#include "netlink.h"

#include <linux/netfilter/nfnetlink.h>

#define NEST(type) for (struct nlattr *nest = nest_start(type); nest; nest_end(nest), nest = NULL)
#define U8(type, value) ATTRIBUTE(type, uint8_t, value)
#define BE16(type, value) ATTRIBUTE(type, uint16_t, htobe16(value))
#define BE32(type, value) ATTRIBUTE(type, uint32_t, htobe32(value))
#define BE64(type, value) ATTRIBUTE(type, uint64_t, htobe64(value))

static inline int netfilter_socket(void)
{
	int fd = TRY(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER));

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 10 }, sizeof(struct timeval));
	TRY(bind(fd, (void *)&(struct sockaddr_nl){ AF_NETLINK }, sizeof(struct sockaddr_nl)));
	return fd;
}

static inline void netfilter_start(int subsystem, int command, int flags, int family, int resource)
{
	struct nfgenmsg body = { family, NFNETLINK_V0, htobe16(resource) };

	request_start(subsystem << 8 | command, flags, &body, sizeof(body));
}

// A generic header and a netfilter header have the same size.
#define netfilter_answer generic_answer

// Prints the answer's attributes: a digest of each, but only the type of those in the mask `varies`.
static inline void show_answer(uint64_t varies)
{
	for (int type = 1; type < 64; type++) {
		unsigned char *payload = netfilter_answer(type);
		unsigned short digest = 0;

		if (!payload)
			continue;
		for (int i = 0; i < payload_size(payload); i++)
			digest = digest * 31 + payload[i];
		printf(varies >> type & 1 ? " %d" : " %d=%04x", type, digest);
	}
	printf("\n");
}
