// UDP and UDP-Lite with corking, segmentation, coalescing, time stamps, errors and shared ports.
// options: VETH
// packages: ethtool
#include "network.h"

#include <linux/filter.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <netinet/udp.h>

#define PORTS 24

static const char *const servers[] = { "10.0.0.2", "fd00::2" };
static const char *const beyond[] = { "10.1.0.2", "fd01::2" };
static int many[PORTS], group[3];

static struct pair udp_pair(const char *namespace, const char *address, int protocol)
{
	return (struct pair){ connected(SOCK_DGRAM, protocol, address, 7),
			      bound(namespace, SOCK_DGRAM, protocol, address, 7) };
}

static void datagrams(const char *address)
{
	struct pair pair = udp_pair("peer", address, 0);
	int from = pair.client, to = pair.server;

	pass_message("empty", from, to, 0);
	pass_message("in fragments", from, to, 30000);
	SHOW(send(from, pattern(), 70000, 0));
	SET(from, SOL_UDP, UDP_CORK, 1);
	TRY(send(from, pattern(), 1000, 0));
	TRY(send(from, pattern() + 1000, 2000, 0));
	SET(from, SOL_UDP, UDP_CORK, 0);
	ready(to, POLLIN);
	SHOW(int_ioctl(to, SIOCINQ));
	SHOW(recv(to, inbox(), 10, MSG_PEEK | MSG_TRUNC));
	expect("corked", to, 3000);
	splice_out(from, 1200);
	expect("pages", to, 1200);
	SET(from, SOL_SOCKET, SO_ZEROCOPY, 1);
	TRY(send(from, pattern(), 1200, MSG_ZEROCOPY));
	expect("zero copy", to, 1200);
	receive_with("completion", from, MSG_ERRQUEUE);

	// Time stamps on both sides.
	SET(to, SOL_SOCKET, SO_TIMESTAMP, 1);
	SET(to, SOL_SOCKET, SO_RCVMARK, 1);
	SET(from, SOL_SOCKET, SO_TIMESTAMPING, SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_ID |
	    SOF_TIMESTAMPING_OPT_TSONLY);
	TRY(send_with(from, 100, 0, NULL, 0, CONTROLS(INT_CONTROL(SOL_SOCKET, SO_MARK, 3),
		      INT_CONTROL(SOL_SOCKET, SO_TIMESTAMPING, SOF_TIMESTAMPING_TX_SCHED))));
	receive_with("stamped", to, 0);
	receive_with("time of sending", from, MSG_ERRQUEUE);

	struct iovec out = { pattern(), 64 }, in = { inbox(), 64 };
	struct mmsghdr sent[4], received[4];

	for (int i = 0; i < 4; i++) {
		sent[i] = (struct mmsghdr){ { .msg_iov = &out, .msg_iovlen = 1 } };
		received[i] = (struct mmsghdr){ { .msg_iov = &in, .msg_iovlen = 1 } };
	}
	SHOW(sendmmsg(from, sent, 4, 0));
	SHOW(recvmmsg(to, received, 4, 0, &(struct timespec){ 10 }));
	restore_options("UDP", from, SOL_UDP, UDP_ENCAP, UDP_GRO);
	restore_options("socket", to, SOL_SOCKET, 1, 75);

	// The port closes, and its ICMP error comes back.
	close(to);
	if (family_of(address) == AF_INET)
		SET(from, SOL_IP, IP_RECVERR, 1);
	else
		SET(from, SOL_IPV6, IPV6_RECVERR, 1);
	TRY(send(from, pattern(), 100, 0));
	receive_with("closed port", from, MSG_ERRQUEUE);
	TRY(connect(from, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)));
	SHOW(send(from, "", 1, 0));
	close(from);

	pair = udp_pair("peer", address, IPPROTO_UDPLITE);
	OPTION(pair.client, IPPROTO_UDPLITE, 10, 20);
	OPTION(pair.server, IPPROTO_UDPLITE, 11, 20);
	pass_message("partial checksum", pair.client, pair.server, 3000);
	close_pair(pair);
}

// How segments are merged on the way depends on timing, so only the bytes are compared.
static void segments(const char *namespace, const char *address, int coalesce)
{
	struct pair pair = udp_pair(namespace, address, 0);
	uint16_t size = 1000;
	long received = 0, part = 1;

	SET(pair.server, SOL_UDP, UDP_GRO, coalesce);
	TRY(send_with(pair.client, 9500, 0, NULL, 0, CONTROLS(CONTROL(SOL_UDP, UDP_SEGMENT, size))));
	for (; received < 9500 && part > 0; received += part)
		part = TRY(recv(pair.server, inbox() + received, 9500, 0));
	judge("segments", received);
	SET(pair.client, SOL_UDP, UDP_SEGMENT, 100);
	SHOW(send(pair.client, pattern(), 20000, 0));
	close_pair(pair);
}

static void lookups(void)
{
	int fd = socket_in(NULL, AF_INET6, SOCK_DGRAM, 0), arrived = 0;

	for (int i = 0; i < PORTS; i++) {
		TRY(sendto(fd, pattern(), 100 + i, 0, AT(i % 2 ? "fd00::2" : "::ffff:10.0.0.2", 100 + i)));
		arrived += recv(many[i], inbox(), 1000, 0) == 100 + i;
	}
	SHOW(arrived);

	// A filter picks the member of a group that shares a port.
	for (int i = 0; i < LENGTH(group); i++) {
		struct sock_filter pick = BPF_STMT(BPF_RET | BPF_K, i);
		struct sock_fprog program = { 1, &pick };

		SET_TO(group[0], SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program);
		TRY(sendto(fd, pattern(), 100, 0, AT("fd00::2", 53)));
		expect("chosen member", group[i], 100);
	}
	SET(group[0], SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, 0);
	close(fd);

	struct pair pair = { socket_in(NULL, AF_INET, SOCK_DGRAM, 0),
			     bound("peer", SOCK_DGRAM, 0, "0.0.0.0", 67) };
	int second = bound("peer", SOCK_DGRAM, 0, "0.0.0.0", 67);

	SHOW(connect(pair.client, AT("10.0.0.255", 67)));
	SET(pair.client, SOL_SOCKET, SO_BROADCAST, 1);
	SET(pair.client, SOL_SOCKET, SO_NO_CHECK, 1);
	SET_TEXT(pair.client, SOL_SOCKET, SO_BINDTODEVICE, "veth0");
	TRY(connect(pair.client, AT("10.0.0.255", 67)));
	pass_message("broadcast", pair.client, pair.server, 2000);
	expect("its copy", second, 2000);
	sh("in_peer ss -Huanem | grep -c UNCONN; quietly ss -uK dport = 67");
	SHOW(recv(pair.client, inbox(), 1, MSG_DONTWAIT));
	close(second);
	close_pair(pair);
}

// The peer coalesces what it receives, and forwards some of it to a third namespace.
void make(void)
{
	sh("peer_up; ip netns add far");
	ip_batch("peer", "link add out up type veth peer name in netns far\n"
			 "address add 10.1.0.1/24 dev out\naddress add fd01::1/64 dev out nodad");
	ip_batch("far", "link set in up\n"
			"address add 10.1.0.2/24 dev in\naddress add fd01::2/64 dev in nodad\n"
			"route add default via 10.1.0.1\nroute add ::/0 via fd01::1");
	ip_batch(NULL, "route add default via 10.0.0.2\nroute add ::/0 via fd00::2");
	sh("in_peer sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1"
	   " net.ipv4.icmp_ratemask=0 net.ipv6.icmp.ratelimit=0\n"
	   "quietly ethtool -K veth0 tso off tx-udp-segmentation off\n"
	   "quietly in_peer ethtool -K out tx-udp-segmentation off tx-gso-list off\n"
	   "quietly in_peer ethtool -K veth1 gro on rx-udp-gro-forwarding on\n"
	   "await quietly traffic -c 1 ping:10.1.0.2 ping:fd01::2");
	for (int i = 0; i < PORTS; i++)
		many[i] = bound("peer", SOCK_DGRAM, 0, i % 3 ? "::" : servers[i % 2], 100 + i);
	for (int i = 0; i < LENGTH(group); i++) {
		group[i] = socket_in("peer", AF_INET6, SOCK_DGRAM, 0);
		SET(group[i], SOL_SOCKET, SO_REUSEPORT, 1);
		TRY(bind(group[i], AT("::", 53)));
	}
}

void use(void)
{
	for (int i = 0; i < 2; i++)
		datagrams(servers[i]);
	for (int lists = 1; lists >= 0; lists--) {
		sh("in_peer ethtool -K veth1 rx-gro-list %s", lists ? "on" : "off");
		for (int i = 0; i < 2; i++) {
			segments("peer", servers[i], 0);
			segments("peer", servers[i], 1);
			segments("far", beyond[i], 0);
		}
	}
	segments(NULL, "127.0.0.1", 1);
	segments(NULL, "::1", 0);
	lookups();
	enter_net("peer");
	SHOW(lines_with("/proc/net/udp", ":") + lines_with("/proc/net/udp6", ":"));
	enter_net(NULL);
}

void destroy(void)
{
	for (int i = 0; i < PORTS; i++)
		close(many[i]);
	for (int i = 0; i < LENGTH(group); i++)
		close(group[i]);
	sh("in_peer ss -Hua; ip netns delete far; peer_down");
}
