// TCP under each congestion control, on a path that loses and reorders packets.
// options: VETH NET_SCH_NETEM
#include "network.h"

#include <netinet/tcp.h>

static const char *const controls[] = { "reno", "cubic", "bbr", "dctcp", "bic", "cdg", "htcp",
	"highspeed", "hybla", "illinois", "lp", "nv", "scalable", "vegas", "veno", "westwood", "yeah" };
static struct pair pairs[LENGTH(controls)];
static int listener;

// The receiver stops reading until the window is closed and has been probed.
static void closed_window(void)
{
	struct pair pair = stream_pair(0, listener, "10.0.0.2", 80);
	struct tcp_info info;

	SET(pair.server, SOL_SOCKET, SO_RCVBUF, 2048);
	SET(pair.client, SOL_SOCKET, SO_SNDBUF, 200000);
	OPTION(pair.client, SOL_SOCKET, SO_KEEPALIVE, 1);
	OPTION(pair.client, SOL_TCP, TCP_KEEPIDLE, 1);
	OPTION(pair.client, SOL_TCP, TCP_USER_TIMEOUT, 60000);
	SHOW(send(pair.client, pattern(), 90000, 0));
	AWAIT(!GET_INTO(pair.client, SOL_TCP, TCP_INFO, info) && info.tcpi_backoff);
	SET(pair.server, SOL_SOCKET, SO_RCVBUF, 200000);
	SET(pair.server, SOL_TCP, TCP_WINDOW_CLAMP, 100000);
	expect("after a closed window", pair.server, 90000);
	close_pair(pair);
}

void make(void)
{
	sh("peer_up; quietly traffic -c 1 ping:10.0.0.2 ping:fd00::2");
	put("/proc/sys/net/ipv4/tcp_ecn", "1");
	put("/proc/sys/net/ipv4/tcp_mtu_probing", "2");
	listener = listening("peer", 0, "::", 80);
	for (int i = 0; i < LENGTH(controls); i++) {
		const char *address = i % 2 ? "fd00::2" : "10.0.0.2";
		int fd = socket_in(NULL, family_of(address), SOCK_STREAM, 0);

		// One connection in four has to recover without selective acknowledgements.
		put("/proc/sys/net/ipv4/tcp_sack", "%d", i % 4 != 0);
		SET_TEXT(fd, SOL_TCP, TCP_CONGESTION, controls[i]);
		SET(fd, SOL_TCP, TCP_NODELAY, 1);
		SET(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
		SET(fd, SOL_TCP, TCP_KEEPIDLE, 2);
		SET(fd, SOL_SOCKET, SO_SNDBUF, 100000);
		pairs[i] = join(fd, listener, address, 80);
	}
	put("/proc/sys/net/ipv4/tcp_sack", "1");
}

void use(void)
{
	sh("tc qdisc add dev veth0 root netem delay 2ms reorder 80%% loss 3%% duplicate 2%%");
	for (int i = 0; i < LENGTH(controls); i++)
		TRY(send(pairs[i].client, pattern(), 40000, 0));
	for (int i = 0; i < 3; i++)
		ready(pairs[LENGTH(controls) - 1 - i].server, POLLIN);
	sh("quietly ss -tni; tc qdisc del dev veth0 root");
	for (int i = 0; i < LENGTH(controls); i++)
		expect(controls[i], pairs[i].server, 40000);
	SET_TEXT(pairs[0].client, SOL_TCP, TCP_CONGESTION, "cdg");
	transfer("another control", pairs[0].client, pairs[0].server, 9000);
	SET_TEXT(pairs[0].client, SOL_TCP, TCP_CONGESTION, "reno");
	closed_window();
}

void destroy(void)
{
	for (int i = 0; i < LENGTH(controls); i++)
		close_pair(pairs[i]);
	close(listener);
	sh("peer_down");
}
