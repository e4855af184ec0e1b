// The packet helpers of tc, XDP, tunnel and flow dissector programs, in test runs on sample frames.
// options: BPF_SYSCALL NET_CLS_BPF VETH IPV6
#include "ebpf.h"
#include "endpoints.h"

#include <linux/if_ether.h>
#include <net/if.h>

enum { UDP4, TCP4, UDP6, TCP6, LARGE, FRAME_KINDS };
static struct {
	uint8_t bytes[9000];
	int length;
} frames[FRAME_KINDS];
static struct {
	const char *name;
	int loaded, type;
} programs[96];
static int program_count, servers[4], device;

static void make_frame(int kind, int length)
{
	uint8_t *bytes = frames[kind].bytes, *ip = bytes + 14;
	int six = kind == UDP6 || kind == TCP6, protocol = kind == TCP4 || kind == TCP6 ? 6 : 17;
	int payload = length - 14 - (six ? 40 : 20);

	fill(bytes, frames[kind].length = length, kind);
	memcpy(bytes, six ? "\2\0\0\0\0\1\2\0\0\0\0\2\x86\xdd" : "\2\0\0\0\0\1\2\0\0\0\0\2\x08\0", 14);
	if (six) {
		memcpy(ip, (uint8_t[]){0x60, 0x10, 0, 0, payload >> 8, payload, protocol, 64}, 8);
		inet_pton(AF_INET6, "fd00::2", ip + 8);
		inet_pton(AF_INET6, "fd00::1", ip + 24);
	} else {
		memcpy(ip, (uint8_t[]){0x45, 1, (payload + 20) >> 8, payload + 20, 0, 1, 0, 0, 64,
				       protocol, 0, 0, 10, 0, 0, 2, 10, 0, 0, 1}, 20);
	}
	uint8_t *ports = ip + (six ? 40 : 20);
	memcpy(ports, (uint8_t[]){0x10, 0, 0x13, 0x89, payload >> 8, payload, 0, 0}, 8);
	if (protocol == 6)
		ports[12] = 0x50, ports[13] = 2;
}

static void add(const char *name, int type, int flags)
{
	leave(R0);
	programs[program_count++] = (typeof(*programs)){
		name, LOAD(UNSPEC + type, a.prog_flags = flags), type};
	begin();
	clear_stack(64);
}

// A program that ends by calling one helper, and returns its result.
#define ONE(type, flags, ...) \
	do { \
		call(__VA_ARGS__); \
		add(#__VA_ARGS__, BPF_PROG_TYPE_##type, flags); \
	} while (0)
#define TC(...) ONE(SCHED_CLS, 0, ##__VA_ARGS__)
#define XDP(...) ONE(XDP, BPF_F_XDP_HAS_FRAGS, ##__VA_ARGS__)

static void adjust_room(int bytes, int mode, uint64_t flags)
{
	emit_wide(R7, 0, flags);
	call(skb_adjust_room, CONTEXT, bytes, mode, R7);
	jump_if(R0, NE, 0, 1);
	if (bytes > 0)
		call(skb_adjust_room, CONTEXT, -bytes, mode, 0);
	label(1);
	add("skb_adjust_room", BPF_PROG_TYPE_SCHED_CLS, 0);
}

static void make_editors(void)
{
	TC(skb_store_bytes, CONTEXT, 50, STACK(-16), 16, BPF_F_RECOMPUTE_CSUM | BPF_F_INVALIDATE_HASH);
	TC(skb_store_bytes, CONTEXT, 150, STACK(-16), 16, 0);
	TC(l3_csum_replace, CONTEXT, 24, 0x1234, 0x4321, 2);
	TC(l3_csum_replace, CONTEXT, 24, 0, 0x4321, 0);
	TC(l4_csum_replace, CONTEXT, 40, 0x1234, 0x87654321, 4 | BPF_F_PSEUDO_HDR);
	TC(l4_csum_replace, CONTEXT, 40, 0, 0x55, BPF_F_MARK_MANGLED_0 | BPF_F_MARK_ENFORCE);
	call(skb_load_bytes, CONTEXT, 20, STACK(-16), 16);
	call(skb_load_bytes_relative, CONTEXT, 8, STACK(-32), 16, BPF_HDR_START_NET);
	TC(csum_diff, STACK(-16), 16, STACK(-32), 12, 5);
	call(csum_update, CONTEXT, 5);
	call(csum_level, CONTEXT, BPF_CSUM_LEVEL_INC);
	TC(csum_level, CONTEXT, BPF_CSUM_LEVEL_QUERY);
	call(skb_vlan_push, CONTEXT, htons(ETH_P_8021Q), 5);
	call(skb_vlan_push, CONTEXT, htons(ETH_P_8021AD), 6);
	call(skb_vlan_push, CONTEXT, htons(ETH_P_8021Q), 7);
	TC(skb_vlan_pop, CONTEXT);
	TC(skb_change_proto, CONTEXT, htons(ETH_P_IPV6), 0);
	TC(skb_change_proto, CONTEXT, htons(ETH_P_IP), 0);
	call(skb_change_type, CONTEXT, 2);
	TC(skb_change_tail, CONTEXT, 120, 0);
	call(skb_pull_data, CONTEXT, 0);
	TC(skb_change_head, CONTEXT, 14, 0);
	adjust_room(8, BPF_ADJ_ROOM_NET, 0);
	adjust_room(-8, BPF_ADJ_ROOM_NET, BPF_F_ADJ_ROOM_FIXED_GSO);
	adjust_room(24, BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_ENCAP_L3_IPV4 | BPF_F_ADJ_ROOM_ENCAP_L4_GRE);
	adjust_room(62, BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_ENCAP_L3_IPV6 | BPF_F_ADJ_ROOM_ENCAP_L4_UDP |
		    BPF_F_ADJ_ROOM_ENCAP_L2_ETH | BPF_F_ADJ_ROOM_ENCAP_L2(14));
	call(get_hash_recalc, CONTEXT);
	call(set_hash_invalid, CONTEXT);
	call(set_hash, CONTEXT, 99);
	TC(get_hash_recalc, CONTEXT);
	call(get_route_realm, CONTEXT);
	call(get_cgroup_classid, CONTEXT);
	call(skb_cgroup_id, CONTEXT);
	call(get_socket_cookie, CONTEXT);
	call(get_socket_uid, CONTEXT);
	call(skb_set_tstamp, CONTEXT, 1000, BPF_SKB_TSTAMP_DELIVERY_MONO);
	TC(skb_ecn_set_ce, CONTEXT);
	for (int six = 0; six < 2; six++) {
		struct bpf_tunnel_key key = {.tunnel_id = 7, .remote_ipv4 = 2, .tunnel_ttl = 9};
		on_stack(-64, &key, sizeof key);
		call(skb_set_tunnel_key, CONTEXT, STACK(-64), sizeof key, six | BPF_F_ZERO_CSUM_TX);
		call(skb_set_tunnel_opt, CONTEXT, STACK(-8), 8);
		call(skb_get_tunnel_opt, CONTEXT, STACK(-16), 16);
		TC(skb_get_tunnel_key, CONTEXT, STACK(-64), sizeof key, six);
	}
	TC(skb_get_xfrm_state, CONTEXT, 0, STACK(-64), sizeof(struct bpf_xfrm_state), 0);
	TC(clone_redirect, CONTEXT, device, 0);
	TC(check_mtu, CONTEXT, device, STACK(-4), 1400, 0);
	TC(check_mtu, CONTEXT, device, STACK(-4), 0, BPF_MTU_CHK_SEGS);

	XDP(xdp_adjust_head, CONTEXT, 14);
	XDP(xdp_adjust_head, CONTEXT, -1000);
	XDP(xdp_adjust_tail, CONTEXT, 40);
	XDP(xdp_adjust_tail, CONTEXT, -60);
	XDP(xdp_adjust_tail, CONTEXT, -5000);
	call(xdp_adjust_meta, CONTEXT, -8);
	call(xdp_adjust_meta, CONTEXT, 8);
	XDP(xdp_get_buff_len, CONTEXT);
	call(xdp_load_bytes, CONTEXT, 10, STACK(-64), 64);
	call(xdp_store_bytes, CONTEXT, 3500, STACK(-64), 64);
	XDP(xdp_load_bytes, CONTEXT, 7600, STACK(-64), 64);
	XDP(check_mtu, CONTEXT, device, STACK(-4), 0, 0);
	ONE(LWT_IN, 0, skb_pull_data, CONTEXT, 60);
	ONE(SOCKET_FILTER, 0, skb_load_bytes, CONTEXT, 100, STACK(-64), 64);
}

static void make_lookups(int type)
{
	const char *destinations[] = {"10.0.0.2", "10.9.0.1", "10.8.0.1", "fd00::2", "fd09::1"};
	int finders[] = {BPF_FUNC_sk_lookup_tcp, BPF_FUNC_skc_lookup_tcp, BPF_FUNC_sk_lookup_udp};

	move(R9, 0);
	EACH(destination, destinations) {
		struct bpf_fib_lookup query = {endpoint(*destination, 0)->sa_family, .ifindex = device};
		inet_pton(query.family, *destination, query.ipv6_dst);
		for (int flags = 0; flags <= BPF_FIB_LOOKUP_DIRECT; flags++) {
			on_stack(-64, &query, sizeof query);
			call(fib_lookup, CONTEXT, STACK(-64), sizeof query, flags);
			alu(MUL, R9, 9);
			alu(ADD, R9, R0);
		}
	}
	move(R0, R9);
	add("fib_lookup", type, 0);

	struct bpf_sock_tuple four = {.ipv4 = {0, htonl(0x0a000001), 1, htons(5001)}};
	struct bpf_sock_tuple six = {.ipv6 = {.daddr = {0xfd, 0, 0, htonl(1)}, .dport = htons(5001)}};
	move(R9, 0);
	for (int i = 0; i < 6; i++) {
		int size = i % 2 ? sizeof six.ipv6 : sizeof four.ipv4;
		on_stack(-64, i % 2 ? &six : &four, size);
		call_with(finders[i / 2], (long[]){CONTEXT, STACK(-64), size, -1, 0}, 5);
		jump_if(R0, EQ, 0, i + 1);
		fetch(4, R1, R0, offsetof(struct bpf_sock, state));
		alu(MUL, R9, 16);
		alu(ADD, R9, R1);
		call(sk_release, R0);
		label(i + 1);
	}
	move(R0, R9);
	add("socket lookups", type, 0);

	on_stack(-64, frames[TCP4].bytes + 14, 40);
	call(tcp_raw_gen_syncookie_ipv4, STACK(-64), STACK(-44), 20);
	alu(RSH, R0, 32);
	add("tcp_raw_gen_syncookie_ipv4", type, 0);
	on_stack(-64, frames[TCP6].bytes + 14, 60);
	call(tcp_raw_gen_syncookie_ipv6, STACK(-64), STACK(-24), 20);
	alu(RSH, R0, 32);
	add("tcp_raw_gen_syncookie_ipv6", type, 0);
}

void make(void)
{
	sh("peer_up; printf '%%s\n' 'route add blackhole 10.8.0.0/16' "
	   "'route add 10.9.0.0/16 via 10.0.0.2' 'route add fd09::/64 via fd00::2' "
	   "'neigh replace 10.0.0.2 lladdr 02:00:00:00:00:02 dev veth0' "
	   "'neigh replace fd00::2 lladdr 02:00:00:00:00:02 dev veth0' | ip -batch -");
	put("/proc/sys/net/ipv4/ip_forward", "1");
	put("/proc/sys/net/ipv6/conf/all/forwarding", "1");
	device = if_nametoindex("veth0");
	for (int i = 0; i < 4; i++)
		servers[i] = server_at(i / 2 ? SOCK_DGRAM : SOCK_STREAM, i % 2 ? "::" : "0.0.0.0", 5001);
	for (int kind = 0; kind < FRAME_KINDS; kind++)
		make_frame(kind, kind == LARGE ? 9000 : 100 + 30 * kind);
	begin();
	clear_stack(64);
	make_editors();
	make_lookups(BPF_PROG_TYPE_SCHED_CLS);
	make_lookups(BPF_PROG_TYPE_XDP);
	get_field(R7, __sk_buff, flow_keys);
	store(2, R7, offsetof(struct bpf_flow_keys, sport), 99);
	move(R0, BPF_OK);
	add("flow dissector", BPF_PROG_TYPE_FLOW_DISSECTOR, 0);
}

void use(void)
{
	static uint8_t result[10000];

	for (int i = 0; i < program_count; i++) {
		char line[256], *end = line;
		int type = programs[i].type, xdp = type == BPF_PROG_TYPE_XDP;
		for (int kind = 0; kind < (xdp ? FRAME_KINDS : LARGE); kind++) {
			struct __sk_buff context = {.mark = 3, .priority = 2, .gso_size = kind ? 0 : 40,
						    .gso_segs = kind ? 0 : 2, .cb = {1}};
			ATTRIBUTES(a);
			a.test.prog_fd = programs[i].loaded;
			a.test.data_in = ADDRESS(frames[kind].bytes);
			a.test.data_size_in = frames[kind].length;
			a.test.data_out = ADDRESS(result), a.test.data_size_out = sizeof result;
			if (type == BPF_PROG_TYPE_SCHED_CLS) {
				a.test.ctx_in = a.test.ctx_out = ADDRESS(&context);
				a.test.ctx_size_in = a.test.ctx_size_out = sizeof context;
			}
			if (bpf(BPF_PROG_TEST_RUN, &a) < 0)
				end += sprintf(end, " %s", outcome(-1));
			else
				end += sprintf(end, " %d/%u/%04x", a.test.retval, a.test.data_size_out,
					       digest(result, a.test.data_size_out) >> 16);
		}
		printf("%.*s:%s\n", (int)strcspn(programs[i].name, ","), programs[i].name, line);
	}
}

void destroy(void)
{
	for (int i = 0; i < program_count; i++)
		TRY(close(programs[i].loaded));
	EACH(server, servers)
		TRY(close(*server));
	sh("peer_down");
}
