// Netlink sockets: groups, dumps, overruns, messages between programs, and generic families.
// options: NLMON
#include "netlink.h"

#include <linux/rtnetlink.h>

#define USERS 24
#define PORT(port, groups) (void *)&(struct sockaddr_nl){ AF_NETLINK, 0, port, groups }, \
	sizeof(struct sockaddr_nl)

static int users[USERS], route, generic;

static void change_address(int type, int last)
{
	request_start(type, type == RTM_NEWADDR ? NLM_F_CREATE : 0,
		      &(struct ifaddrmsg){ AF_INET, 32, .ifa_index = 1 }, sizeof(struct ifaddrmsg));
	ATTRIBUTE(IFA_LOCAL, uint32_t, htonl(0x0a090000 + last));
	TRY(talk(route));
}

static void between_programs(void)
{
	int fd = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK), arrived = 0;
	uint32_t groups[2] = {};

	SHOW(bind(fd, PORT(1000, 0)));
	for (int i = 0; i < USERS; i++) {
		TRY(sendto(fd, pattern(), 1 + i * 1000, 0, PORT(1000 + i, 0)));
		arrived += recv(users[i], inbox(), PATTERN_SIZE, 0) == 1 + i * 1000;
	}
	SHOW(arrived);
	SHOW(sendto(fd, pattern(), 10, 0, PORT(999, 0)));
	SET(users[0], SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, 3);
	SET(users[0], SOL_NETLINK, NETLINK_PKTINFO, 1);
	GET_INTO(users[0], SOL_NETLINK, NETLINK_LIST_MEMBERSHIPS, groups);
	SHOW(groups[0]);
	SHOW(sendto(fd, pattern(), 100, 0, PORT(1001, 4)));
	receive_with("to a group", users[0], 0);
	SHOW(recv(users[1], inbox(), 10, MSG_TRUNC));
	SET(users[0], SOL_NETLINK, NETLINK_DROP_MEMBERSHIP, 3);

	// The receiver's buffer fills.
	SET(users[2], SOL_SOCKET, SO_RCVBUF, 4096);
	TRY(connect(fd, PORT(1002, 0)));
	for (arrived = 0; send(fd, pattern(), 1000, MSG_DONTWAIT) > 0; arrived++)
		;
	SHOW(arrived);
	while (recv(users[2], inbox(), 1000, MSG_DONTWAIT) > 0)
		arrived--;
	SHOW(arrived);
	SET(users[2], SOL_SOCKET, SO_RCVBUF, 100000);
	restore_options("netlink", fd, SOL_NETLINK, 1, 12);
	close(fd);
}

static void notifications(void)
{
	int listener = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);

	TRY(bind(listener, PORT(0, RTMGRP_IPV4_IFADDR)));
	SET(listener, SOL_NETLINK, NETLINK_LISTEN_ALL_NSID, 1);
	SET(listener, SOL_SOCKET, SO_RCVBUF, 4096);
	for (int i = 0; i < 30; i++)
		change_address(RTM_NEWADDR, 1000 + i);
	SHOW(recv(listener, &answer, sizeof(answer), 0));
	TRY(recv(listener, &answer, sizeof(answer), 0));
	SHOW(answer.header.nlmsg_type);
	SET(listener, SOL_NETLINK, NETLINK_NO_ENOBUFS, 1);
	for (int i = 0; i < 30; i++)
		change_address(RTM_DELADDR, 1000 + i);

	// A dump that its reader leaves.
	request_start(RTM_GETROUTE, NLM_F_DUMP, &(struct rtmsg){ AF_INET }, sizeof(struct rtmsg));
	TRY(send(listener, &request, request.header.nlmsg_len, 0));
	close(listener);
}

static void requests(void)
{
	for (int strict = 0; strict < 2; strict++) {
		SET(route, SOL_NETLINK, NETLINK_GET_STRICT_CHK, strict);
		SET(route, SOL_NETLINK, NETLINK_EXT_ACK, strict);
		SET(route, SOL_NETLINK, NETLINK_CAP_ACK, !strict);
		request_start(RTM_GETADDR, NLM_F_DUMP, &(struct ifaddrmsg){ AF_INET }, 8);
		tell("addresses", route);
		request_start(RTM_GETROUTE, NLM_F_DUMP, &(struct rtmsg){ AF_INET }, 12);
		tell("routes", route);
		request_start(RTM_GETLINK, 0, &(struct ifinfomsg){}, 16);
		text_attribute(IFLA_IFNAME, strict ? "a name that is too long" : "lo");
		tell("one link", route);
	}
	generic_start(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, NLM_F_DUMP);
	SHOW(talk(generic) > 2);
	for (int i = 0; i < 2; i++) {
		generic_start(GENL_ID_CTRL, CTRL_CMD_GETPOLICY, NLM_F_DUMP);
		text_attribute(CTRL_ATTR_FAMILY_NAME, i ? "ethtool" : "nlctrl");
		tell("policy", generic);
	}
	generic_start(GENL_ID_CTRL, 200, 0);
	tell("unknown command", generic);
	SET(generic, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, GENL_ID_CTRL);
	SET(generic, SOL_NETLINK, NETLINK_DROP_MEMBERSHIP, GENL_ID_CTRL);
}

void make(void)
{
	sh("ip link add monitor up type nlmon");
	route = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	generic = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	for (int i = 0; i < USERS; i++) {
		users[i] = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK);
		TRY(bind(users[i], PORT(1000 + i, 0)));
	}
	for (int i = 1; i <= 100; i++)
		change_address(RTM_NEWADDR, i);
}

void use(void)
{
	between_programs();
	notifications();
	requests();
	sh("ss -Hanem -f netlink | grep -c ' 2:10'");
	SHOW(lines_with("/proc/net/netlink", " 2   10"));
}

void destroy(void)
{
	for (int i = 1; i <= 100; i++)
		change_address(RTM_DELADDR, i);
	for (int i = 0; i < USERS; i++)
		close(users[i]);
	close(route);
	close(generic);
	sh("ip link del monitor; ip -4 -o address | scrub");
}
