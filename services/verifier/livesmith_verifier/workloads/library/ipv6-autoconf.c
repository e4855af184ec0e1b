// An IPv6 host that learns addresses and routes from router advertisements, and detects duplicates.
// options: IPV6 VETH
#include "network.h"

#include <netinet/icmp6.h>

static int router;

// Advertises a default router, a prefix, a route, an MTU and a name server.
static void advertise(const char *prefix, const char *route, int seconds, int router_seconds)
{
	struct {
		struct nd_router_advert head;
		struct nd_opt_prefix_info prefix;
		struct nd_opt_mtu mtu;
		struct { uint8_t type, size, address[6]; } link;
		struct { uint8_t type, size, length, flags; uint32_t seconds; struct in6_addr to; } route, dns;
	} message = {
		{ { ND_ROUTER_ADVERT }, htonl(30000), htonl(1000) },
		{ ND_OPT_PREFIX_INFORMATION, 4, 64, ND_OPT_PI_FLAG_ONLINK | ND_OPT_PI_FLAG_AUTO,
		  htonl(seconds), htonl(seconds), 0, ipv6(prefix) },
		{ ND_OPT_MTU, 1, 0, htonl(1400) },
		{ ND_OPT_SOURCE_LINKADDR, 1, { 2, 0, 0, 0, 0, 2 } },
		{ 24, 3, 48, 0x08, htonl(seconds), ipv6(route) },
		{ 25, 3, 0, 0, htonl(seconds), ipv6("fd00::2") },
	};

	message.head.nd_ra_curhoplimit = 50;
	message.head.nd_ra_router_lifetime = htons(router_seconds);
	TRY(sendto(router, &message, sizeof(message), 0, AT("ff02::1", 0)));
}

static int addresses(const char *text)
{
	return lines_with("/proc/net/if_inet6", text);
}

static int routes(const char *text)
{
	return lines_with("/proc/net/ipv6_route", text);
}

// Each way of making an interface identifier, on a device that does duplicate detection.
static void identifiers(void)
{
	ip_batch(NULL, "link add brief address 02:00:00:00:00:03 type veth peer name other netns peer");
	ip_batch("peer", "link set other up\naddress add fd07::7/64 dev other nodad");
	put("/proc/sys/net/ipv6/conf/brief/accept_dad", "1");
	put("/proc/sys/net/ipv6/conf/brief/optimistic_dad", "1");
	put("/proc/sys/net/ipv6/conf/brief/keep_addr_on_down", "1");
	put("/proc/sys/net/ipv6/conf/brief/router_solicitation_delay", "0");
	put("/proc/sys/net/ipv6/conf/brief/stable_secret", "1:2:3:4:5:6:7:8");
	put("/proc/sys/net/ipv6/neigh/brief/retrans_time_ms", "50");
	ip_batch(NULL, "link set brief up\naddress add fd07::1/64 dev brief optimistic");
	AWAIT(addresses("40 00 80    brief") == 1);
	put("/proc/sys/net/ipv6/neigh/brief/retrans_time_ms", "20000");
	ip_batch(NULL, "address add fd07::7/64 dev brief");
	AWAIT(addresses("40 00 c8    brief") == 1);
	put("/proc/sys/net/ipv6/conf/brief/addr_gen_mode", "0");
	SHOW(addresses("fe80000000000000000000fffe000003"));
	ip_batch(NULL, "token set ::5 dev brief\ntoken get dev brief\nlink set brief down");
	SHOW(addresses("fd070000000000000000000000000001"));
	ip_batch(NULL, "link set brief up\nlink set brief mtu 1000\nlink set brief mtu 1500");
	put("/proc/sys/net/ipv6/conf/brief/disable_ipv6", "1");
	SHOW(addresses("brief"));
	put("/proc/sys/net/ipv6/conf/brief/disable_ipv6", "0");
	put("/proc/sys/net/ipv6/conf/brief/forwarding", "1");
	ip_batch(NULL, "link del brief");
}

void make(void)
{
	sh("peer_up; ip -n peer address add fd11::2/64 dev veth1 nodad\n"
	   "ip -n peer address add fd12::2/128 dev lo; ip addrlabel add prefix fd11::/64 label 77\n"
	   "sysctl -q net.ipv6.conf.veth0.{use_tempaddr=2,accept_ra_rt_info_max_plen=64}");
	router = socket_in("peer", AF_INET6, SOCK_RAW, IPPROTO_ICMPV6);
	SET(router, SOL_IPV6, IPV6_MULTICAST_HOPS, 255);
	SET(router, SOL_IPV6, IPV6_MULTICAST_LOOP, 0);
	SET_TEXT(router, SOL_SOCKET, SO_BINDTODEVICE, "veth1");
	AWAIT((advertise("fd11::", "fd12::", 9000, 1800), addresses("fd1100000000") == 2));
}

void use(void)
{
	advertise("fd11::", "fd12::", 9000, 1800);
	sh("traffic udp:fd11::2 tcp:fd12::2");

	// A second prefix and route come and go, and so does the default router.
	advertise("fd21::", "fd22::", 9000, 1800);
	AWAIT(addresses("fd2100000000") == 2 && routes("fd2200000000") == 1);
	sh("ip -6 route show proto ra | scrub | cut -d' ' -f1-7; ip addrlabel | grep fd11");
	advertise("fd21::", "fd22::", 0, 0);
	AWAIT(routes("fd2200000000") == 0);
	ip_batch(NULL, "address flush dev veth0 to fd21::/64 mngtmpaddr\n"
		       "address add fd31::1/64 dev veth0 mngtmpaddr valid_lft 900 preferred_lft 800\n"
		       "address change fd31::1/64 dev veth0 mngtmpaddr noprefixroute metric 9\n"
		       "address add fd32::1 peer fd32::2 dev veth0 home\n"
		       "address change fd32::1 peer fd32::3 dev veth0 preferred_lft 0\n"
		       "address del fd32::1 dev veth0");
	SHOW(addresses("fd3100000000"));
	ip_batch(NULL, "address del fd31::1/64 dev veth0 mngtmpaddr");
	SHOW(addresses("fd2100000000") + addresses("fd3100000000") + addresses("fd3200000000"));
	identifiers();
}

void destroy(void)
{
	close(router);
	put("/proc/sys/net/ipv6/conf/all/forwarding", "1");
	sh("ip -6 route show default; ip link set veth0 down; ip -6 address show veth0; peer_down");
}
