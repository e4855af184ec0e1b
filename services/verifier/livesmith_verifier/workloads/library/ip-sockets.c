// Raw, ping and UDP sockets with IPv4 options, IPv6 extension headers, flow labels and errors.
// options: IPV6 VETH
#include "network.h"

#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

// From linux/in6.h, which cannot be included beside the C library's headers.
enum { FLOWLABEL_MANAGER = 32, FLOWINFO_SEND = 33 };
struct flow_request {
	struct in6_addr to;
	uint32_t label;
	uint8_t action, share;
	uint16_t flags, expires, linger;
	uint32_t padding;
};

static struct pair four, six, raw_four, raw_six;
static int pings[2];

static void ipv4_options(void)
{
	unsigned char record[12] = { IPOPT_RR, 11, 4 }, stamps[20] = { IPOPT_TS, 20, 5, 1 };
	unsigned char alert[] = { IPOPT_RA, 4, 0, 0 };
	unsigned char loose[] = { IPOPT_NOP, IPOPT_LSRR, 7, 4, 10, 0, 0, 2 };
	struct in_pktinfo from = { if_nametoindex("veth0"), ipv4("10.0.0.1") };

	TRY(send_with(four.client, 100, 0, NULL, 0, CONTROLS(INT_CONTROL(SOL_IP, IP_TTL, 9),
		      INT_CONTROL(SOL_IP, IP_TOS, 0x28), CONTROL(SOL_IP, IP_PKTINFO, from),
		      CONTROL(SOL_IP, IP_RETOPTS, record))));
	receive_with("recorded route", four.server, 0);
	SET_TO(four.client, SOL_IP, IP_OPTIONS, stamps);
	TRY(send(four.client, pattern(), 4000, 0));
	receive_with("time stamps, in fragments", four.server, 0);
	SET_TO(four.client, SOL_IP, IP_OPTIONS, alert);
	TRY(send(four.client, pattern(), 100, 0));
	receive_with("router alert", four.server, 0);
	TRY(setsockopt(four.client, SOL_IP, IP_OPTIONS, NULL, 0));

	// A source route to the peer's second address, for TCP, whose answers retrace it.
	int listener = listening("peer", 0, "0.0.0.0", 80);
	int fd = socket_in(NULL, AF_INET, SOCK_STREAM, 0);

	SET_TO(fd, SOL_IP, IP_OPTIONS, loose);
	struct pair pair = join(fd, listener, "10.0.0.4", 80);

	both_ways("source route", pair, 3000);
	restore_options("IP", pair.server, SOL_IP, 1, 50);
	close_pair(pair);
	close(listener);
}

static void ipv6_headers(void)
{
	// Router alert and padding, and a segment routing header whose only segment is the peer.
	unsigned char hop[8] = { 0, 0, 5, 2, 0, 0, 1, 0 }, padding[16] = { 0, 1, 1, 4, [8] = 30, 6 };
	struct { unsigned char head[8]; struct in6_addr segment; } route = { { 0, 2, 4 }, ipv6("fd00::2") };
	struct in6_pktinfo from = { ipv6("fd00::1"), if_nametoindex("veth0") };
	struct sockaddr_in6 to = *(struct sockaddr_in6 *)ADDRESS("fd00::2", 7);
	struct flow_request label = { to.sin6_addr, htonl(0x1000 + N), 0, 255, 1 };

	TRY(send_with(six.client, 4000, 0, NULL, 0, CONTROLS(CONTROL(SOL_IPV6, IPV6_HOPOPTS, hop),
		      CONTROL(SOL_IPV6, IPV6_DSTOPTS, padding), CONTROL(SOL_IPV6, IPV6_PKTINFO, from),
		      INT_CONTROL(SOL_IPV6, IPV6_HOPLIMIT, 9), INT_CONTROL(SOL_IPV6, IPV6_TCLASS, 32))));
	receive_with("headers of one message", six.server, 0);

	int listener = listening("peer", 0, "::", 80), fd = socket_in(NULL, AF_INET6, SOCK_STREAM, 0);

	SET(listener, SOL_IPV6, IPV6_RECVHOPOPTS, 1);
	SET(listener, SOL_IPV6, IPV6_RECVPKTINFO, 1);
	SET_TO(fd, SOL_IPV6, IPV6_HOPOPTS, hop);
	SET_TO(fd, SOL_IPV6, IPV6_RTHDRDSTOPTS, padding);
	SET_TO(fd, SOL_IPV6, IPV6_RTHDR, route);
	SET_TO(fd, SOL_IPV6, IPV6_DSTOPTS, padding);
	struct pair pair = join(fd, listener, "fd00::2", 80);

	both_ways("headers of a connection", pair, 9000);
	restore_options("IPv6", pair.server, SOL_IPV6, 2, 78);
	restore_options("IPv6", pair.client, SOL_IPV6, 49, 67);
	close_pair(pair);

	// An IPv6 socket that carries IPv4 becomes an IPv4 socket.
	pair = stream_pair(0, listener, "::ffff:10.0.0.2", 80);
	SET(pair.client, SOL_IPV6, IPV6_ADDRFORM, AF_INET);
	GET(pair.client, SOL_SOCKET, SO_DOMAIN);
	both_ways("converted", pair, 100);
	close_pair(pair);
	close(listener);

	// A flow label is leased, used, renewed and returned.
	fd = socket_in(NULL, AF_INET6, SOCK_DGRAM, 0);
	SET_TO(fd, SOL_IPV6, FLOWLABEL_MANAGER, label);
	SET(fd, SOL_IPV6, FLOWINFO_SEND, 1);
	to.sin6_flowinfo = label.label;
	TRY(connect(fd, (void *)&to, sizeof(to)));
	pass_message("labelled", fd, six.server, 100);
	SHOW(lines_with("/proc/net/ip6_flowlabel", "fd00"));
	for (label.action = 2; label.action; label.action--)
		SET_TO(fd, SOL_IPV6, FLOWLABEL_MANAGER, label);

	// Too large for the path, and not to be fragmented.
	SET(fd, SOL_IPV6, IPV6_DONTFRAG, 1);
	SET(fd, SOL_IPV6, IPV6_RECVPATHMTU, 1);
	SET(fd, SOL_IPV6, IPV6_RECVERR, 1);
	SHOW(sendto(fd, pattern(), 2000, 0, AT("fd00::2", 7)));
	receive_with("path MTU", fd, MSG_DONTWAIT);
	receive_with("local error", fd, MSG_ERRQUEUE);

	// An option that the peer does not know, and must complain of.
	padding[8] = 0x9e;
	TRY(send_with(fd, 100, 0, AT("fd00::2", 7), CONTROLS(CONTROL(SOL_IPV6, IPV6_DSTOPTS, padding))));
	receive_with("parameter problem", fd, MSG_ERRQUEUE);
	close(fd);
}

static void raw_sockets(void)
{
	struct { struct iphdr ip; char data[100]; } packet = {
		{ 5, 4, .ttl = 5, .protocol = 253, .daddr = inet_addr("10.0.0.2") } };
	struct { uint32_t version; uint16_t size; uint8_t next, hops; struct in6_addr from, to;
		 char data[100]; } packet6 = { htonl(6 << 28), htons(100), 253, 5, ipv6("fd00::1"),
					       ipv6("fd00::2") };
	int whole = socket_in(NULL, AF_INET, SOCK_RAW, IPPROTO_RAW);
	int whole6 = socket_in(NULL, AF_INET6, SOCK_RAW, IPPROTO_RAW);

	TRY(send(raw_four.client, pattern(), 1000, MSG_MORE));
	TRY(send(raw_four.client, pattern() + 1000, 2000, 0));
	SHOW(recv(raw_four.server, inbox(), 4000, 0));
	SHOW(memcmp(inbox() + 20, pattern(), 3000));
	pass_message("raw IPv6", raw_six.client, raw_six.server, 3000);
	SET(raw_six.client, SOL_IPV6, IPV6_CHECKSUM, 2);
	SET(raw_six.server, SOL_IPV6, IPV6_CHECKSUM, 2);
	TRY(send(raw_six.client, pattern(), 3000, 0));
	SHOW(recv(raw_six.server, inbox(), 4000, 0));
	SET(raw_six.client, SOL_IPV6, IPV6_CHECKSUM, -1);
	SET(raw_six.server, SOL_IPV6, IPV6_CHECKSUM, -1);
	SHOW(sendto(whole, &packet, sizeof(packet), 0, AT("10.0.0.2", 0)));
	SHOW(recv(raw_four.server, inbox(), 4000, 0));
	SHOW(sendto(whole6, &packet6, sizeof(packet6), 0, AT("fd00::2", 0)));
	SHOW(recv(raw_six.server, inbox(), 4000, 0));
	close_pair((struct pair){ whole, whole6 });

	// A protocol that the peer does not speak.
	for (int i = 0; i < 2; i++) {
		int fd = connected(SOCK_RAW, 254, i ? "fd00::2" : "10.0.0.2", 0);

		SET(fd, i ? SOL_IPV6 : SOL_IP, i ? IPV6_RECVERR : IP_RECVERR, 1);
		TRY(send(fd, pattern(), 100, 0));
		receive_with("unknown protocol", fd, MSG_ERRQUEUE);
		close(fd);
	}
	sh("in_peer ss -Hwane | grep -c :253");
	SHOW(lines_with("/proc/net/raw", ":00FD") + lines_with("/proc/net/raw6", ":00FD"));
}

static void icmp(void)
{
	for (int i = 0; i < 2; i++) {
		unsigned char echo[3000] = { i ? ICMP6_ECHO_REQUEST : ICMP_ECHO };
		// An extended echo asks for the state of a device, here by the name "lo".
		unsigned char probe[20] = { i ? 160 : 42, [7] = 1, 0x20, [13] = 8, 3, 1, 'l', 'o' };

		TRY(send(pings[i], echo, sizeof(echo), 0));
		SHOW(recv(pings[i], echo, sizeof(echo), 0));
		TRY(send(pings[i], probe, sizeof(probe), 0));
		TRY(recv(pings[i], probe, sizeof(probe), 0));
		printf("probe: type %d, code %d, state %d\n", probe[0], probe[1], probe[7]);
	}
	int fd = connected(SOCK_RAW, IPPROTO_ICMP, "10.0.0.2", 0);
	struct icmp stamp = { ICMP_TIMESTAMP };
	unsigned char record[12] = { IPOPT_RR, 11, 4 };

	SET(fd, SOL_RAW, 1, ~(1 << ICMP_TIMESTAMPREPLY));
	SET_TO(fd, SOL_IP, IP_OPTIONS, record);
	stamp.icmp_cksum = internet_checksum(&stamp, 20);
	TRY(send(fd, &stamp, 20, 0));
	SHOW(recv(fd, inbox(), 100, 0));
	close(fd);
	fd = socket_in(NULL, AF_INET6, SOCK_RAW, IPPROTO_ICMPV6);
	restore_options("ICMPv6", fd, IPPROTO_ICMPV6, ICMP6_FILTER, ICMP6_FILTER);
	close(fd);
	SHOW(lines_with("/proc/net/icmp", ":") + lines_with("/proc/net/icmp6", ":"));
}

// What ifconfig, route and arp do.
static void old_ioctls(void)
{
	int fd = four.client, fd6 = six.client;
	struct ifreq device = { .ifr_name = "veth0:1" }, list[8];
	struct ifconf all = { sizeof(list), .ifc_req = list };
	struct rtentry route = { .rt_dst = *ADDRESS("10.9.0.0", 0), .rt_gateway = *ADDRESS("10.0.0.2", 0),
				 .rt_genmask = *ADDRESS("255.255.0.0", 0), .rt_flags = RTF_GATEWAY };
	struct in6_rtmsg route6 = { ipv6("fd09::"), .rtmsg_gateway = ipv6("fd00::2"), .rtmsg_dst_len = 64,
				    .rtmsg_flags = RTF_GATEWAY, .rtmsg_metric = 1 };
	struct { struct in6_addr address; int prefix, index; } address6 = { ipv6("fd08::1"), 64,
									     if_nametoindex("veth0") };
	struct arpreq entry = { *ADDRESS("10.0.0.9", 0), { ARPHRD_ETHER, "\2\0\0\0\0\11" }, ATF_PERM,
				.arp_dev = "veth0" };

	device.ifr_addr = *ADDRESS("10.8.0.1", 0);
	TRY(ioctl(fd, SIOCSIFADDR, &device));
	device.ifr_addr = *ADDRESS("255.255.255.0", 0);
	TRY(ioctl(fd, SIOCSIFNETMASK, &device));
	TRY(ioctl(fd, SIOCGIFBRDADDR, &device));
	puts(inet_ntoa(((struct sockaddr_in *)&device.ifr_addr)->sin_addr));
	TRY(ioctl(fd, SIOCGIFCONF, &all));
	SHOW(all.ifc_len / sizeof(device));
	device.ifr_flags = 0;
	TRY(ioctl(fd, SIOCSIFFLAGS, &device));
	strcpy(device.ifr_name, "veth0");
	int pairs[][2] = { { SIOCGIFFLAGS, SIOCSIFFLAGS }, { SIOCGIFMTU, SIOCSIFMTU },
			   { SIOCGIFTXQLEN, SIOCSIFTXQLEN }, { SIOCGIFMAP, SIOCSIFMAP } };

	for (int i = 0; i < LENGTH(pairs); i++)
		SHOW(ioctl(fd, pairs[i][0], &device) ?: ioctl(fd, pairs[i][1], &device));
	TRY(ioctl(fd, SIOCGIFHWADDR, &device));
	SHOW(device.ifr_hwaddr.sa_data[5]);
	SHOW(ioctl(fd, SIOCADDRT, &route) ?: ioctl(fd, SIOCDELRT, &route));
	SHOW(ioctl(fd6, SIOCADDRT, &route6) ?: ioctl(fd6, SIOCDELRT, &route6));
	SHOW(ioctl(fd6, SIOCSIFADDR, &address6) ?: ioctl(fd6, SIOCDIFADDR, &address6));
	SHOW(ioctl(fd, SIOCSARP, &entry) ?: ioctl(fd, SIOCGARP, &entry));
	SHOW(entry.arp_flags);
	SHOW(ioctl(fd, SIOCDARP, &entry));
}

static struct pair datagram_pair(int type, int protocol, const char *address, int port)
{
	return (struct pair){ connected(type, protocol, address, port),
			      bound("peer", type, protocol, address, port) };
}

void make(void)
{
	int wanted4[] = { IP_PKTINFO, IP_RECVTTL, IP_RECVTOS, IP_RECVOPTS, IP_RETOPTS,
			  IP_RECVORIGDSTADDR, IP_RECVFRAGSIZE };
	int wanted6[] = { IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, IPV6_RECVTCLASS, IPV6_RECVHOPOPTS,
			  IPV6_RECVDSTOPTS, IPV6_RECVRTHDR, IPV6_2292DSTOPTS, IPV6_RECVORIGDSTADDR,
			  IPV6_RECVFRAGSIZE };

	sh("peer_up; ip -n peer address add 10.0.0.4/24 dev veth1\n"
	   "for run in '' in_peer; do $run sysctl -q net.ipv4.{icmp_ratemask=0,ping_group_range='0 0'}"
	   " net.ipv4.{icmp_echo_enable_probe,conf.{all,default}.accept_source_route}=1"
	   " net.ipv6.{icmp.ratelimit=0,conf.all.seg6_enabled=1}; done\n"
	   "sysctl -q net.ipv4.conf.veth0.accept_source_route=1\n"
	   "in_peer sysctl -q net.ipv{4.conf.veth1.accept_source_route,6.conf.veth1.seg6_enabled}=1");
	four = datagram_pair(SOCK_DGRAM, 0, "10.0.0.2", 7);
	six = datagram_pair(SOCK_DGRAM, 0, "fd00::2", 7);
	raw_four = datagram_pair(SOCK_RAW, 253, "10.0.0.2", 0);
	raw_six = datagram_pair(SOCK_RAW, 253, "fd00::2", 0);
	pings[0] = bound(NULL, SOCK_DGRAM, IPPROTO_ICMP, "10.0.0.1", 0);
	pings[1] = bound(NULL, SOCK_DGRAM, IPPROTO_ICMPV6, "fd00::1", 0);
	TRY(connect(pings[0], AT("10.0.0.2", 0)));
	TRY(connect(pings[1], AT("fd00::2", 0)));
	for (int i = 0; i < LENGTH(wanted4); i++)
		SET(four.server, SOL_IP, wanted4[i], 1);
	for (int i = 0; i < LENGTH(wanted6); i++)
		SET(six.server, SOL_IPV6, wanted6[i], 1);
}

void use(void)
{
	ipv4_options();
	ipv6_headers();
	raw_sockets();
	icmp();
	old_ioctls();
}

void destroy(void)
{
	close_pair(four);
	close_pair(six);
	close_pair(raw_four);
	close_pair(raw_six);
	close_pair((struct pair){ pings[0], pings[1] });
	sh("ss -Hwua; peer_down");
}
