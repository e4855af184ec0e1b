// XDP, tc and route programs that redirect and encapsulate traffic between veth devices.
// options: BPF_SYSCALL NET_CLS_BPF NET_SCH_INGRESS VETH IPV6 LWTUNNEL_BPF NET_IPIP
#include "ebpf.h"
#include "endpoints.h"

#include <linux/if_link.h>
#include <linux/pkt_cls.h>
#include <net/if.h>

// Frames from the peer arrive on veth0. The programs pass them on through `out`, whose other end
// `in` hands them to the stack. The UDP port chooses the way.
enum { FIRST_PORT = 6000, WAYS = 12 };
static int servers[WAYS], clients[WAYS], objects[16], object_count;
static int veth0, out, devices, hashed_devices, cpus, steering, passing, xdp_link;

static int keep(int object)
{
	return objects[object_count++] = object;
}

// Leaves the way in R9, or goes to OUT if this is not one of our datagrams.
static void find_way(int load_bytes)
{
	begin();
	clear_stack(64);
	call_with(load_bytes, (long[]){CONTEXT, 12, STACK(-64), 28}, 4);
	fetch(2, R1, FRAME, -64);
	jump_if(R1, NE, htons(0x800), OUT);
	fetch(2, R9, FRAME, -40);
	emit(BPF_ALU | BPF_END | BPF_TO_BE, R9, 0, 0, 16);
	alu(SUB, R9, FIRST_PORT);
}

#define WAY(number, ...) \
	do { \
		jump_if(R9, NE, number, number + 1); \
		note(number, 1); \
		call(__VA_ARGS__); \
		leave(R0); \
		label(number + 1); \
	} while (0)

static void make_xdp(void)
{
	begin();
	get_field(R1, xdp_md, egress_ifindex);
	note(20, 1);
	leave(XDP_PASS);
	struct bpf_devmap_val device = {out, {keep(LOAD(XDP, FOR(XDP_DEVMAP)))}};
	begin();
	note(21, 1);
	leave(XDP_PASS);
	struct bpf_cpumap_val cpu = {64, {keep(LOAD(XDP, FOR(XDP_CPUMAP)))}};
	devices = keep(NEW_MAP(DEVMAP, 4, sizeof device, 4));
	hashed_devices = keep(NEW_MAP(DEVMAP_HASH, 4, sizeof device, 4));
	cpus = keep(NEW_MAP(CPUMAP, 4, sizeof cpu, 1));
	TRY(map_set(devices, INT(1), &device, BPF_ANY));
	TRY(map_set(devices, INT(2), &(struct bpf_devmap_val){veth0}, BPF_ANY));
	TRY(map_set(hashed_devices, INT(77), &device, BPF_ANY));
	TRY(map_set(hashed_devices, INT(78), &(struct bpf_devmap_val){veth0}, BPF_ANY));
	TRY(map_set(cpus, INT(0), &cpu, BPF_ANY));

	int to_all_others = BPF_F_BROADCAST | BPF_F_EXCLUDE_INGRESS;
	find_way(BPF_FUNC_xdp_load_bytes);
	WAY(0, redirect, out, 0);
	WAY(1, redirect_map, MAP(devices), 1, 0);
	WAY(2, redirect_map, MAP(hashed_devices), 77, 0);
	WAY(3, redirect_map, MAP(devices), 0, to_all_others);
	WAY(4, redirect_map, MAP(hashed_devices), 0, to_all_others);
	WAY(5, redirect_map, MAP(cpus), 0, 0);
	WAY(6, redirect_map, MAP(devices), 3, XDP_PASS);
	finish(XDP_PASS);
	steering = keep(LOAD(XDP));
	begin();
	leave(XDP_PASS);
	passing = keep(LOAD(XDP));
	keep(TRY(link_to(if_nametoindex("in"), passing, BPF_XDP)));
	xdp_link = TRY(link_to(veth0, steering, BPF_XDP));
}

static void make_tc_and_routes(void)
{
	find_way(BPF_FUNC_skb_load_bytes);
	WAY(7, redirect, out, 0);
	WAY(8, redirect, if_nametoindex("in"), BPF_F_INGRESS);
	jump_if(R9, NE, 9, 10);
	call(clone_redirect, CONTEXT, out, 0);
	leave(TC_ACT_SHOT);
	label(10);
	jump_if(R9, NE, 10, OUT);
	on_stack(-16, &(struct bpf_sock_tuple){.ipv4 = {0, htonl(0x0a000001), 0,
							htons(FIRST_PORT + 10)}}, 12);
	call(sk_lookup_udp, CONTEXT, STACK(-16), 12, -1, 0);
	jump_if(R0, EQ, 0, OUT);
	move(R7, R0);
	call(sk_assign, CONTEXT, R7, 0);
	note(10, 1);
	call(sk_release, R7);
	finish(TC_ACT_OK);
	TRY(pin(keep(LOAD(SCHED_CLS)), "pins/ingress"));

	// What is sent to `out` with a mark goes to the peer, by its neighbour entry.
	begin();
	get_field(R1, __sk_buff, mark);
	jump_if(R1, NE, 5, OUT);
	set_field(__sk_buff, mark, 0);
	call(redirect_neigh, veth0, 0, 0, 0);
	leave(R0);
	finish(TC_ACT_OK);
	TRY(pin(keep(LOAD(SCHED_CLS)), "pins/egress"));

	// An outer header for a datagram of 100 bytes, which the peer's tunnel takes off.
	uint8_t outer[20] = {0x45, 0, 0, 148, 0, 0, 0, 0, 64, 4, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2};
	begin();
	on_stack(-24, outer, sizeof outer);
	call(lwt_push_encap, CONTEXT, BPF_LWT_ENCAP_IP, STACK(-24), sizeof outer);
	note(22, R0);
	leave(BPF_LWT_REROUTE);
	TRY(pin(keep(LOAD(LWT_XMIT)), "pins/xmit"));
	begin();
	get_field(R1, __sk_buff, len);
	note(23, R1);
	leave(BPF_OK);
	TRY(pin(keep(LOAD(LWT_OUT)), "pins/out"));
	sh("tc -batch - <<END\n"
	   "qdisc add dev veth0 clsact\n"
	   "qdisc add dev out clsact\n"
	   "filter add dev veth0 ingress bpf da pinned /work/pins/ingress\n"
	   "filter add dev out egress bpf da pinned /work/pins/egress\n"
	   "END\n"
	   "ip -batch - <<END\n"
	   "route add 10.1.0.2 encap bpf xmit pinned /work/pins/xmit headroom 20 dev veth0\n"
	   "route add fd01::2 encap bpf out pinned /work/pins/out via fd00::2\n"
	   "route add fd00::/64 dev out metric 2000\n"
	   "END\n"
	   "ip route show 10.1.0.2");
}

void make(void)
{
	make_notes();
	TRY(mkdir("pins", 0700));
	TRY(mount("bpf", "pins", "bpf", 0, NULL));
	sh("peer_up; modprobe ipip; ip -batch - <<END\n"
	   "link add out up type veth peer name in address 02:00:00:00:00:01\n"
	   "link set in up arp off\n"
	   "link set out arp off\n"
	   "END\n"
	   "ip -n peer -batch - <<END\n"
	   "link set tunl0 up\n"
	   "address add 10.1.0.2/32 dev tunl0\n"
	   "address add fd01::2/128 dev lo\n"
	   "END\n");
	veth0 = if_nametoindex("veth0"), out = if_nametoindex("out");
	make_xdp();
	make_tc_and_routes();
	for (int way = 0; way < WAYS; way++)
		servers[way] = server_at(SOCK_DGRAM, "10.0.0.1", FIRST_PORT + way);
	enter_net("peer");
	for (int way = 0; way < WAYS; way++) {
		clients[way] = client_of(SOCK_DGRAM, "10.0.0.1", FIRST_PORT + way);
		// An XDP frame does not carry the promise that its checksum will be filled in.
		TRY(set_option(clients[way], SOL_SOCKET, SO_NO_CHECK, 1));
	}
	enter_net(NULL);
}

static void send_every_way(const char *title, int last)
{
	for (int way = 0; way <= last; way++)
		pass_data(text("%s, way %d", title, way), clients[way], servers[way], 300 + way, 300 + way);
	show_notes(title);
}

static void send_by_routes(void)
{
	enter_net("peer");
	int far = server_at(SOCK_DGRAM, "::", 7000);
	enter_net(NULL);
	pass_data("encapsulated", client_of(SOCK_DGRAM, "10.1.0.2", 7000), far, 100, 100);
	pass_data("seen on output", client_of(SOCK_DGRAM, "fd01::2", 7000), far, 100, 100);
	for (int six = 0; six < 2; six++) {
		int marked = TRY(socket(six ? AF_INET6 : AF_INET, SOCK_DGRAM, 0));
		TRY(bind(marked, endpoint(six ? "fd00::1" : "10.0.0.1", 0), ENDPOINT_SIZE));
		TRY(set_option(marked, SOL_SOCKET, SO_MARK, 5));
		TRY(set_option(marked, SOL_SOCKET, SO_BINDTOIFINDEX, out));
		TRY(connect(marked, endpoint(six ? "fd00::2" : "10.0.0.2", 7000), ENDPOINT_SIZE));
		pass_data("by neighbour", marked, far, 100, 100);
	}
	show_notes("routes");
}

void use(void)
{
	struct bpf_link_info info = {0};
	struct bpf_devmap_val device = {out};
	int key;

	send_every_way("native", WAYS - 1);
	in_child(send_by_routes);

	// The same program at the generic hook.
	SHOW(link_to(veth0, passing, BPF_XDP));
	TRY(BPF(LINK_UPDATE, a.link_update.link_fd = xdp_link, a.link_update.new_prog_fd = passing));
	TRY(object_info(xdp_link, &info, sizeof info));
	SHOW(info.xdp.ifindex == veth0);
	TRY(BPF(LINK_DETACH, a.link_detach.link_fd = xdp_link));
	close(xdp_link);
	int generic = TRY(BPF(LINK_CREATE, a.link_create.prog_fd = steering,
			      a.link_create.target_ifindex = veth0, a.link_create.attach_type = BPF_XDP,
			      a.link_create.flags = XDP_FLAGS_SKB_MODE));
	send_every_way("generic", 6);
	close(generic);
	xdp_link = TRY(link_to(veth0, steering, BPF_XDP));

	int maps[] = {devices, hashed_devices};
	EACH(map, maps) {
		SHOW(map_set(*map, INT(0), &device, BPF_ANY));
		SHOW(map_set(*map, INT(0), &device, BPF_NOEXIST));
		SHOW(map_get(*map, INT(0), &device));
		SHOW(map_next(*map, NULL, &key));
		SHOW(map_delete(*map, INT(0)));
	}
}

void destroy(void)
{
	struct bpf_devmap_val device;

	for (int way = 0; way < WAYS; way++)
		close(servers[way]), close(clients[way]);
	// A device that goes is taken out of the maps.
	sh("ip link del out; peer_down");
	SHOW(map_get(devices, INT(1), &device));
	SHOW(map_get(hashed_devices, INT(77), &device));
	SHOW(map_delete(cpus, INT(0)));
	close(xdp_link);
	while (object_count)
		TRY(close(objects[--object_count]));
	SHOW(umount("pins"));
}
