// An Open vSwitch datapath that learns flows from upcalls, and edits, tracks and tunnels frames.
// options: OPENVSWITCH NF_CONNTRACK NF_NAT VXLAN GENEVE NET_IPGRE DUMMY TUN
#include "nfnetlink.h"

#include <linux/openvswitch.h>

#define U16(type, value) ATTRIBUTE(type, uint16_t, value)
#define U32(type, value) ATTRIBUTE(type, uint32_t, value)
// A masked action gives a value and then its mask.
#define SET_MASKED(key, kind, ...)      \
	NEST(OVS_ACTION_ATTR_SET_MASKED) \
	attribute(key, (kind[2]){ __VA_ARGS__ }, 2 * sizeof(kind))

enum { LEFT = 1, RIGHT, VXLAN, GENEVE, GRE, SHORT };

static const char tunnelled[] =
	"frames send -q -f <<END\n"
	"to-vxlan ip udp,dport=9003 data\nto-geneve ip udp,dport=9004 data\n"
	"to-gre ip udp,dport=9005 data\n"
	"from-vxlan eth,tap=2 ip,dst=10.2.0.1 udp,dport=4789 raw,hex=8800006400000700"
	" raw,hex=0200000000010200000000020800 ip udp data\n"
	"from-geneve eth,tap=2 ip,dst=10.2.0.1 udp,dport=6081"
	" raw,hex=02006558000007000102010100000007 raw,hex=0200000000010200000000020800 ip udp data\n"
	"END";

static int fd, upcalls, datapath;
static int datapaths, ports, flows, packets, meters, limits;
static unsigned upcall_port;

static void start(int family, int command, int flags)
{
	generic_start(family, command, flags);
	request_add(&datapath, sizeof(datapath));
}

static void *field(struct nlmsghdr *message, int type)
{
	int headers = NLMSG_HDRLEN + GENL_HDRLEN + sizeof(struct ovs_header);

	return find_attribute((char *)message + headers, message->nlmsg_len - headers, type);
}

static void *inside(void *nest, int type)
{
	return find_attribute(nest, payload_size(nest), type);
}

static void add_port(int number, const char *name, int type)
{
	start(ports, OVS_VPORT_CMD_NEW, 0);
	text_attribute(OVS_VPORT_ATTR_NAME, name);
	U32(OVS_VPORT_ATTR_PORT_NO, number);
	U32(OVS_VPORT_ATTR_TYPE, type);
	U32(OVS_VPORT_ATTR_UPCALL_PID, upcall_port);
	tell(name, fd);
}

static void meter(int command, int number)
{
	start(meters, command, 0);
	U32(OVS_METER_ATTR_ID, number);
	attribute(OVS_METER_ATTR_KBPS, NULL, 0);
	NEST(OVS_METER_ATTR_BANDS)
		NEST(OVS_BAND_ATTR_UNSPEC) {
			U32(OVS_BAND_ATTR_TYPE, OVS_METER_BAND_TYPE_DROP);
			U32(OVS_BAND_ATTR_RATE, 1000000);
			U32(OVS_BAND_ATTR_BURST, 1000000);
		}
	tell("meter", fd);
}

static void limit(int command, int zone)
{
	start(limits, command, 0);
	if (zone)
		ATTRIBUTE(OVS_CT_LIMIT_ATTR_ZONE_LIMIT | NLA_F_NESTED, struct ovs_zone_limit, zone, 900);
	tell("limit", fd);
}

static void to_tunnel(int port)
{
	NEST(OVS_ACTION_ATTR_SET)
		NEST(OVS_KEY_ATTR_TUNNEL) {
			BE64(OVS_TUNNEL_KEY_ATTR_ID, 7);
			BE32(OVS_TUNNEL_KEY_ATTR_IPV4_DST, 0x0a020002);
			U8(OVS_TUNNEL_KEY_ATTR_TTL, 9);
			attribute(OVS_TUNNEL_KEY_ATTR_CSUM, NULL, 0);
			if (port == GENEVE)
				attribute(OVS_TUNNEL_KEY_ATTR_GENEVE_OPTS, "\1\2\1\1abcd", 8);
			if (port == VXLAN)
				NEST(OVS_TUNNEL_KEY_ATTR_VXLAN_OPTS)
					U32(OVS_VXLAN_EXT_GBP, 100);
		}
	U32(OVS_ACTION_ATTR_OUTPUT, port);
}

// Sends the packet on under a service header.
static void service_chain(int out)
{
	attribute(OVS_ACTION_ATTR_POP_ETH, NULL, 0);
	NEST(OVS_ACTION_ATTR_PUSH_NSH) {
		ATTRIBUTE(OVS_NSH_KEY_ATTR_BASE, struct ovs_nsh_key_base, 0, 9, 1, 1, htonl(0x1ff));
		ATTRIBUTE(OVS_NSH_KEY_ATTR_MD1, struct ovs_nsh_key_md1, { 1 });
	}
	ATTRIBUTE(OVS_ACTION_ATTR_PUSH_ETH, struct ovs_action_push_eth, { { 2 }, { 2, [5] = 1 } });
	U32(OVS_ACTION_ATTR_OUTPUT, out);
}

static void edit_headers(void *key)
{
	if (inside(key, OVS_KEY_ATTR_IPV4))
		SET_MASKED(OVS_KEY_ATTR_IPV4, struct ovs_key_ipv4,
			   { .ipv4_src = htonl(9), .ipv4_tos = 0x20, .ipv4_ttl = 9 },
			   { .ipv4_src = htonl(0xff), .ipv4_tos = 0xfc, .ipv4_ttl = 0xff });
	if (inside(key, OVS_KEY_ATTR_IPV6))
		SET_MASKED(OVS_KEY_ATTR_IPV6, struct ovs_key_ipv6,
			   { .ipv6_dst[3] = htonl(9), .ipv6_tclass = 0x20, .ipv6_hlimit = 9 },
			   { .ipv6_dst[3] = ~0, .ipv6_tclass = 0xfc, .ipv6_hlimit = 0xff });
	for (int type = OVS_KEY_ATTR_TCP; type <= OVS_KEY_ATTR_UDP; type++)
		if (inside(key, type))
			SET_MASKED(type, struct ovs_key_tcp, { 0, htons(0x1000) }, { 0, htons(0x1000) });
	if (inside(key, OVS_KEY_ATTR_SCTP))
		SET_MASKED(OVS_KEY_ATTR_SCTP, struct ovs_key_sctp, { htons(7) }, { 0xffff });
	if (inside(key, OVS_KEY_ATTR_MPLS)) {
		SET_MASKED(OVS_KEY_ATTR_MPLS, uint32_t, htonl(9), htonl(0xff));
		BE16(OVS_ACTION_ATTR_POP_MPLS, 0x8847);
	}
	if (inside(key, OVS_KEY_ATTR_VLAN))
		attribute(OVS_ACTION_ATTR_POP_VLAN, NULL, 0);
	if (inside(key, OVS_KEY_ATTR_ICMP))
		ATTRIBUTE(OVS_ACTION_ATTR_PUSH_MPLS, struct ovs_action_push_mpls, htonl(0x5140),
			  htons(0x8847));
	if (inside(key, OVS_KEY_ATTR_ARP))
		ATTRIBUTE(OVS_ACTION_ATTR_PUSH_VLAN, struct ovs_action_push_vlan, htons(0x8100),
			  htons(0x1005));
	SET_MASKED(OVS_KEY_ATTR_ETHERNET, struct ovs_key_ethernet, { .eth_src[4] = 7 },
		   { .eth_src[4] = 0xff });
	NEST(OVS_ACTION_ATTR_SET)
		U32(OVS_KEY_ATTR_SKB_MARK, 5);
}

static void track(void)
{
	NEST(OVS_ACTION_ATTR_CT) {
		attribute(OVS_CT_ATTR_COMMIT, NULL, 0);
		U16(OVS_CT_ATTR_ZONE, 3);
		attribute(OVS_CT_ATTR_MARK, (uint32_t[]){ 1, 0xff }, 8);
		attribute(OVS_CT_ATTR_LABELS, (char[32]){ 1, [16] = 1 }, 32);
		U32(OVS_CT_ATTR_EVENTMASK, 1);
		NEST(OVS_CT_ATTR_NAT) {
			attribute(OVS_NAT_ATTR_SRC, NULL, 0);
			attribute(OVS_NAT_ATTR_PERSISTENT, NULL, 0);
		}
	}
}

static void actions(int type, void *key)
{
	uint32_t *in = inside(key, OVS_KEY_ATTR_IN_PORT), out = in && *in == LEFT ? RIGHT : LEFT;
	struct ovs_key_udp *udp = inside(key, OVS_KEY_ATTR_UDP);
	int port = udp ? ntohs(udp->udp_dst) : 0;
	bool is_ip = inside(key, OVS_KEY_ATTR_IPV4) || inside(key, OVS_KEY_ATTR_IPV6);

	NEST(type) {
		if (port >= 9000 + VXLAN && port <= 9000 + GRE) {
			to_tunnel(port - 9000);
			continue;
		}
		U32(OVS_ACTION_ATTR_METER, 1);
		ATTRIBUTE(OVS_ACTION_ATTR_HASH, struct ovs_action_hash, OVS_HASH_ALG_L4, 1);
		// One copy is edited, and one is tracked and looked up again.
		NEST(OVS_ACTION_ATTR_CLONE) {
			edit_headers(key);
			NEST(OVS_ACTION_ATTR_CHECK_PKT_LEN) {
				U16(OVS_CHECK_PKT_LEN_ATTR_PKT_LEN, 900);
				NEST(OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_GREATER) {
					U32(OVS_ACTION_ATTR_TRUNC, 100);
					U32(OVS_ACTION_ATTR_OUTPUT, out);
				}
				NEST(OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_LESS_EQUAL)
					U32(OVS_ACTION_ATTR_OUTPUT, out);
			}
		}
		if (port == 54 && inside(key, OVS_KEY_ATTR_IPV4))
			NEST(OVS_ACTION_ATTR_CLONE)
				service_chain(out);
		NEST(OVS_ACTION_ATTR_SAMPLE) {
			U32(OVS_SAMPLE_ATTR_PROBABILITY, port == 53 ? ~0u : 0);
			NEST(OVS_SAMPLE_ATTR_ACTIONS)
				NEST(OVS_ACTION_ATTR_USERSPACE) {
					U32(OVS_USERSPACE_ATTR_PID, upcall_port);
					U32(OVS_USERSPACE_ATTR_USERDATA, 7);
					attribute(OVS_USERSPACE_ATTR_ACTIONS, NULL, 0);
				}
		}
		if (is_ip) {
			NEST(OVS_ACTION_ATTR_DEC_TTL)
				NEST(OVS_DEC_TTL_ATTR_ACTION);
			track();
			U32(OVS_ACTION_ATTR_RECIRC, out);
		}
	}
}

// What was tracked comes back with its port as the number of the recirculation.
static void second_pass(int command, int out)
{
	start(flows, command, 0);
	U32(OVS_FLOW_ATTR_UFID, out);
	for (int mask = 0; mask < 2; mask++)
		NEST(mask ? OVS_FLOW_ATTR_MASK : OVS_FLOW_ATTR_KEY) {
			U32(OVS_KEY_ATTR_RECIRC_ID, mask ? ~0u : out);
			U32(OVS_KEY_ATTR_IN_PORT, mask ? 0 : LEFT);
			U32(OVS_KEY_ATTR_CT_STATE, OVS_CS_F_TRACKED);
			U16(OVS_KEY_ATTR_CT_ZONE, mask ? 0xffff : 3);
			ATTRIBUTE(OVS_KEY_ATTR_ETHERNET, struct ovs_key_ethernet, {});
		}
	NEST(OVS_FLOW_ATTR_ACTIONS) {
		attribute(OVS_ACTION_ATTR_CT_CLEAR, NULL, 0);
		U32(OVS_ACTION_ATTR_OUTPUT, out);
	}
	tell("second pass", fd);
}

// Adds a flow for each frame that missed, and lets the kernel handle the frame again.
static void learn(bool forget)
{
	static union {
		struct nlmsghdr header;
		char bytes[16384];
	} upcall;
	int missed = 0, sampled = 0;

	while (recv(upcalls, &upcall, sizeof(upcall), MSG_DONTWAIT) > 0) {
		void *key = field(&upcall.header, OVS_PACKET_ATTR_KEY);
		void *frame = field(&upcall.header, OVS_PACKET_ATTR_PACKET);

		if (field(&upcall.header, OVS_PACKET_ATTR_USERDATA)) {
			sampled++;
			continue;
		}
		missed++;
		start(flows, OVS_FLOW_CMD_NEW, 0);
		attribute(OVS_FLOW_ATTR_KEY | NLA_F_NESTED, key, payload_size(key));
		actions(OVS_FLOW_ATTR_ACTIONS, key);
		TRY(talk(fd));
		if (!forget)
			continue;
		start(packets, OVS_PACKET_CMD_EXECUTE, 0);
		attribute(OVS_PACKET_ATTR_PACKET, frame, payload_size(frame));
		attribute(OVS_PACKET_ATTR_KEY | NLA_F_NESTED, key, payload_size(key));
		actions(OVS_PACKET_ATTR_ACTIONS, key);
		TRY(talk(fd));
		start(flows, OVS_FLOW_CMD_DEL, NLM_F_ECHO);
		attribute(OVS_FLOW_ATTR_KEY | NLA_F_NESTED, key, payload_size(key));
		TRY(talk(fd));
	}
	printf("%d missed, %d sampled\n", missed, sampled);
}

void make(void)
{
	struct sockaddr_nl address;

	sh("modprobe openvswitch; frames up\n"
	   "sysctl -q net.ipv6.conf.{default,tap0,tap1}.disable_ipv6=1\n"
	   "ip -batch - <<END\n"
	   "address flush dev tap0\naddress flush dev tap1\n"
	   "link add vxlan up type vxlan external gbp dstport 4789\n"
	   "link add geneve up type geneve external\n"
	   "link add gre up type gretap external\nEND");
	fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_GENERIC);
	upcalls = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_GENERIC);
	setsockopt(upcalls, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ 1 << 21 }, sizeof(int));
	datapaths = generic_family(upcalls, OVS_DATAPATH_FAMILY);
	ports = generic_family(fd, OVS_VPORT_FAMILY);
	flows = generic_family(fd, OVS_FLOW_FAMILY);
	packets = generic_family(fd, OVS_PACKET_FAMILY);
	meters = generic_family(fd, OVS_METER_FAMILY);
	limits = generic_family(fd, OVS_CT_LIMIT_FAMILY);
	TRY(getsockname(upcalls, (void *)&address, &(socklen_t){ sizeof(address) }));
	upcall_port = address.nl_pid;

	start(datapaths, OVS_DP_CMD_NEW, NLM_F_ECHO);
	text_attribute(OVS_DP_ATTR_NAME, "switch");
	U32(OVS_DP_ATTR_UPCALL_PID, 0);
	U32(OVS_DP_ATTR_USER_FEATURES, OVS_DP_F_UNALIGNED | OVS_DP_F_VPORT_PIDS);
	tell("datapath", fd);
	memcpy(&datapath, answer.bytes + NLMSG_HDRLEN + GENL_HDRLEN, sizeof(datapath));
	add_port(LEFT, "tap0", OVS_VPORT_TYPE_NETDEV);
	add_port(RIGHT, "tap1", OVS_VPORT_TYPE_NETDEV);
	add_port(VXLAN, "vxlan", OVS_VPORT_TYPE_NETDEV);
	add_port(GENEVE, "geneve", OVS_VPORT_TYPE_NETDEV);
	add_port(GRE, "gre", OVS_VPORT_TYPE_NETDEV);
	meter(OVS_METER_CMD_SET, 1);
	limit(OVS_CT_LIMIT_CMD_SET, 3);
	second_pass(OVS_FLOW_CMD_NEW, LEFT);
	second_pass(OVS_FLOW_CMD_NEW, RIGHT);
	sh("{ frames send -b\n%s\n} >/dev/null", tunnelled);
	learn(false);
}

void use(void)
{
	sh("frames send -b\n%s\n"
	   "frames send -b -f <<<$'new4 ip udp,dport=1 data\\nnew6 ip6 tcp,dport=1,flags=2';"
	   "ip link add short type dummy",
	   tunnelled);
	learn(true);

	second_pass(OVS_FLOW_CMD_SET, LEFT);
	second_pass(OVS_FLOW_CMD_GET, LEFT);
	second_pass(OVS_FLOW_CMD_DEL, RIGHT);
	second_pass(OVS_FLOW_CMD_NEW, RIGHT);
	start(flows, OVS_FLOW_CMD_GET, NLM_F_DUMP);
	tell("dump flows", fd);
	for (int command = OVS_METER_CMD_FEATURES; command <= OVS_METER_CMD_GET; command++)
		meter(command, 2);
	meter(OVS_METER_CMD_GET, 1);
	for (int command = OVS_CT_LIMIT_CMD_SET; command <= OVS_CT_LIMIT_CMD_GET; command++)
		limit(command, 4);
	limit(OVS_CT_LIMIT_CMD_GET, 0);

	// One port is deleted, and another loses its device.
	add_port(SHORT, "inner", OVS_VPORT_TYPE_INTERNAL);
	add_port(SHORT + 1, "short", OVS_VPORT_TYPE_NETDEV);
	add_port(SHORT + 2, "tap0", OVS_VPORT_TYPE_NETDEV);
	sh("ip -batch - <<<$'link set inner up mtu 1400\\nlink del short'");
	for (int command = OVS_VPORT_CMD_SET; command >= OVS_VPORT_CMD_DEL; command--) {
		start(ports, command, 0);
		text_attribute(OVS_VPORT_ATTR_NAME, "inner");
		U32(OVS_VPORT_ATTR_UPCALL_PID, 0);
		tell("port", fd);
	}
	// The kernel removes the other port in the background.
	for (int tries = 0; tries < 1000; tries++, usleep(10000)) {
		start(ports, OVS_VPORT_CMD_GET, NLM_F_DUMP);
		if (talk(fd) == SHORT)
			break;
	}
	tell("dump ports", fd);
	start(datapaths, OVS_DP_CMD_SET, 0);
	U32(OVS_DP_ATTR_USER_FEATURES, OVS_DP_F_UNALIGNED | OVS_DP_F_VPORT_PIDS);
	U32(OVS_DP_ATTR_MASKS_CACHE_SIZE, 512);
	tell("change the datapath", fd);
	start(datapaths, OVS_DP_CMD_GET, 0);
	tell("get it", fd);
	start(datapaths, OVS_DP_CMD_GET, NLM_F_DUMP);
	tell("dump datapaths", fd);
}

void destroy(void)
{
	start(flows, OVS_FLOW_CMD_DEL, 0);
	tell("flush flows", fd);
	start(flows, OVS_FLOW_CMD_GET, NLM_F_DUMP);
	tell("dump flows", fd);
	start(datapaths, OVS_DP_CMD_DEL, 0);
	tell("delete the datapath", fd);
	sh("printf 'link del %%s\\n' vxlan geneve gre | ip -batch -; frames down");
}
