// Internet sockets for workloads whose subject is something else.
#pragma once
#include "steps.h"

#include <arpa/inet.h>
#include <netinet/in.h>

// The result lasts for the next three calls, and is ENDPOINT_SIZE bytes long.
#define ENDPOINT_SIZE sizeof(struct sockaddr_in6)
static inline struct sockaddr *endpoint(const char *address, int port)
{
	static struct sockaddr_in6 endpoints[4];
	static unsigned next;
	struct sockaddr_in6 *six = &endpoints[next++ % 4];

	*six = (struct sockaddr_in6){strchr(address, ':') ? AF_INET6 : AF_INET, htons(port)};
	inet_pton(six->sin6_family, address,
		  six->sin6_family == AF_INET6 ? (void *)&six->sin6_addr : &six->sin6_flowinfo);
	return (struct sockaddr *)six;
}

static inline int set_option(int socket, int level, int name, int value)
{
	return setsockopt(socket, level, name, &value, sizeof value);
}

// Bound, and listening if it is a stream.
static inline int server_at(int type, const char *address, int port)
{
	int server = TRY(socket(endpoint(address, port)->sa_family, type, 0));

	TRY(set_option(server, SOL_SOCKET, SO_REUSEADDR, 1));
	TRY(set_option(server, SOL_SOCKET, SO_REUSEPORT, 1));
	TRY(bind(server, endpoint(address, port), ENDPOINT_SIZE));
	if (type == SOCK_STREAM)
		TRY(listen(server, 16));
	return server;
}

static inline int client_of(int type, const char *address, int port)
{
	int client = TRY(socket(endpoint(address, port)->sa_family, type, 0));

	TRY(connect(client, endpoint(address, port), ENDPOINT_SIZE));
	return client;
}

static inline int accept_from(int server)
{
	return readable(server) ? TRY(accept(server, NULL, NULL)) : -1;
}

// Sends test data, and prints how much of the expected length came, and its digest.
static inline void pass_data(const char *title, int from, int to, int length, int expected)
{
	static char sent[65536], received[65536];

	fill(sent, length, 7);
	long got = TRY(write(from, sent, length)) < 0 ? 0 : read_fully(to, received, expected);
	printf("%s: %ld bytes, %s\n", title, got,
	       memcmp(sent, received, got) ? text("digest %08x", digest(received, got)) : "intact");
}
