// Bridges that are run by the old ioctls, and multiple spanning trees, which `ip` cannot set.
// options: BRIDGE BRIDGE_VLAN_FILTERING VETH
#include "netlink.h"

#include <linux/if_bridge.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

static int route, inet;

static int private_ioctl(const char *bridge, unsigned long command, unsigned long first,
			 unsigned long second)
{
	unsigned long arguments[4] = { command, first, second };
	struct ifreq device = { .ifr_data = (void *)arguments };

	strcpy(device.ifr_name, bridge);
	return ioctl(inet, SIOCDEVPRIVATE, &device);
}

static void by_ioctls(void)
{
	struct ifreq port = { .ifr_name = "old", .ifr_ifindex = if_nametoindex("spare") };
	struct __bridge_info bridge;
	struct __port_info state;
	struct __fdb_entry entries[8];
	int indexes[8];

	SHOW(ioctl(inet, SIOCBRADDBR, "old"));
	SHOW(ioctl(inet, SIOCBRADDBR, "old"));
	SHOW(ioctl(inet, SIOCBRADDIF, &port));
	SHOW(ioctl(inet, SIOCGIFBR, (unsigned long[]){ BRCTL_GET_BRIDGES, (long)indexes, 8 }));
	TRY(private_ioctl("old", BRCTL_SET_BRIDGE_FORWARD_DELAY, 400, 0));
	TRY(private_ioctl("old", BRCTL_SET_BRIDGE_HELLO_TIME, 300, 0));
	TRY(private_ioctl("old", BRCTL_SET_BRIDGE_MAX_AGE, 1000, 0));
	TRY(private_ioctl("old", BRCTL_SET_AGEING_TIME, 5000, 0));
	TRY(private_ioctl("old", BRCTL_SET_BRIDGE_PRIORITY, 7, 0));
	TRY(private_ioctl("old", BRCTL_SET_BRIDGE_STP_STATE, 1, 0));
	TRY(private_ioctl("old", BRCTL_SET_PATH_COST, 1, 33));
	TRY(private_ioctl("old", BRCTL_SET_PORT_PRIORITY, 1, 5));
	TRY(private_ioctl("old", BRCTL_GET_BRIDGE_INFO, (long)&bridge, 0));
	TRY(private_ioctl("old", BRCTL_GET_PORT_INFO, (long)&state, 1));
	printf("STP %d, ageing %u, cost %u\n", bridge.stp_enabled, bridge.ageing_time, state.path_cost);
	SHOW(private_ioctl("old", BRCTL_GET_PORT_LIST, (long)indexes, 8));
	SHOW(private_ioctl("old", BRCTL_GET_FDB_ENTRIES, (long)entries, 8));
	SHOW(ioctl(inet, SIOCBRDELIF, &port));
	SHOW(ioctl(inet, SIOCBRDELBR, "old"));
	SHOW(ioctl(inet, SIOCBRDELBR, "spare"));
}

static void enable_trees(void)
{
	request_start(RTM_NEWLINK, 0, &(struct ifinfomsg){ .ifi_index = if_nametoindex("switch") }, 16);
	struct nlattr *info = nest_start(IFLA_LINKINFO);

	text_attribute(IFLA_INFO_KIND, "bridge");
	struct nlattr *data = nest_start(IFLA_INFO_DATA);

	ATTRIBUTE(IFLA_BR_MULTI_BOOLOPT, struct br_boolopt_multi, 1 << BR_BOOLOPT_MST_ENABLE,
		  1 << BR_BOOLOPT_MST_ENABLE);
	nest_end(data);
	nest_end(info);
	tell("enable the trees", route);
}

static void put_in_tree(int vlan, int tree)
{
	request_start(RTM_NEWVLAN, 0,
		      &(struct br_vlan_msg){ AF_BRIDGE, .ifindex = if_nametoindex("switch") }, 8);
	struct nlattr *options = nest_start(BRIDGE_VLANDB_GLOBAL_OPTIONS);

	ATTRIBUTE(BRIDGE_VLANDB_GOPTS_ID, uint16_t, vlan);
	ATTRIBUTE(BRIDGE_VLANDB_GOPTS_MSTI, uint16_t, tree);
	nest_end(options);
	tell("move a VLAN", route);
}

static void set_state(int tree, int state)
{
	request_start(RTM_SETLINK, 0,
		      &(struct ifinfomsg){ AF_BRIDGE, .ifi_index = if_nametoindex("veth0") }, 16);
	struct nlattr *specific = nest_start(IFLA_AF_SPEC), *trees = nest_start(IFLA_BRIDGE_MST);
	struct nlattr *entry = nest_start(IFLA_BRIDGE_MST_ENTRY);

	ATTRIBUTE(IFLA_BRIDGE_MST_ENTRY_MSTI, uint16_t, tree);
	ATTRIBUTE(IFLA_BRIDGE_MST_ENTRY_STATE, uint8_t, state);
	nest_end(entry);
	nest_end(trees);
	nest_end(specific);
	tell("set a state", route);
}

void make(void)
{
	route = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	inet = socket_in(NULL, AF_INET, SOCK_DGRAM, 0);
	sh("peer_up");
	ip_batch(NULL, "link add spare type veth\naddress flush dev veth0 scope global\n"
		       "link add switch up type bridge vlan_filtering 1");
	enable_trees();
	ip_batch(NULL, "link set veth0 master switch\naddress add 10.0.0.1/24 dev switch");
	sh("printf 'vlan add vid %%s\\n' {'10 pvid untagged',11,12}' dev '{veth0,'switch self'} |"
	   " bridge -batch -");
	put_in_tree(10, 5);
	put_in_tree(11, 5);
	put_in_tree(12, 6);
	set_state(5, BR_STATE_FORWARDING);
}

void use(void)
{
	by_ioctls();
	sh("traffic udp:10.0.0.2");
	set_state(5, BR_STATE_BLOCKING);
	sh("traffic -c 1 -w 50 udp:10.0.0.2; bridge -d vlan show dev veth0 | grep -o 'state [a-z]*'");
	set_state(5, BR_STATE_FORWARDING);
	put_in_tree(12, 5);
	put_in_tree(12, 6);
	enable_trees();
	request_start(RTM_GETLINK, NLM_F_DUMP, &(struct ifinfomsg){ AF_BRIDGE }, 16);
	ATTRIBUTE(IFLA_EXT_MASK, uint32_t, RTEXT_FILTER_MST | RTEXT_FILTER_BRVLAN_COMPRESSED);
	tell("list", route);
}

void destroy(void)
{
	close(route);
	close(inet);
	sh("ip link del switch; peer_down");
}
