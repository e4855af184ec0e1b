// TCP with Fast Open, MD5 signatures, SYN cookies, zero copy, urgent data and repair.
// options: VETH TCP_MD5SIG
#include "network.h"

#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>

static const char *const servers[] = { "10.0.0.2", "fd00::2" };
static const char *const clients[] = { "10.0.0.1", "fd00::1" };
static struct pair lasting[2], signed_pairs[2];
static int listener, signed_listeners[2], group[4];

static int tcp_socket(const char *address)
{
	return socket_in(NULL, family_of(address), SOCK_STREAM, 0);
}

static struct tcp_info info_of(int fd)
{
	struct tcp_info info = {};

	GET_INTO(fd, SOL_TCP, TCP_INFO, info);
	return info;
}

static int sign(int fd, const char *other, const char *key)
{
	struct tcp_md5sig signature = { .tcpm_keylen = strlen(key) };

	memcpy(&signature.tcpm_addr, AT(other, 0));
	memcpy(signature.tcpm_key, key, strlen(key));
	SET_TO(fd, SOL_TCP, TCP_MD5SIG, signature);
	return fd;
}

static void peer_setting(const char *path, const char *value)
{
	enter_net("peer");
	put(path, "%s", value);
	enter_net(NULL);
}

static void fast_open(const char *address)
{
	// The first connection gets a cookie, if there is none, and the second sends data with it.
	for (int round = 0; round < 2; round++) {
		int fd = tcp_socket(address);

		SHOW(sendto(fd, pattern(), 500, MSG_FASTOPEN, AT(address, 80)));
		struct pair pair = { fd, accepted(listener) };

		expect("fast open", pair.server, 500);
		transfer("reply", pair.server, fd, 100);
		if (round)
			SHOW(!!(info_of(fd).tcpi_options & TCPI_OPT_SYN_DATA));
		close_pair(pair);
	}
}

static void data(struct pair pair)
{
	int from = pair.client, to = pair.server;

	SHOW(send(from, "abc", 3, MSG_OOB));
	SHOW(ready(to, POLLPRI));
	SHOW(recv(to, inbox(), 1, MSG_OOB));
	SHOW(recv(to, inbox(), 10, 0));
	SHOW(int_ioctl(to, SIOCATMARK));
	SET(from, SOL_TCP, TCP_CORK, 1);
	TRY(send(from, pattern(), 100, 0));
	TRY(send(from, pattern() + 100, 100, MSG_EOR));
	SET(from, SOL_TCP, TCP_CORK, 0);
	judge("peek", recv(to, inbox(), 200, MSG_PEEK | MSG_WAITALL));
	SET(to, SOL_TCP, TCP_INQ, 1);
	receive_with("corked", to, 0);
	splice_out(from, 9000);
	splice_in("splice", to, 9000);

	SET(from, SOL_SOCKET, SO_ZEROCOPY, 1);
	SHOW(send(from, pattern(), 12000, MSG_ZEROCOPY));
	expect("zero copy", to, 12000);
	receive_with("completion", from, MSG_ERRQUEUE);
	SET(from, SOL_SOCKET, SO_TIMESTAMPING, SOF_TIMESTAMPING_TX_ACK | SOF_TIMESTAMPING_SOFTWARE |
	    SOF_TIMESTAMPING_OPT_TSONLY | SOF_TIMESTAMPING_OPT_STATS | SOF_TIMESTAMPING_OPT_ID);
	pass_message("stamped", from, to, 100);
	SHOW(ready(from, 0) && recv(from, inbox(), 0, MSG_ERRQUEUE) == 0);

	// Received pages are mapped where they can be, and small remainders are copied.
	struct {
		uint64_t address;
		uint32_t length, skip, queued;
		int32_t error;
		uint64_t copy_address;
		int32_t copy_length;
		uint32_t flags;
	} receive = { (uintptr_t)mmap(NULL, 65536, PROT_READ, MAP_SHARED, to, 0), 65536,
		      .copy_address = (uintptr_t)inbox(), .copy_length = 100 };

	TRY(send(from, pattern(), 100, 0));
	ready(to, POLLIN);
	GET_INTO(to, SOL_TCP, TCP_ZEROCOPY_RECEIVE, receive);
	judge("copied remainder", receive.copy_length);
	TRY(munmap((void *)receive.address, 65536));
	restore_options("TCP", from, SOL_TCP, TCP_NODELAY, TCP_USER_TIMEOUT);
	restore_options("TCP", from, SOL_TCP, TCP_FASTOPEN, TCP_TX_DELAY);
}

// A connection is saved, closed without a word to its peer, and restored in a new socket.
static void repair(void)
{
	struct pair pair = stream_pair(0, listener, "10.0.0.2", 80);
	struct tcp_repair_window window;
	struct tcp_repair_opt segment = { TCPOPT_MAXSEG, 1400 };
	struct sockaddr_in own;
	int sequence[3], fd = pair.client;

	SET(fd, SOL_TCP, TCP_REPAIR, 1);
	for (int queue = TCP_RECV_QUEUE; queue <= TCP_SEND_QUEUE; queue++) {
		SET(fd, SOL_TCP, TCP_REPAIR_QUEUE, queue);
		sequence[queue] = int_option(fd, SOL_TCP, TCP_QUEUE_SEQ);
	}
	GET_INTO(fd, SOL_TCP, TCP_REPAIR_WINDOW, window);
	TRY(getsockname(fd, (void *)&own, &(socklen_t){ sizeof(own) }));
	close(fd);
	pair.client = fd = tcp_socket("10.0.0.2");
	SET(fd, SOL_TCP, TCP_REPAIR, 1);
	for (int queue = TCP_RECV_QUEUE; queue <= TCP_SEND_QUEUE; queue++) {
		SET(fd, SOL_TCP, TCP_REPAIR_QUEUE, queue);
		SET(fd, SOL_TCP, TCP_QUEUE_SEQ, sequence[queue]);
	}
	TRY(bind(fd, (void *)&own, sizeof(own)));
	TRY(connect(fd, AT("10.0.0.2", 80)));
	SET_TO(fd, SOL_TCP, TCP_REPAIR_OPTIONS, segment);
	SET_TO(fd, SOL_TCP, TCP_REPAIR_WINDOW, window);
	SET(fd, SOL_TCP, TCP_REPAIR_QUEUE, TCP_RECV_QUEUE);
	SET(fd, SOL_TCP, TCP_REPAIR, 0);
	both_ways("repaired", pair, 200);
	close_pair(pair);
}

static void endings(const char *address)
{
	struct pair pair = stream_pair(0, listener, address, 80);
	int fd = pair.client;

	SET_TO(pair.server, SOL_SOCKET, SO_LINGER, ((struct linger){ 1, 0 }));
	close(pair.server);
	SHOW(recv(fd, inbox(), 1, 0));
	TRY(connect(fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)));
	SHOW(connect(fd, AT(address, 89)));
	peer_setting("/proc/sys/net/ipv4/tcp_syncookies", "2");
	pair = join(fd, listener, address, 80);
	peer_setting("/proc/sys/net/ipv4/tcp_syncookies", "1");
	both_ways("from a cookie", pair, 3000);
	TRY(shutdown(fd, SHUT_WR));
	SHOW(recv(pair.server, inbox(), 1, 0));
	SHOW(info_of(pair.server).tcpi_state);
	close_pair(pair);

	// A listener closes on one connection that is ready, and one that it defers.
	int busy = listening("peer", 0, address, 82), first = connected(SOCK_STREAM, 0, address, 82);

	ready(busy, POLLIN);
	SET(busy, SOL_TCP, TCP_DEFER_ACCEPT, 5);
	fd = connected(SOCK_STREAM, 0, address, 82);
	close(busy);
	SHOW(recv(first, inbox(), 1, 0));
	close_pair((struct pair){ first, fd });
}

static void shared_port(void)
{
	struct pollfd waits[LENGTH(group)];
	int served = 0, fd = socket_in("peer", AF_INET, SOCK_STREAM, 0);

	SHOW(bind(fd, AT("10.0.0.2", 83)));
	close(fd);
	for (int round = 0; round < 6; round++) {
		fd = connected(SOCK_STREAM, 0, servers[round % 2], 83);
		for (int i = 0; i < LENGTH(group); i++)
			waits[i] = (struct pollfd){ group[i], POLLIN };
		poll(waits, LENGTH(group), PATIENCE_MS);
		for (int i = 0; i < LENGTH(group); i++)
			served += waits[i].revents && !close(accepted(group[i]));
		close(fd);
	}
	SHOW(served);
}

void make(void)
{
	char keys[32] = "a primary key...a backup key....";

	sh("peer_up");
	put("/proc/sys/net/ipv4/tcp_ecn", "1");
	peer_setting("/proc/sys/net/ipv4/tcp_fastopen", "3");
	peer_setting("/proc/sys/net/ipv4/tcp_migrate_req", "1");
	listener = listening("peer", 0, "::", 80);
	SET(listener, SOL_TCP, TCP_FASTOPEN, 8);
	SET_TO(listener, SOL_TCP, TCP_FASTOPEN_KEY, keys);
	SET(listener, SOL_TCP, TCP_SAVE_SYN, 1);
	for (int i = 0; i < 2; i++) {
		lasting[i] = stream_pair(0, listener, servers[i], 80);
		signed_listeners[i] = sign(listening("peer", 0, servers[i], 179), clients[i], "secret");
		signed_pairs[i] = join(sign(tcp_socket(servers[i]), servers[i], "secret"),
				       signed_listeners[i], servers[i], 179);
	}
	for (int i = 0; i < LENGTH(group); i++) {
		group[i] = socket_in("peer", AF_INET6, SOCK_STREAM, 0);
		SET(group[i], SOL_SOCKET, SO_REUSEPORT, 1);
		TRY(bind(group[i], AT("::", 83)));
		TRY(listen(group[i], 8));
	}
}

void use(void)
{
	for (int i = 0; i < 2; i++) {
		struct pair pair = stream_pair(0, listener, servers[i], 80);

		both_ways("lasting", lasting[i], 200000);
		both_ways("signed", signed_pairs[i], 9000);
		sign(sign(signed_listeners[i], i ? "fd00::7" : "10.0.0.7", "brief"),
		     i ? "fd00::7" : "10.0.0.7", "");
		SET(pair.client, SOL_TCP, TCP_NODELAY, 1);
		data(pair);
		close_pair(pair);
		fast_open(servers[i]);
		endings(servers[i]);
	}
	repair();
	shared_port();

	int ended = connected(SOCK_STREAM, 0, "fd00::2", 80), server = accepted(listener);
	struct sockaddr_in6 own;

	TRY(getsockname(ended, (void *)&own, &(socklen_t){ sizeof(own) }));
	sh("in_peer ss -Htlnie | grep -c ^LISTEN; quietly in_peer ss -taniemo --tos --cgroup\n"
	   "quietly ss -tK src [fd00::1] and sport = %d; quietly ip tcp_metrics show",
	   ntohs(own.sin6_port));
	SHOW(recv(ended, inbox(), 1, 0));
	close_pair((struct pair){ ended, server });
	SHOW(lines_with("/proc/net/tcp", ":00B3 01") + lines_with("/proc/net/tcp6", ":00B3 01"));
}

void destroy(void)
{
	for (int i = 0; i < 2; i++) {
		close_pair(lasting[i]);
		close_pair(signed_pairs[i]);
		close(signed_listeners[i]);
	}
	for (int i = 0; i < LENGTH(group); i++)
		close(group[i]);
	close(listener);
	sh("ip tcp_metrics delete 10.0.0.2; ip tcp_metrics flush all; peer_down");
}
