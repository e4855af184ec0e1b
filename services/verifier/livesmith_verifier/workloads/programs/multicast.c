// multicast NAMESPACE/DEVICE NAMESPACE/DEVICE GROUP[,SOURCE]...: joins each group on the second
// device, sends to it from the first until a datagram arrives, and leaves. "." is this namespace.
#define _GNU_SOURCE
#include <fcntl.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int home;

static void check(int status, const char *step)
{
	if (status < 0) {
		perror(step);
		exit(1);
	}
}

static int parse(const char *text, struct sockaddr_storage *into)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV }, *found;

	if (getaddrinfo(text, "5353", &hints, &found)) {
		fprintf(stderr, "%s is not an address\n", text);
		exit(2);
	}
	memcpy(into, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return into->ss_family;
}

static int socket_on(const char *place, int family, unsigned *index)
{
	const char *device = strchrnul(place, '/');
	char path[128];

	snprintf(path, sizeof(path), "/run/netns/%.*s", (int)(device - place), place);
	check(setns(place[0] == '.' ? home : open(path, O_RDONLY), CLONE_NEWNET), place);
	int fd = socket(family, SOCK_DGRAM, 0);

	*index = if_nametoindex(device + !!*device);
	check(setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, index, sizeof(*index)), place);
	return fd;
}

static int deliver(const char *from, const char *to, char *group)
{
	struct group_source_req wanted = {};
	char *source = strchr(group, ','), sent[600] = "multicast", received[sizeof(sent)] = "";
	unsigned index;

	if (source) {
		*source++ = 0;
		parse(source, &wanted.gsr_source);
	}
	int family = parse(group, &wanted.gsr_group), level = family == AF_INET ? SOL_IP : SOL_IPV6;
	int sender = socket_on(from, family, &index);
	int receiver = socket_on(to, family, &wanted.gsr_interface);
	struct sockaddr *address = (void *)&wanted.gsr_group;

	check(bind(receiver, address, sizeof(wanted.gsr_group)), "bind");
	check(setsockopt(receiver, level, source ? MCAST_JOIN_SOURCE_GROUP : MCAST_JOIN_GROUP, &wanted,
			 sizeof(wanted)), "join");
	setsockopt(sender, level, family == AF_INET ? IP_MULTICAST_TTL : IPV6_MULTICAST_HOPS,
		   &(int){ 8 }, sizeof(int));
	// The join is reported a moment later, and until then a snooping switch may drop the group.
	for (int tries = 0; tries < 250 && !received[0]; tries++) {
		sendto(sender, sent, sizeof(sent), 0, address, sizeof(wanted.gsr_group));
		if (poll(&(struct pollfd){ receiver, POLLIN }, 1, 20) == 1)
			check(recv(receiver, received, sizeof(received), 0), "recv");
	}
	int lost = memcmp(sent, received, sizeof(sent)) != 0;

	printf("%s from %s to %s: %s\n", group, from, to, lost ? "lost" : "arrived");
	close(sender);
	close(receiver);
	return lost;
}

int main(int argc, char **argv)
{
	int lost = 0;

	home = open("/proc/self/ns/net", O_RDONLY);
	for (int i = 3; i < argc; i++)
		lost |= deliver(argv[1], argv[2], argv[i]);
	return lost;
}
