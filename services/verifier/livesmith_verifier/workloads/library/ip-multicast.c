// Multicast groups with source filters, IGMP and MLD queries, and multicast routing.
// options: IP_MROUTE IPV6_MROUTE VETH
#include "network.h"

#include <linux/mroute.h>
#include <linux/mroute6.h>

static const struct version {
	int family, level;
	const char *any, *source, *stranger, *routed, *fresh, *filtered, *link_local;
} versions[] = {
	{ AF_INET, SOL_IP, "0.0.0.0", "10.0.0.2", "10.0.0.9", "239.1.1.1", "239.1.1.2", "232.1.1.3",
	  "224.0.0.1" },
	{ AF_INET6, SOL_IPV6, "::", "fd00::2", "fd00::9", "ff0e::1", "ff0e::2", "ff3e::3", "ff02::1" },
};
static int routers[2], senders[2], listeners[2], far_index, peer_index;

static void membership(const char *label, int fd, const struct version *ip, int option, int index,
		       const char *group, const char *source)
{
	struct group_source_req wanted = { index };

	memcpy(&wanted.gsr_group, AT(group, 0));
	if (source)
		memcpy(&wanted.gsr_source, AT(source, 0));
	set_option(label, fd, ip->level, option, &wanted, sizeof(wanted));
}

#define MEMBERSHIP(fd, ip, option, ...) membership(#option, fd, ip, option, __VA_ARGS__)

static void route(const struct version *ip, bool add, const char *group)
{
	if (ip->family == AF_INET) {
		struct mfcctl entry = { ipv4(ip->source), ipv4(group), 0, { 0, 1 } };

		SET_TO(routers[0], SOL_IP, add ? MRT_ADD_MFC : MRT_DEL_MFC, entry);
	} else {
		struct mf6cctl entry = { .mf6cc_ifset = { { 2 } } };

		entry.mf6cc_origin.sin6_addr = ipv6(ip->source);
		entry.mf6cc_mcastgrp.sin6_addr = ipv6(group);
		SET_TO(routers[1], SOL_IPV6, add ? MRT6_ADD_MFC : MRT6_DEL_MFC, entry);
	}
}

// Interfaces 0 and 1 are veths, and 2 is the register interface of PIM.
static void add_interfaces(int number, const char *device)
{
	int index = device ? if_nametoindex(device) : 0;
	struct vifctl four = { number, device ? VIFF_USE_IFINDEX : VIFF_REGISTER, 1,
			       .vifc_lcl_ifindex = index };
	struct mif6ctl six = { number, device ? 0 : MIFF_REGISTER, 1, index };

	SET_TO(routers[0], SOL_IP, MRT_ADD_VIF, four);
	SET_TO(routers[1], SOL_IPV6, MRT6_ADD_MIF, six);
}

static void routing(int i)
{
	const struct version *ip = &versions[i];
	unsigned char report[100] = {};

	TRY(sendto(senders[i], pattern(), 1000, 0, AT(ip->routed, 5000)));
	expect("routed", listeners[i], 1000);

	// A group without a route is reported, and its packet waits until there is one.
	TRY(sendto(senders[i], pattern(), 300, 0, AT(ip->fresh, 5000)));
	while (TRY(recv(routers[i], report, sizeof(report), 0)) > 0 && report[i ? 0 : 9])
		;
	printf("report of type %d\n", report[i ? 1 : 8]);
	route(ip, true, ip->fresh);
	expect("routed late", listeners[i], 300);
	if (i) {
		struct sioc_sg_req6 flow = { .src.sin6_addr = ipv6(ip->source),
					     .grp.sin6_addr = ipv6(ip->fresh) };

		TRY(ioctl(routers[i], SIOCGETSGCNT_IN6, &flow));
		TRY(ioctl(routers[i], SIOCGETMIFCNT_IN6, &(struct sioc_mif_req6){ 1 }));
		SHOW(flow.bytecnt);
	} else {
		struct sioc_sg_req flow = { ipv4(ip->source), ipv4(ip->fresh) };

		TRY(ioctl(routers[i], SIOCGETSGCNT, &flow));
		TRY(ioctl(routers[i], SIOCGETVIFCNT, &(struct sioc_vif_req){ 1 }));
		SHOW(flow.bytecnt);
	}
	route(ip, false, ip->fresh);
	route(ip, false, ip->fresh);
}

// Asks for reports within a tenth of a second: about everything, a group, or a group's source.
static void query(int i, int detail)
{
	const struct version *ip = &versions[i];
	unsigned char message[44] = { i ? 130 : 0x11 }, alert[8] = { 0, 0, 5, 2, 0, 0, 1, 0 };
	int fd = socket_in("peer", ip->family, SOCK_RAW, i ? IPPROTO_ICMPV6 : IPPROTO_IGMP);
	int group_at = i ? 8 : 4, width = i ? 16 : 4, size = group_at + width + 4;

	message[i ? 5 : 1] = i ? 100 : 1;
	if (detail)
		inet_pton(ip->family, ip->filtered, message + group_at);
	if (detail > 1) {
		message[size - 1] = 1;
		inet_pton(ip->family, ip->source, message + size);
		size += width;
	}
	if (i)
		SET_TO(fd, SOL_IPV6, IPV6_HOPOPTS, alert);
	else
		*(uint16_t *)(message + 2) = internet_checksum(message, size);
	SET(fd, SOL_SOCKET, SO_BINDTOIFINDEX, peer_index);
	TRY(sendto(fd, message, size, 0, AT(ip->link_local, 0)));
	close(fd);
}

static void filters(int i)
{
	const struct version *ip = &versions[i];
	int fd = bound(NULL, SOCK_DGRAM, 0, ip->any, 5001), index = if_nametoindex("veth0");
	struct group_filter filter = { index, .gf_fmode = MCAST_INCLUDE, .gf_numsrc = 1 };

	MEMBERSHIP(fd, ip, MCAST_JOIN_SOURCE_GROUP, index, ip->filtered, ip->stranger);
	MEMBERSHIP(fd, ip, MCAST_JOIN_SOURCE_GROUP, index, ip->filtered, ip->source);
	MEMBERSHIP(fd, ip, MCAST_JOIN_SOURCE_GROUP, index, ip->filtered, ip->source);
	TRY(sendto(senders[i], pattern(), 3000, 0, AT(ip->filtered, 5001)));
	expect("from an included source", fd, 3000);
	for (int detail = 2; detail >= 0; detail--)
		query(i, detail);
	SHOW(lines_with(i ? "/proc/net/mcfilter6" : "/proc/net/mcfilter", "veth0"));
	MEMBERSHIP(fd, ip, MCAST_LEAVE_SOURCE_GROUP, index, ip->filtered, ip->source);
	MEMBERSHIP(fd, ip, MCAST_LEAVE_GROUP, index, ip->filtered, NULL);
	MEMBERSHIP(fd, ip, MCAST_JOIN_GROUP, index, ip->filtered, NULL);
	MEMBERSHIP(fd, ip, MCAST_BLOCK_SOURCE, index, ip->filtered, ip->stranger);
	TRY(sendto(senders[i], pattern(), 100, 0, AT(ip->filtered, 5001)));
	expect("from a source that is not blocked", fd, 100);
	MEMBERSHIP(fd, ip, MCAST_UNBLOCK_SOURCE, index, ip->filtered, ip->stranger);
	memcpy(&filter.gf_group, AT(ip->filtered, 0));
	memcpy(filter.gf_slist, AT(ip->source, 0));
	SET_TO(fd, ip->level, MCAST_MSFILTER, filter);
	GET_INTO(fd, ip->level, MCAST_MSFILTER, filter);
	printf("mode %u with %u sources\n", filter.gf_fmode, filter.gf_numsrc);
	if (i) {
		struct ipv6_mreq anycast = { ipv6("fd00::77"), index };

		SET_TO(fd, SOL_IPV6, IPV6_JOIN_ANYCAST, anycast);
		SHOW(lines_with("/proc/net/anycast6", "0077"));
		SET_TO(fd, SOL_IPV6, IPV6_LEAVE_ANYCAST, anycast);
	} else {
		struct ip_mreq_source old = { ipv4("232.1.1.4"), ipv4("10.0.0.1"), ipv4(ip->source) };

		SET_TO(fd, SOL_IP, IP_ADD_SOURCE_MEMBERSHIP, old);
	}
	close(fd);
}

// Memberships and a routing interface on a device that goes down, comes up and is deleted.
static void vanishing_device(void)
{
	int members[2];

	ip_batch(NULL, "link add brief up multicast on type dummy\naddress add 10.7.0.1/24 dev brief");
	put("/proc/sys/net/ipv4/conf/brief/force_igmp_version", "2");
	put("/proc/sys/net/ipv6/conf/brief/force_mld_version", "1");
	add_interfaces(3, "brief");
	for (int i = 0; i < 2; i++) {
		members[i] = socket_in(NULL, versions[i].family, SOCK_DGRAM, 0);
		MEMBERSHIP(members[i], &versions[i], MCAST_JOIN_GROUP, if_nametoindex("brief"),
			   versions[i].fresh, NULL);
	}
	SHOW(lines_with("/proc/net/igmp", "brief") && lines_with("/proc/net/igmp6", "brief"));
	ip_batch(NULL, "link set brief down\nlink set brief up\nlink del brief");
	close_pair((struct pair){ members[0], members[1] });
	SHOW(lines_with("/proc/net/ip_mr_vif", "") + lines_with("/proc/net/ip6_mr_vif", ""));
	SHOW(lines_with("/proc/net/ip_mr_cache", "010101EF") + lines_with("/proc/net/ip6_mr_cache", "ff0e"));
}

// The peer sends, this namespace routes, and a third one listens.
void make(void)
{
	sh("peer_up; ip netns add far");
	ip_batch(NULL, "link add out up type veth peer name in netns far\n"
		       "address add 10.1.0.1/24 dev out\naddress add fd01::1/64 dev out nodad");
	ip_batch("far", "link set in up\n"
			"address add 10.1.0.2/24 dev in\naddress add fd01::2/64 dev in nodad\n"
			"route add default via 10.1.0.1");
	sh("await quietly traffic -c 1 ping:10.1.0.2 ping:fd01::2");
	enter_net("far");
	far_index = if_nametoindex("in");
	enter_net("peer");
	peer_index = if_nametoindex("veth1");
	enter_net(NULL);
	routers[0] = socket_in(NULL, AF_INET, SOCK_RAW, IPPROTO_IGMP);
	routers[1] = socket_in(NULL, AF_INET6, SOCK_RAW, IPPROTO_ICMPV6);
	for (int i = 0; i < 2; i++) {
		SET(routers[i], SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20);
		SET(routers[i], versions[i].level, MRT_INIT, 1);
		OPTION(routers[i], versions[i].level, MRT_PIM, 1);
	}
	add_interfaces(0, "veth0");
	add_interfaces(1, "out");
	add_interfaces(2, NULL);
	for (int i = 0; i < 2; i++) {
		const struct version *ip = &versions[i];

		route(ip, true, ip->routed);
		senders[i] = bound("peer", SOCK_DGRAM, 0, ip->source, 0);
		SET(senders[i], SOL_SOCKET, SO_BINDTOIFINDEX, peer_index);
		SET(senders[i], ip->level, i ? IPV6_MULTICAST_HOPS : IP_MULTICAST_TTL, 5);
		listeners[i] = bound("far", SOCK_DGRAM, 0, ip->any, 5000);
		if (i)
			SET(listeners[i], SOL_IPV6, IPV6_MULTICAST_ALL, 0);
		MEMBERSHIP(listeners[i], ip, MCAST_JOIN_GROUP, far_index, ip->routed, NULL);
		MEMBERSHIP(listeners[i], ip, MCAST_JOIN_GROUP, far_index, ip->fresh, NULL);
	}
}

void use(void)
{
	for (int i = 0; i < 2; i++) {
		while (recv(routers[i], inbox(), 100, MSG_DONTWAIT) > 0)
			;
		routing(i);
		filters(i);
	}
	vanishing_device();
	sh("ip mroute show | grep 239.1.1.1; ip -6 mroute show | grep ff0e::1");
}

void destroy(void)
{
	for (int i = 0; i < 2; i++) {
		SET(routers[i], versions[i].level, MRT_FLUSH, MRT_FLUSH_MFC);
		SET(routers[i], versions[i].level, MRT_DONE, 1);
		close(routers[i]);
		close_pair((struct pair){ senders[i], listeners[i] });
	}
	SHOW(lines_with("/proc/net/ip_mr_vif", "") + lines_with("/proc/net/ip6_mr_vif", ""));
	sh("ip netns delete far; peer_down");
}
