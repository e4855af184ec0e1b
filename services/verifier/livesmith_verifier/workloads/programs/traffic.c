/*
 * traffic [-b] [-n NAMESPACE] [-c COUNT] [-s BYTES] [-p PORT] [-l LISTEN_PORT] [-t TOS] [-m MARK]
 *         [-w MILLISECONDS] KIND:ADDRESS...
 *
 * Sends messages to an echo server in another network namespace, and says how many came back
 * intact. One process is both ends. KIND is tcp, udp, udplite, sctp, mptcp or ping.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LARGEST_DATAGRAM 65600
#define ICMP_HEADER 8

static const struct kind {
	const char *name;
	int type, protocol;
} kinds[] = {
	{ "tcp", SOCK_STREAM, IPPROTO_TCP },	 { "sctp", SOCK_STREAM, IPPROTO_SCTP },
	{ "mptcp", SOCK_STREAM, IPPROTO_MPTCP }, { "udp", SOCK_DGRAM, IPPROTO_UDP },
	{ "udplite", SOCK_DGRAM, IPPROTO_UDPLITE }, { "ping", SOCK_RAW, IPPROTO_ICMP },
};

static int count = 4, size = 512, patience = 5000, burst, tos, mark, listen_port;
static int here, there = -1;
static unsigned char *pattern;

static void set(int sock, int level, int option, int value)
{
	setsockopt(sock, level, option, &value, sizeof(value));
}

static int open_socket(int family, const struct kind *kind)
{
	struct timeval limit = { patience / 1000, patience % 1000 * 1000 };
	int is_ping6 = kind->type == SOCK_RAW && family == AF_INET6;
	int sock = socket(family, kind->type, is_ping6 ? IPPROTO_ICMPV6 : kind->protocol);

	if (sock < 0)
		return -1;
	set(sock, SOL_SOCKET, SO_REUSEADDR, 1);
	setsockopt(sock, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	setsockopt(sock, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	if (kind->protocol == IPPROTO_TCP)
		set(sock, IPPROTO_TCP, TCP_NODELAY, 1);
	if (kind->type != SOCK_STREAM)
		set(sock, SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20);
	return sock;
}

static int open_server(const struct addrinfo *to, const struct kind *kind)
{
	struct sockaddr_in6 any = { .sin6_family = to->ai_family };
	int sock;

	any.sin6_port = listen_port ? htons(listen_port) : ((struct sockaddr_in *)to->ai_addr)->sin_port;
	if (there >= 0 && setns(there, CLONE_NEWNET))
		return -1;
	sock = open_socket(to->ai_family, kind);
	if ((there >= 0 && setns(here, CLONE_NEWNET)) || sock < 0)
		return -1;
	if (kind->type == SOCK_DGRAM && to->ai_family == AF_INET)
		set(sock, IPPROTO_IP, IP_PKTINFO, 1);
	else if (kind->type == SOCK_DGRAM)
		set(sock, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
	if (bind(sock, (void *)&any, to->ai_addrlen) || (kind->type == SOCK_STREAM && listen(sock, 1))) {
		close(sock);
		return -1;
	}
	return sock;
}

static int ready(struct pollfd *waits, int how_many)
{
	int found = poll(waits, how_many, patience);

	if (!found)
		errno = ETIMEDOUT;
	return found > 0;
}

/* Each message is the pattern from another offset on. */
static int streamed(int from, int to, int first, int messages)
{
	static unsigned char piece[1 << 16];
	long total = (long)messages * size, sent = 0, got = 0, step;

	while (got < total) {
		struct pollfd waits[] = { { sent < total ? from : -1, POLLOUT }, { to, POLLIN } };

		if (!ready(waits, 2))
			return 0;
		if (waits[0].revents) {
			step = send(from, pattern + (first + sent / size) % 256 + sent % size,
				    size - sent % size, MSG_DONTWAIT | MSG_NOSIGNAL);
			if (step < 0 && errno != EAGAIN)
				return 0;
			sent += step > 0 ? step : 0;
		}
		if (!waits[1].revents)
			continue;
		errno = ECONNRESET;
		if ((step = recv(to, piece, sizeof(piece), 0)) <= 0)
			return 0;
		errno = EBADMSG;
		for (long at = 0, part; at < step; at += part, got += part) {
			part = size - got % size < step - at ? size - got % size : step - at;
			if (memcmp(piece + at, pattern + (first + got / size) % 256 + got % size, part))
				return 0;
		}
	}
	return 1;
}

static int over_a_stream(int client, int server)
{
	int peer = accept(server, NULL, NULL), back = 0, step = burst ? count : 1, error;

	while (peer >= 0 && back < count && streamed(client, peer, back, step) &&
	       streamed(peer, client, back, step))
		back += step;
	error = errno;
	shutdown(client, SHUT_WR);
	close(peer);
	errno = error;
	return back;
}

/* From the address that the datagram was sent to, which is all that the client accepts. */
static void echo(int server)
{
	static char data[LARGEST_DATAGRAM];
	struct cmsghdr control[8];
	struct sockaddr_in6 from;
	struct iovec part = { data, sizeof(data) };
	struct msghdr message = { &from, sizeof(from), &part, 1, control, sizeof(control) };
	long length = recvmsg(server, &message, MSG_DONTWAIT);

	if (length < 0)
		return;
	part.iov_len = length;
	if (from.sin6_family == AF_INET)
		((struct in_pktinfo *)CMSG_DATA(control))->ipi_ifindex = 0;
	else
		((struct in6_pktinfo *)CMSG_DATA(control))->ipi6_ifindex = 0;
	sendmsg(server, &message, 0);
}

static long send_ping(int client, int family, int number)
{
	static unsigned char packet[LARGEST_DATAGRAM + 1];
	unsigned short id = getpid(), sum;
	unsigned long total = 0;

	memset(packet, 0, ICMP_HEADER + size + 1);
	packet[0] = family == AF_INET ? 8 : 128;
	memcpy(packet + 4, &id, sizeof(id));
	packet[7] = number;
	memcpy(packet + ICMP_HEADER, pattern + number % 256, size);
	for (int at = 0; at < ICMP_HEADER + size; at += 2)
		total += packet[at] | packet[at + 1] << 8;
	while (total >> 16)
		total = (total & 0xffff) + (total >> 16);
	sum = family == AF_INET ? ~total : 0;
	memcpy(packet + 2, &sum, sizeof(sum));
	return send(client, packet, ICMP_HEADER + size, 0);
}

/* 1 for an intact echo, 0 for another's packet, and -1 for an error. */
static int take_echo(int client, int family, int is_ping)
{
	static unsigned char packet[LARGEST_DATAGRAM];
	unsigned char *data = packet;
	unsigned short id = getpid();
	long length = recv(client, packet, sizeof(packet), 0);

	if (length < 0)
		return -1;
	if (is_ping) {
		data += family == AF_INET ? (packet[0] & 15) * 4 : 0;
		if (data[0] != (family == AF_INET ? 0 : 129) || memcmp(data + 4, &id, sizeof(id)))
			return 0;
		data += ICMP_HEADER;
	}
	errno = EBADMSG;
	return length - (data - packet) == size && !memcmp(data, pattern + data[0], size) ? 1 : -1;
}

static int in_datagrams(int client, int server, int family)
{
	struct pollfd waits[] = { { client, POLLIN }, { server, POLLIN } };
	int sent = 0, back = 0, taken;

	while (back < count) {
		for (; sent < (burst ? count : back + 1); sent++)
			if ((server < 0 ? send_ping(client, family, sent) :
					  send(client, pattern + sent % 256, size, 0)) < 0)
				return back;
		if (!ready(waits, 2))
			break;
		if (waits[1].revents)
			echo(server);
		if ((taken = waits[0].revents ? take_echo(client, family, server < 0) : 0) < 0)
			break;
		back += taken;
	}
	return back;
}

static int exchange(const struct addrinfo *to, const struct kind *kind, int *client, int *server)
{
	errno = EMSGSIZE;
	if (kind->type != SOCK_STREAM && size > LARGEST_DATAGRAM - ICMP_HEADER)
		return 0;
	if (kind->type != SOCK_RAW && (*server = open_server(to, kind)) < 0)
		return 0;
	if ((*client = open_socket(to->ai_family, kind)) < 0)
		return 0;
	if (mark)
		set(*client, SOL_SOCKET, SO_MARK, mark);
	if (tos && to->ai_family == AF_INET)
		set(*client, IPPROTO_IP, IP_TOS, tos);
	else if (tos)
		set(*client, IPPROTO_IPV6, IPV6_TCLASS, tos);
	if (connect(*client, to->ai_addr, to->ai_addrlen))
		return 0;
	return kind->type == SOCK_STREAM ? over_a_stream(*client, *server) :
					   in_datagrams(*client, *server, to->ai_family);
}

static int run(const char *word, const char *port)
{
	struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV }, *to;
	size_t length = strcspn(word, ":");

	for (const struct kind *kind = kinds; kind < kinds + sizeof(kinds) / sizeof(*kinds); kind++) {
		int client = -1, server = -1, back;

		if (length != strlen(kind->name) || strncmp(word, kind->name, length) || !word[length] ||
		    getaddrinfo(word + length + 1, kind->type == SOCK_RAW ? NULL : port, &numeric, &to))
			continue;
		back = exchange(to, kind, &client, &server);
		if (errno == EINPROGRESS || errno == EAGAIN)
			errno = ETIMEDOUT;
		printf("%s: %d of %d came back%s%s\n", word, back, count, back < count ? ": " : "",
		       back < count ? strerror(errno) : "");
		close(client);
		close(server);
		return back == count;
	}
	printf("%s is not KIND:ADDRESS\n", word);
	return 0;
}

int main(int argc, char **argv)
{
	const char *namespace = NULL, *port = "5001";
	char path[128];
	int option, failed = 0;

	while ((option = getopt(argc, argv, "bc:l:m:n:p:s:t:w:")) != -1) {
		int number = optarg ? strtol(optarg, NULL, 0) : 0;

		switch (option) {
		case 'b': burst = 1; break;
		case 'c': count = number; break;
		case 'l': listen_port = number; break;
		case 'm': mark = number; break;
		case 'n': namespace = optarg; break;
		case 'p': port = optarg; break;
		case 's': size = number; break;
		case 't': tos = number; break;
		case 'w': patience = number; break;
		default: return 2;
		}
	}
	if (size < 1 || !(pattern = malloc(size + 256)))
		return 2;
	for (int at = 0; at < size + 256; at++)
		pattern[at] = at < 256 ? at : at * 7 + at / 251;
	snprintf(path, sizeof(path), "/run/netns/%s", namespace ?: "peer");
	here = open("/proc/self/ns/net", O_RDONLY);
	if (!namespace || strcmp(namespace, "."))
		there = open(path, O_RDONLY);
	if (there < 0 && namespace && strcmp(namespace, ".")) {
		perror(path);
		return 2;
	}
	for (; optind < argc; optind++)
		failed |= !run(argv[optind], port);
	return failed;
}
