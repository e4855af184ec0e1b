// CAN frames on virtual buses: raw sockets with filters, a tunnel, and the gateway's rules.
// options: CAN_RAW CAN_GW CAN_VCAN CAN_VXCAN
#include "netlink.h"

#include "canbus.h"

#include <linux/can/gw.h>
#include <linux/can/raw.h>
#include <linux/rtnetlink.h>

static int sender, filtered, beyond, routes;

static void rule(int command, canid_t id, int mask)
{
	request_start(command, 0, &(struct rtcanmsg){AF_CAN, CGW_TYPE_CAN_CAN}, sizeof(struct rtcanmsg));
	ATTRIBUTE(CGW_SRC_IF, int, if_nametoindex("bus"));
	ATTRIBUTE(CGW_DST_IF, int, if_nametoindex("near"));
	ATTRIBUTE(CGW_FILTER, struct can_filter, id, CAN_SFF_MASK);
	ATTRIBUTE(CGW_MOD_UID, int, id);
	ATTRIBUTE(CGW_MOD_XOR, struct cgw_frame_mod, {.can_id = mask, .data = {mask}},
		  CGW_MOD_ID | CGW_MOD_DATA);
	ATTRIBUTE(CGW_CS_XOR, struct cgw_csum_xor, 0, 2, 3, 0x55);
	tell("rule", routes);
}

void make(void)
{
	struct can_filter filters[] = {
		{0x100, CAN_SFF_MASK | CAN_EFF_FLAG | CAN_RTR_FLAG}, {0x200, 0x700},
		{CAN_EFF_FLAG | 0x12345, CAN_EFF_MASK | CAN_EFF_FLAG | CAN_RTR_FLAG},
	};

	add_bus("bus");
	sh("modprobe can-gw; ip link add near type vxcan peer name far; ip link set near up; ip link set far up");
	sender = raw_socket("bus"), filtered = raw_socket("bus"), beyond = raw_socket("far");
	TRY(setsockopt(sender, SOL_CAN_RAW, CAN_RAW_FILTER, NULL, 0));
	TRY(setsockopt(filtered, SOL_CAN_RAW, CAN_RAW_FILTER, filters, sizeof filters));
	routes = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	rule(RTM_NEWROUTE, 0x400, 1);
}

static void brief_bus(void)
{
	struct can_filter both[] = {{0x100, 0x700}, {0x101 | CAN_INV_FILTER, CAN_SFF_MASK}};
	struct canfd_frame large = {.can_id = 0x102, .len = 12, .data = "flexible"};
	int on[] = {CAN_RAW_RECV_OWN_MSGS, CAN_RAW_FD_FRAMES, CAN_RAW_JOIN_FILTERS}, fd;

	add_bus("brief");
	fd = raw_socket("brief");
	SHOW(write(fd, &large, sizeof large));
	for (int i = 0; i < 3; i++)
		TRY(setsockopt(fd, SOL_CAN_RAW, on[i], &(int){1}, sizeof(int)));
	TRY(setsockopt(fd, SOL_CAN_RAW, CAN_RAW_FILTER, both, sizeof both));
	TRY(setsockopt(fd, SOL_CAN_RAW, CAN_RAW_ERR_FILTER, &(int){CAN_ERR_MASK}, sizeof(int)));
	SHOW(getsockopt(fd, SOL_CAN_RAW, CAN_RAW_FILTER, both, &(socklen_t){sizeof both}) ?: both[1].can_id);
	send_frame(fd, 0x101, "left out");
	SHOW(write(fd, &large, sizeof large));
	show_frame("its own", fd);
	sh("cat /proc/net/can/* >/dev/null; ip link delete brief");
	SHOW(read(fd, &large, sizeof large));
	close(fd);
}

void use(void)
{
	canid_t wanted[] = {0x100, 0x234, CAN_EFF_FLAG | 0x12345};

	for (int i = 0; i < 3; i++) {
		send_frame(sender, 0x300, "left out");
		send_frame(sender, wanted[i], "wanted");
		show_frame("filtered", filtered);
	}
	send_frame(sender, 0x400, "standing");
	show_frame("through the gateway", beyond);
	for (int mask = 2; mask <= 3; mask++) {
		rule(RTM_NEWROUTE, 0x500, mask);
		send_frame(sender, 0x500, "brief");
		show_frame("through the gateway", beyond);
	}
	request_start(RTM_GETROUTE, NLM_F_DUMP, &(struct rtcanmsg){AF_CAN}, sizeof(struct rtcanmsg));
	tell("rules", routes);
	rule(RTM_DELROUTE, 0x500, 3);
	brief_bus();
}

void destroy(void)
{
	close(sender), close(filtered), close(beyond), close(routes);
	sh("ip link delete near; ip link delete bus");
}
