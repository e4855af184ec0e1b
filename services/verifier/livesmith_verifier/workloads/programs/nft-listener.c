// Reads and discards nftables' events and traces, which the kernel makes only if someone listens.
// Prints the id of the process that does so until it is killed.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>

int main(void)
{
	struct sockaddr_nl address = {
		.nl_family = AF_NETLINK,
		.nl_groups = 1 << (NFNLGRP_NFTABLES - 1) | 1 << (NFNLGRP_NFTRACE - 1),
	};
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
	pid_t listener;
	char first;

	if (fd < 0 || bind(fd, (void *)&address, sizeof(address)))
		err(1, "netfilter socket");
	if ((listener = fork()) < 0)
		err(1, "fork");
	if (listener) {
		printf("%d\n", listener);
		return 0;
	}
	close_range(0, 2, 0);
	while (recv(fd, &first, 1, 0) >= 0 || errno == ENOBUFS)
		;
	return 1;
}
