// The drop monitor, the packet generator and the network console, on a veth pair.
// options: NET_DROP_MONITOR NET_PKTGEN VETH
#include "netlink.h"

#include <linux/net_dropmon.h>

static void monitor(int control, int alerts, int mode)
{
	int family = generic_family(control, "NET_DM"), fd = socket_in(NULL, AF_INET, SOCK_DGRAM, 0);
	int expected = mode == NET_DM_ALERT_MODE_PACKET ? NET_DM_CMD_PACKET_ALERT : NET_DM_CMD_ALERT;

	generic_start(family, NET_DM_CMD_CONFIG, 0);
	ATTRIBUTE(NET_DM_ATTR_ALERT_MODE, uint8_t, mode);
	ATTRIBUTE(NET_DM_ATTR_TRUNC_LEN, uint32_t, 64);
	ATTRIBUTE(NET_DM_ATTR_QUEUE_LEN, uint32_t, 100);
	tell("configure", control);
	for (int command = NET_DM_CMD_START; command <= NET_DM_CMD_STOP; command++) {
		generic_start(family, command, 0);
		attribute(NET_DM_ATTR_SW_DROPS, NULL, 0);
		attribute(NET_DM_ATTR_HW_DROPS, NULL, 0);
		tell(command == NET_DM_CMD_START ? "start" : "stop", control);
		if (command == NET_DM_CMD_STOP)
			break;
		TRY(sendto(fd, pattern(), 100, 0, AT("127.0.0.1", 9)));
		while (TRY(recv(alerts, &answer, sizeof(answer), 0)) > 0 &&
		       answer.bytes[NLMSG_HDRLEN] != expected)
			;
		printf("alert %d\n", answer.bytes[NLMSG_HDRLEN]);
	}
	generic_start(family, NET_DM_CMD_CONFIG_GET, 0);
	tell("configuration", control);
	generic_start(family, NET_DM_CMD_STATS_GET, 0);
	tell("statistics", control);
	close(fd);
}

// The drop monitor answers only in the initial network namespace.
static void drop_monitor(void)
{
	int initial = TRY(open("/proc/1/ns/net", O_RDONLY));

	TRY(setns(initial, CLONE_NEWNET));
	int control = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	int alerts = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);

	enter_net(NULL);
	TRY(bind(alerts, (void *)&(struct sockaddr_nl){ AF_NETLINK }, sizeof(struct sockaddr_nl)));
	SET(alerts, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, generic_group(control, "NET_DM", 1));
	SET(alerts, SOL_NETLINK, NETLINK_NO_ENOBUFS, 1);
	monitor(control, alerts, NET_DM_ALERT_MODE_PACKET);
	monitor(control, alerts, NET_DM_ALERT_MODE_SUMMARY);
	close_pair((struct pair){ control, alerts });
	close(initial);
}

static void generate(const char *address, const char *const *settings)
{
	int sink = bound("peer", SOCK_DGRAM, 0, address, 9), arrived = 0;

	put("/proc/net/pktgen/kpktgend_0", "add_device veth0\n");
	put("/proc/net/pktgen/veth0", "count 10\n");
	put("/proc/net/pktgen/veth0", "dst_mac 02:00:00:00:00:02\n");
	for (; *settings; settings++)
		put("/proc/net/pktgen/veth0", "%s\n", *settings);
	put("/proc/net/pktgen/pgctrl", "start\n");
	while (arrived < 10 && recv(sink, inbox(), 2000, 0) > 0)
		arrived++;
	SHOW(arrived);
	SHOW(lines_with("/proc/net/pktgen/veth0", "pkts-sofar: 10 "));
	SHOW(lines_with("/proc/net/pktgen/kpktgend_0", "veth0"));
	put("/proc/net/pktgen/kpktgend_0", "rem_device_all\n");
	close(sink);
}

void use(void)
{
	sh("modprobe -a drop_monitor pktgen; peer_up");
	drop_monitor();
	generate("10.0.0.2", (const char *[]){ "dst 10.0.0.2", "min_pkt_size 100", "max_pkt_size 900",
		 "frags 2", "flag UDPCSUM", "flag UDPSRC_RND", "udp_src_max 99", "tos 10", "flows 4",
		 "flowlen 2", "delay 1000", NULL });
	generate("fd00::2", (const char *[]){ "dst6 fd00::2", "src6 fd00::1", "flag UDPCSUM",
		 "imix_weights 100,3 600,1", "vlan_id 0", "vlan_p 3", "rate 100M", NULL });
	sh("modprobe netconsole; mkdir /sys/kernel/config/netconsole/$ID && cd $_ || exit\n"
	   "echo veth0 >dev_name; echo 10.0.0.2 >remote_ip; echo 02:00:00:00:00:02 >remote_mac\n"
	   "echo 1 >enabled; cat enabled local_ip local_mac remote_port; echo 0 >enabled\n"
	   "cd ..; rmdir $ID");
	sh("peer_down");
}
