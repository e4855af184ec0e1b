// What C workloads that use sockets share: addresses, connections, checked transfers, options.
#pragma once
#include "workload.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <linux/errqueue.h>

#define PATIENCE_MS 10000
#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Polls a condition that the kernel makes true in its own time, and says so if it never does.
#define AWAIT(condition) do { \
	int tries_left = PATIENCE_MS / 10; \
	while (!(condition) && --tries_left) \
		usleep(10000); \
	if (!tries_left) \
		printf("never true: %s\n", #condition); \
} while (0)

// Addresses. AT gives the two arguments that bind, connect and sendto take.

static inline int family_of(const char *text)
{
	return strchr(text, ':') ? AF_INET6 : AF_INET;
}

static inline socklen_t address_size(const char *text)
{
	return strchr(text, ':') ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
}

static inline struct in_addr ipv4(const char *text)
{
	return (struct in_addr){ inet_addr(text) };
}

static inline struct in6_addr ipv6(const char *text)
{
	struct in6_addr parsed = {};

	inet_pton(AF_INET6, text, &parsed);
	return parsed;
}

static inline struct sockaddr *address_in(void *room, const char *text, int port)
{
	if (family_of(text) == AF_INET)
		*(struct sockaddr_in *)room = (struct sockaddr_in){ AF_INET, htons(port), ipv4(text) };
	else
		*(struct sockaddr_in6 *)room =
			(struct sockaddr_in6){ AF_INET6, htons(port), 0, ipv6(text) };
	return room;
}

#define ADDRESS(text, port) address_in(&(struct sockaddr_storage){}, text, port)
#define AT(text, port) ADDRESS(text, port), address_size(text)

// Options. SET is silent unless refused, GET prints, and OPTION does both.

static inline int int_option(int fd, int level, int name)
{
	int value = 0;

	return getsockopt(fd, level, name, &value, &(socklen_t){ sizeof(value) }) ? -1 : value;
}

static inline void set_option(const char *label, int fd, int level, int name, const void *value,
			      socklen_t size)
{
	if (setsockopt(fd, level, name, value, size))
		printf("set %s: %s\n", label, strerrorname_np(errno));
}

static inline void show_option(const char *label, int fd, int level, int name)
{
	int value = 0;

	if (getsockopt(fd, level, name, &value, &(socklen_t){ sizeof(value) }))
		printf("get %s: %s\n", label, strerrorname_np(errno));
	else
		printf("%s is %d\n", label, value);
}

#define SET(fd, level, name, value) set_option(#name, fd, level, name, &(int){ value }, sizeof(int))
#define SET_TO(fd, level, name, object) set_option(#name, fd, level, name, &object, sizeof(object))
#define SET_TEXT(fd, level, name, text) set_option(#name, fd, level, name, text, strlen(text))
#define GET(fd, level, name) show_option(#name, fd, level, name)
#define GET_INTO(fd, level, name, object) \
	TRY(getsockopt(fd, level, name, &object, &(socklen_t){ sizeof(object) }))
#define OPTION(fd, level, name, value) do { \
	set_option(#name, fd, level, name, &(int){ value }, sizeof(int)); \
	show_option(#name, fd, level, name); \
} while (0)

// Saves and restores a range of options, as a checkpoint tool does. Prints one letter for each:
// w was read and written, r was only read, and a dot could not be read.
static inline void restore_options(const char *label, int fd, int level, int first, int last)
{
	char letters[256] = "";

	for (int name = first; name <= last; name++) {
		char value[256] = {};
		socklen_t size = sizeof(value);
		char letter = '.';

		if (!getsockopt(fd, level, name, value, &size))
			letter = setsockopt(fd, level, name, value, size) ? 'r' : 'w';
		letters[name - first] = letter;
	}
	printf("%s options: %s\n", label, letters);
}

static inline int int_ioctl(int fd, unsigned long request)
{
	int value = 0;

	return ioctl(fd, request, &value) ? -1 : value;
}

// Sockets, none of which blocks for ever. A namespace of NULL is the instance's own.

static inline int patient(int fd)
{
	struct timeval limit = { PATIENCE_MS / 1000 };

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	return fd;
}

static inline int socket_in(const char *namespace, int family, int type, int protocol)
{
	if (namespace)
		enter_net(namespace);
	int fd = TRY(socket(family, type | SOCK_CLOEXEC, protocol));

	if (namespace)
		enter_net(NULL);
	return patient(fd);
}

static inline int bound(const char *namespace, int type, int protocol, const char *text, int port)
{
	int fd = socket_in(namespace, family_of(text), type, protocol);

	SET(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	TRY(bind(fd, AT(text, port)));
	return fd;
}

static inline int listening(const char *namespace, int protocol, const char *text, int port)
{
	int fd = bound(namespace, SOCK_STREAM, protocol, text, port);

	TRY(listen(fd, 32));
	return fd;
}

static inline int connected(int type, int protocol, const char *text, int port)
{
	int fd = socket_in(NULL, family_of(text), type, protocol);

	TRY(connect(fd, AT(text, port)));
	return fd;
}

static inline int accepted(int listener)
{
	return patient(TRY(accept4(listener, NULL, NULL, SOCK_CLOEXEC)));
}

struct pair {
	int client, server;
};

static inline struct pair join(int client, int listener, const char *text, int port)
{
	TRY(connect(client, AT(text, port)));
	return (struct pair){ client, accepted(listener) };
}

static inline struct pair stream_pair(int protocol, int listener, const char *text, int port)
{
	return join(socket_in(NULL, family_of(text), SOCK_STREAM, protocol), listener, text, port);
}

static inline void close_pair(struct pair pair)
{
	TRY(close(pair.client));
	TRY(close(pair.server));
}

static inline bool ready(int fd, short events)
{
	struct pollfd wanted = { fd, events };

	return poll(&wanted, 1, PATIENCE_MS) == 1;
}

// Data. Every message is a prefix of one pattern, so the receiver can check it.

#define PATTERN_SIZE (256 * 1024)

static inline char *pattern(void)
{
	static char bytes[PATTERN_SIZE] __attribute__((aligned(4096)));

	if (!bytes[0])
		for (int i = 0; i < PATTERN_SIZE; i++)
			bytes[i] = 1 + i % 251;
	return bytes;
}

static inline char *inbox(void)
{
	static char bytes[PATTERN_SIZE] __attribute__((aligned(4096)));

	return bytes;
}

static inline void judge(const char *label, long size)
{
	if (size < 0)
		printf("%s: %s\n", label, strerrorname_np(errno));
	else
		printf("%s: %ld bytes, %s\n", label, size,
		       memcmp(inbox(), pattern(), size) ? "not the pattern" : "intact");
	memset(inbox(), 0, size < 0 ? 0 : size);
}

// Receives one message, or `size` bytes of a stream.
static inline void expect(const char *label, int fd, int size)
{
	judge(label, recv(fd, inbox(), size, MSG_WAITALL));
}

static inline void pass_message(const char *label, int from, int to, int size)
{
	if (TRY(send(from, pattern(), size, 0)) >= 0)
		judge(label, recv(to, inbox(), PATTERN_SIZE, 0));
}

// Moves more over a stream than its buffers may hold, by writing and reading in turn.
static inline void transfer(const char *label, int from, int to, int size)
{
	int sent = 0, received = 0;

	while (received < size) {
		struct pollfd ends[] = { { sent < size ? from : -1, POLLOUT }, { to, POLLIN } };
		long moved;

		if (poll(ends, 2, PATIENCE_MS) == 0)
			break;
		if (ends[0].revents) {
			moved = send(from, pattern() + sent, size - sent, MSG_DONTWAIT);
			if (moved < 0 && errno != EAGAIN)
				return judge(label, -1);
			sent += moved > 0 ? moved : 0;
		}
		if (ends[1].revents) {
			moved = recv(to, inbox() + received, size - received, MSG_DONTWAIT);
			if (moved < 0 && errno != EAGAIN)
				return judge(label, -1);
			if (moved == 0)
				break;
			received += moved > 0 ? moved : 0;
		}
	}
	judge(label, received);
}

static inline void both_ways(const char *label, struct pair pair, int size)
{
	transfer(label, pair.client, pair.server, size);
	transfer(label, pair.server, pair.client, size);
}

// Sends through a pipe, which hands the protocol pages instead of bytes to copy.
static inline void splice_out(int fd, int size)
{
	int ends[2];

	TRY(pipe(ends));
	TRY(write(ends[1], pattern(), size));
	for (long moved = 1; size > 0 && moved > 0; size -= moved)
		moved = TRY(splice(ends[0], NULL, fd, NULL, size, 0));
	close(ends[0]);
	close(ends[1]);
}

static inline void splice_in(const char *label, int fd, int size)
{
	int ends[2], received = 0;

	TRY(pipe(ends));
	while (received < size && ready(fd, POLLIN)) {
		long moved = TRY(splice(fd, NULL, ends[1], NULL, size - received, 0));

		if (moved <= 0)
			break;
		received += TRY(read(ends[0], inbox() + received, moved));
	}
	judge(label, received);
	close(ends[0]);
	close(ends[1]);
}

// Control messages.

struct control {
	int level, type;
	const void *data;
	int size;
};

#define INT_CONTROL(level, type, value) { level, type, &(int){ value }, sizeof(int) }
#define CONTROL(level, type, object) { level, type, &object, sizeof(object) }

// Sends the pattern with control messages, of which the last is {}. The address may be NULL.
static inline long send_with(int fd, int size, int flags, void *to, socklen_t to_size,
			     const struct control *controls)
{
	char room[2048] __attribute__((aligned(8))) = {};
	struct msghdr message = { to, to_size, &(struct iovec){ pattern(), size }, 1, room };

	for (; controls->data; controls++) {
		struct cmsghdr *header = (void *)(room + message.msg_controllen);

		*header = (struct cmsghdr){ CMSG_LEN(controls->size), controls->level, controls->type };
		memcpy(CMSG_DATA(header), controls->data, controls->size);
		message.msg_controllen += CMSG_SPACE(controls->size);
	}
	return sendmsg(fd, &message, flags);
}

#define CONTROLS(...) (struct control[]){ __VA_ARGS__, {} }

// Receives a message and prints its control messages: the value of one that is no longer than an
// int, the content of an extended error, and the size of any other.
static inline void receive_with(const char *label, int fd, int flags)
{
	char room[2048] __attribute__((aligned(8)));
	struct sockaddr_storage from;
	struct iovec data = { inbox(), PATTERN_SIZE };
	struct msghdr message = { &from, sizeof(from), &data, 1, room, sizeof(room) };

	if (flags & MSG_ERRQUEUE)
		ready(fd, 0);
	long size = recvmsg(fd, &message, flags);

	if (size < 0)
		return judge(label, size);
	printf("%s: %ld bytes%s, flags %#x", label, size,
	       memcmp(inbox(), pattern(), size) ? "" : " intact", message.msg_flags);
	for (struct cmsghdr *each = CMSG_FIRSTHDR(&message); each; each = CMSG_NXTHDR(&message, each)) {
		int length = each->cmsg_len - CMSG_LEN(0), value = 0;
		struct sock_extended_err *error = (void *)CMSG_DATA(each);
		bool is_error = (each->cmsg_level == SOL_IP && each->cmsg_type == IP_RECVERR) ||
				(each->cmsg_level == SOL_IPV6 && each->cmsg_type == IPV6_RECVERR);

		printf(", %d/%d", each->cmsg_level, each->cmsg_type);
		if (is_error) {
			printf(" error %u origin %u type %u code %u info %u", error->ee_errno,
			       error->ee_origin, error->ee_type, error->ee_code, error->ee_info);
		} else if (length <= (int)sizeof(value)) {
			memcpy(&value, CMSG_DATA(each), length);
			printf(" = %d", value);
		} else {
			printf(" of %d", length);
		}
	}
	printf("\n");
}

// Reads a table of /proc, whose content may vary, and counts the lines that hold a text.
static inline int lines_with(const char *path, const char *text)
{
	FILE *file = fopen(path, "re");
	char line[4096];
	int count = 0;

	if (!file)
		return -1;
	while (fgets(line, sizeof(line), file))
		count += strstr(line, text) != NULL;
	fclose(file);
	return count;
}

// Runs commands of `ip`, one to a line, in one process.
static inline void ip_batch(const char *namespace, const char *commands)
{
	sh("ip %s %s -force -batch - <<'END'\n%s\nEND", namespace ? "-n" : "", namespace ?: "",
	   commands);
}

static inline uint16_t internet_checksum(const void *data, int size)
{
	const unsigned char *bytes = data;
	uint32_t sum = 0;

	for (int i = 0; i < size; i++)
		sum += i % 2 ? bytes[i] : bytes[i] << 8;
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return htons(~sum);
}
