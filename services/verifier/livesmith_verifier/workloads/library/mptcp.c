// Multipath TCP connections with several subflows, their socket options, and fallback to TCP.
// options: MPTCP MPTCP_IPV6 VETH NET_SCH_NETEM
#include "network.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>

// From linux/mptcp.h, which cannot be included beside the C library's headers.
enum { MPTCP_INFO = 1, MPTCP_TCPINFO, MPTCP_SUBFLOW_ADDRS };

static struct pair four, six;
static int listener, plain_listener;

static int extra_subflows(int fd)
{
	unsigned char info[64] = {};

	GET_INTO(fd, SOL_MPTCP, MPTCP_INFO, info);
	return info[0];
}

static void list_subflows(int fd, int option, int size)
{
	struct {
		uint32_t header_size, count, kernel_size, user_size;
		char entries[2048];
	} list = { .header_size = 16, .user_size = size };

	GET_INTO(fd, SOL_MPTCP, option, list);
	printf("option %d lists %u subflows\n", option, list.count);
}

static void set_options(int fd)
{
	struct linger linger = { 0, 5 };

	OPTION(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	OPTION(fd, SOL_SOCKET, SO_PRIORITY, 2);
	OPTION(fd, SOL_SOCKET, SO_MARK, 5);
	OPTION(fd, SOL_SOCKET, SO_SNDBUF, 40000);
	OPTION(fd, SOL_SOCKET, SO_RCVBUF, 40000);
	SET(fd, SOL_SOCKET, SO_INCOMING_CPU, 0);
	SET(fd, SOL_SOCKET, SO_TIMESTAMPNS, 0);
	SET(fd, SOL_SOCKET, SO_TIMESTAMPING, 0);
	SET(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
	SET_TO(fd, SOL_SOCKET, SO_LINGER, linger);
	OPTION(fd, SOL_IP, IP_TOS, 0x10);
	OPTION(fd, SOL_TCP, TCP_CORK, 1);
	OPTION(fd, SOL_TCP, TCP_CORK, 0);
	OPTION(fd, SOL_TCP, TCP_NODELAY, 1);
	OPTION(fd, SOL_TCP, TCP_INQ, 1);
	SET_TEXT(fd, SOL_TCP, TCP_CONGESTION, "reno");
}

static void short_connections(void)
{
	// Options that are set before the connection exists are copied to each subflow.
	int fd = socket_in(NULL, AF_INET, SOCK_STREAM, IPPROTO_MPTCP);

	SET(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	SET(fd, SOL_IP, IP_FREEBIND, 1);
	SET(fd, SOL_IP, IP_TRANSPARENT, 0);
	set_options(fd);
	TRY(bind(fd, AT("10.0.0.1", 0)));
	struct pair pair = join(fd, listener, "10.0.0.2", 80);

	both_ways("small buffers", pair, 100000);
	AWAIT(extra_subflows(fd) == 2);
	set_options(pair.server);
	TRY(send(fd, pattern(), 300, 0));
	judge("peek", recv(pair.server, inbox(), 100, MSG_PEEK));
	SHOW(int_ioctl(pair.server, SIOCINQ));
	receive_with("with the queue's length", pair.server, 0);
	AWAIT(int_ioctl(fd, SIOCOUTQ) == 0);
	SHOW(int_ioctl(fd, SIOCOUTQNSD));
	splice_out(fd, 9000);
	expect("splice", pair.server, 9000);
	TRY(shutdown(fd, SHUT_WR));
	SHOW(recv(pair.server, inbox(), 1, 0));
	transfer("half closed", pair.server, fd, 3000);
	restore_options("TCP", fd, SOL_TCP, 1, 36);
	close_pair(pair);

	// Closing with unread data resets the connection; the other end then connects again.
	pair = stream_pair(IPPROTO_MPTCP, listener, "fd00::2", 80);
	both_ways("before the reset", pair, 100);
	TRY(send(pair.client, pattern(), 100, 0));
	ready(pair.server, POLLIN);
	close(pair.server);
	SHOW(ready(pair.client, POLLRDHUP));
	TRY(connect(pair.client, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)));
	int_option(pair.client, SOL_SOCKET, SO_ERROR);
	pair = join(pair.client, listener, "fd00::2", 80);
	both_ways("connected again", pair, 3000);
	close_pair(pair);

	// A server that answers with SYN cookies.
	enter_net("peer");
	put("/proc/sys/net/ipv4/tcp_syncookies", "2");
	enter_net(NULL);
	pair = stream_pair(IPPROTO_MPTCP, listener, "10.0.0.2", 80);
	both_ways("from a cookie", pair, 3000);
	close_pair(pair);
	enter_net("peer");
	put("/proc/sys/net/ipv4/tcp_syncookies", "1");
	enter_net(NULL);

	// Fallback, with plain TCP at either end.
	pair = stream_pair(IPPROTO_MPTCP, plain_listener, "10.0.0.2", 81);
	both_ways("to a TCP server", pair, 30000);
	GET(pair.client, SOL_TCP, TCP_MAXSEG);
	TRY(shutdown(pair.client, SHUT_RDWR));
	close_pair(pair);
	pair = stream_pair(0, listener, "fd00::2", 80);
	both_ways("from a TCP client", pair, 30000);
	close_pair(pair);

	// A refused connection, one with Fast Open, and one that is never accepted.
	fd = socket_in(NULL, AF_INET, SOCK_STREAM, IPPROTO_MPTCP);
	SHOW(connect(fd, AT("10.0.0.2", 82)));
	close(fd);
	fd = socket_in(NULL, AF_INET, SOCK_STREAM, IPPROTO_MPTCP);
	OPTION(fd, SOL_TCP, TCP_FASTOPEN_CONNECT, 1);
	pair = join(fd, listener, "10.0.0.2", 80);
	both_ways("fast open", pair, 100);
	close_pair(pair);
	int busy = socket_in("peer", AF_INET6, SOCK_STREAM, IPPROTO_MPTCP);

	SET(busy, SOL_SOCKET, SO_REUSEADDR, 1);
	OPTION(busy, SOL_IPV6, IPV6_V6ONLY, 1);
	OPTION(busy, SOL_TCP, TCP_DEFER_ACCEPT, 0);
	TRY(bind(busy, AT("::", 83)));
	TRY(listen(busy, 4));
	fd = socket_in(NULL, AF_INET6, SOCK_STREAM | SOCK_NONBLOCK, IPPROTO_MPTCP);
	SHOW(connect(fd, AT("fd00::2", 83)));
	SHOW(ready(fd, POLLOUT) && ready(busy, POLLIN));
	close(busy);
	close(fd);
}

void make(void)
{
	sh("peer_up");
	ip_batch(NULL, "address add 10.0.0.3/24 dev veth0\n"
		       "address add fd00::3/64 dev veth0 nodad\n"
		       "mptcp limits set subflows 4 add_addr_accepted 4\n"
		       "mptcp endpoint add 10.0.0.3 id 1 subflow\n"
		       "mptcp endpoint add fd00::3 id 2 subflow backup");
	ip_batch("peer", "address add 10.0.0.4/24 dev veth1\n"
			 "mptcp limits set subflows 4\n"
			 "mptcp endpoint add 10.0.0.4 id 1 signal");
	listener = listening("peer", IPPROTO_MPTCP, "::", 80);
	plain_listener = listening("peer", 0, "::", 81);
	four = stream_pair(IPPROTO_MPTCP, listener, "10.0.0.2", 80);
	both_ways("IPv4", four, 100);
	put("/proc/sys/net/mptcp/checksum_enabled", "1");
	six = stream_pair(IPPROTO_MPTCP, listener, "fd00::2", 80);
	both_ways("IPv6 with checksums", six, 100);
	put("/proc/sys/net/mptcp/checksum_enabled", "0");
	AWAIT(extra_subflows(four.client) == 2);
}

void use(void)
{
	both_ways("IPv4", four, 200000);
	both_ways("IPv6 with checksums", six, 80000);
	sh("tc qdisc add dev veth0 root netem delay 3ms 3ms duplicate 2%%");
	transfer("reordered", four.client, four.server, 250000);
	sh("tc qdisc del dev veth0 root");
	list_subflows(four.client, MPTCP_TCPINFO, sizeof(struct tcp_info));
	list_subflows(four.client, MPTCP_SUBFLOW_ADDRS, 256);
	short_connections();
	sh("in_peer ss -HMlni | grep -c LISTEN; quietly ss -Mtnie;"
	   "rewrite-settings /proc/sys/net/mptcp");
	SHOW(lines_with("/proc/net/netstat", "MPTcpExt"));
}

void destroy(void)
{
	close_pair(four);
	close_pair(six);
	close(listener);
	close(plain_listener);
	sh("ip mptcp endpoint flush; ip mptcp endpoint show; peer_down");
}
