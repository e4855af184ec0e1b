// Reliable datagrams over TCP and loopback, with congestion, cancellation and statistics.
// options: RDS RDS_TCP VETH
#include "network.h"

#include <linux/rds.h>

// Bindings are global to the kernel, so each instance has ten ports of its own.
#define PORT(number) (4000 + 10 * N + number)

static int near, far, near6, far6, local;

static int rds_socket(const char *namespace, const char *address, int port)
{
	int fd = socket_in(namespace, AF_RDS, SOCK_SEQPACKET, 0);

	SET(fd, SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_TCP);
	TRY(bind(fd, AT(address, PORT(port))));
	return fd;
}

static void deliver(int from, int to, const char *address, int port, int size)
{
	TRY(sendto(from, pattern(), size, 0, AT(address, PORT(port))));
	judge(address, recv(to, inbox(), PATTERN_SIZE, 0));
}

static void congestion(void)
{
	int slow = rds_socket("peer", "10.0.0.2", 3), fast = rds_socket(NULL, "10.0.0.1", 3);

	SET(slow, SOL_SOCKET, SO_RCVBUF, 4096);
	SET(fast, SOL_RDS, RDS_CONG_MONITOR, 1);
	TRY(sendto(fast, pattern(), 20000, 0, AT("10.0.0.2", PORT(3))));
	ready(slow, POLLIN);
	AWAIT(sendto(fast, "", 0, MSG_DONTWAIT, AT("10.0.0.2", PORT(3))) < 0 && errno == ENOBUFS);
	expect("what filled the buffer", slow, 20000);
	AWAIT(sendto(fast, "", 0, MSG_DONTWAIT, AT("10.0.0.2", PORT(3))) == 0);
	TRY(setsockopt(fast, SOL_RDS, RDS_CANCEL_SENT_TO, AT("10.0.0.2", PORT(3))));
	close(fast);
	close(slow);
}

static void options(void)
{
	struct rds_rx_trace_so trace = { 2, { 0, 1 } };
	int fd = rds_socket(NULL, "10.0.0.1", 4), other = socket_in(NULL, AF_RDS, SOCK_SEQPACKET, 0);
	struct sockaddr_in name;

	SHOW(bind(other, AT("10.0.0.1", PORT(4))));
	SHOW(sendto(other, "", 1, 0, AT("10.0.0.2", PORT(0))));
	close(other);
	OPTION(fd, SOL_RDS, RDS_RECVERR, 1);
	GET(fd, SOL_RDS, SO_RDS_TRANSPORT);
	SET(fd, SOL_RDS, SO_TIMESTAMP_OLD, 1);
	SET_TO(fd, SOL_RDS, SO_RDS_MSG_RXPATH_LATENCY, trace);
	TRY(connect(fd, AT("10.0.0.2", PORT(0))));
	TRY(getpeername(fd, (void *)&name, &(socklen_t){ sizeof(name) }));
	SHOW(ntohs(name.sin_port) == PORT(0));
	pass_message("connected", fd, far, 100);
	TRY(sendto(far, pattern(), 500, 0, AT("10.0.0.1", PORT(4))));
	receive_with("peek", fd, MSG_PEEK);
	receive_with("with times", fd, 0);

	// Port 0 answers as a ping, and a zero-copy send is completed by a control message.
	TRY(sendto(fd, "", 0, 0, AT("10.0.0.2", 0)));
	SHOW(recv(fd, inbox(), 1, 0));
	SET(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
	SHOW(send_with(fd, 9000, MSG_ZEROCOPY, NULL, 0,
		       CONTROLS(INT_CONTROL(SOL_RDS, RDS_CMSG_ZCOPY_COOKIE, 5))));
	expect("zero copy", far, 9000);
	for (int table = RDS_INFO_FIRST; table <= RDS_INFO_LAST; table++)
		printf("%c", getsockopt(fd, SOL_RDS, table, inbox(), &(socklen_t){ 65536 }) < 0 ? '.' : 'r');
	puts(" tables");
	close(fd);
}

void make(void)
{
	sh("modprobe rds_tcp; peer_up");
	near = rds_socket(NULL, "10.0.0.1", 0);
	far = rds_socket("peer", "10.0.0.2", 0);
	near6 = rds_socket(NULL, "fd00::1", 1);
	far6 = rds_socket("peer", "fd00::2", 1);
	local = rds_socket(NULL, "10.0.0.1", 2);
	deliver(near, far, "10.0.0.2", 0, 1);
	deliver(near6, far6, "fd00::2", 1, 1);
}

void use(void)
{
	deliver(near, far, "10.0.0.2", 0, 60000);
	deliver(far, near, "10.0.0.1", 0, 100);
	deliver(far6, near6, "fd00::1", 1, 9000);
	deliver(near, local, "10.0.0.1", 2, 9000);
	congestion();
	options();
}

void destroy(void)
{
	close_pair((struct pair){ near, far });
	close_pair((struct pair){ near6, far6 });
	close(local);
	put("/proc/sys/net/rds/tcp/rds_tcp_sndbuf", "65536");
	sh("peer_down");
}
