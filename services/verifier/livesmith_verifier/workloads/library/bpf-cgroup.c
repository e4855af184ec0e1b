// BPF programs on a cgroup's sockets, options, sysctls and devices, and on socket lookup.
// options: CGROUP_BPF IPV6
#include "ebpf.h"
#include "endpoints.h"

#include <netinet/tcp.h>

enum { ASKED_PORT = 4000, REAL_PORT = 5001, REFUSED_PORT = 4001, OUR_LEVEL = 0x7777 };
static int group, links[32], link_count, storage, allowing, chosen, group_of_ports[2], steered;
static int by_group[2], reuse_array;

static char *group_path(const char *rest)
{
	return text("/sys/fs/cgroup/%s%s", ID, rest);
}

static void install(int target, int type, int hook)
{
	int loaded = LOAD(UNSPEC + type, a.expected_attach_type = hook);

	links[link_count++] = TRY(link_to(target, loaded, hook));
	close(loaded);
}

static void make_address_programs(void)
{
	int forward[] = {BPF_CGROUP_INET4_CONNECT, BPF_CGROUP_INET6_CONNECT, BPF_CGROUP_UDP4_SENDMSG,
			 BPF_CGROUP_UDP6_SENDMSG, BPF_CGROUP_INET4_BIND, BPF_CGROUP_INET6_BIND};
	int back[] = {BPF_CGROUP_INET4_GETPEERNAME, BPF_CGROUP_INET6_GETPEERNAME,
		      BPF_CGROUP_UDP4_RECVMSG, BPF_CGROUP_INET6_GETSOCKNAME};

	EACH(hook, forward) {
		begin();
		get_field(R7, bpf_sock_addr, user_port);
		jump_if(R7, NE, htons(REFUSED_PORT), 1);
		leave(0);
		label(1);
		jump_if(R7, NE, htons(ASKED_PORT), OUT);
		set_field(bpf_sock_addr, user_port, htons(REAL_PORT));
		if (*hook == BPF_CGROUP_INET4_CONNECT) {
			on_stack(-16, endpoint("127.0.0.9", 0), 16);
			call(bind, CONTEXT, STACK(-16), 16);
			on_stack(-16, "reno\0\0\0", 8);
			call(setsockopt, CONTEXT, SOL_TCP, TCP_CONGESTION, STACK(-16), 8);
			call(get_netns_cookie, CONTEXT);
			call(get_socket_cookie, CONTEXT);
		}
		finish(1);
		install(group, BPF_PROG_TYPE_CGROUP_SOCK_ADDR, *hook);
	}
	EACH(hook, back) {
		begin();
		get_field(R7, bpf_sock_addr, user_port);
		jump_if(R7, NE, htons(REAL_PORT), OUT);
		set_field(bpf_sock_addr, user_port, htons(ASKED_PORT));
		finish(1);
		install(group, BPF_PROG_TYPE_CGROUP_SOCK_ADDR, *hook);
	}
}

static void make_socket_programs(void)
{
	int options[][3] = {{SOL_SOCKET, SO_RCVBUF, 65536}, {SOL_SOCKET, SO_KEEPALIVE, 1},
			    {SOL_SOCKET, SO_PRIORITY, 4}, {SOL_IP, IP_TOS, 16},
			    {SOL_IPV6, IPV6_TCLASS, 32}, {SOL_TCP, TCP_KEEPIDLE, 77},
			    {SOL_TCP, TCP_NODELAY, 1}, {SOL_TCP, TCP_BPF_IW, 20},
			    {SOL_TCP, TCP_BPF_SNDCWND_CLAMP, 50}, {SOL_TCP, TCP_SAVE_SYN, 1}};

	begin();
	set_field(bpf_sock, mark, 9);
	call(sk_storage_get, MAP(storage), CONTEXT, 0, BPF_SK_STORAGE_GET_F_CREATE);
	jump_if(R0, EQ, 0, OUT);
	store(4, R0, 0, 55);
	finish(1);
	install(group, BPF_PROG_TYPE_CGROUP_SOCK, BPF_CGROUP_INET_SOCK_CREATE);
	begin();
	note(0, 1);
	leave(1);
	install(group, BPF_PROG_TYPE_CGROUP_SOCK, BPF_CGROUP_INET_SOCK_RELEASE);
	begin();
	get_field(R7, bpf_sock, src_port);
	jump_if(R7, NE, REAL_PORT, OUT);
	note(1, R7);
	finish(1);
	install(group, BPF_PROG_TYPE_CGROUP_SOCK, BPF_CGROUP_INET4_POST_BIND);

	// The client sets its options, and writes a TCP option of its own, which the server reads.
	begin();
	get_field(R7, bpf_sock_ops, op);
	jump_if(R7, NE, BPF_SOCK_OPS_TCP_CONNECT_CB, 1);
	call(sock_ops_cb_flags_set, CONTEXT, BPF_SOCK_OPS_ALL_CB_FLAGS);
	EACH(option, options) {
		store(4, FRAME, -4, (*option)[2]);
		call(setsockopt, CONTEXT, (*option)[0], (*option)[1], STACK(-4), 4);
		call(getsockopt, CONTEXT, (*option)[0], (*option)[1], STACK(-4), 4);
		fetch(4, R1, FRAME, -4);
		note(20 + (option - options), R1);
	}
	label(1);
	on_stack(-8, "\xfe\x06\xeb\x9f\x12\x34\0", 8);
	jump_if(R7, NE, BPF_SOCK_OPS_HDR_OPT_LEN_CB, 2);
	call(reserve_hdr_opt, CONTEXT, 6, 0);
	label(2);
	jump_if(R7, NE, BPF_SOCK_OPS_WRITE_HDR_OPT_CB, 3);
	call(store_hdr_opt, CONTEXT, STACK(-8), 6, 0);
	label(3);
	jump_if(R7, NE, BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB, OUT);
	store(1, FRAME, -7, 4);
	call(load_hdr_opt, CONTEXT, STACK(-8), 8, 0);
	note(2, R0);
	finish(1);
	install(group, BPF_PROG_TYPE_SOCK_OPS, BPF_CGROUP_SOCK_OPS);

	for (int out = 0; out < 2; out++) {
		begin();
		call(get_local_storage, MAP(by_group[out]), 0);
		store(4, R0, 0, 1);
		get_field(R1, __sk_buff, len);
		jump_if(R1, NE, 28 + 333 + out, 1);
		leave(0);
		label(1);
		get_field(R1, __sk_buff, sk);
		jump_if(R1, EQ, 0, OUT);
		call(sk_fullsock, R1);
		jump_if(R0, EQ, 0, OUT);
		move(R7, R0);
		call(sk_ancestor_cgroup_id, R7, 1);
		call(tcp_sock, R7);
		jump_if(R0, EQ, 0, OUT);
		fetch(4, R1, R0, offsetof(struct bpf_tcp_sock, snd_cwnd));
		note(3 + out, 1);
		finish(1);
		install(group, BPF_PROG_TYPE_CGROUP_SKB, BPF_CGROUP_INET_INGRESS + out);
	}
}

static void make_other_programs(void)
{
	// An option that only the programs know.
	for (int set = 0; set < 2; set++) {
		begin();
		get_field(R1, bpf_sockopt, level);
		jump_if(R1, NE, OUR_LEVEL, OUT);
		get_field(R7, bpf_sockopt, optval);
		get_field(R8, bpf_sockopt, optval_end);
		move(R1, R7);
		alu(ADD, R1, 4);
		jump_if(R1, GT, R8, OUT);
		fetch(4, R2, R7, 0);
		note(5, R2);
		store(4, R7, 0, 66);
		set_field(bpf_sockopt, optlen, set ? -1 : 4);
		call(set_retval, 0);
		finish(1);
		install(group, BPF_PROG_TYPE_CGROUP_SOCKOPT, BPF_CGROUP_GETSOCKOPT + set);
	}
	begin();
	clear_stack(64);
	call(sysctl_get_name, CONTEXT, STACK(-64), 64, 0);
	note(6, R0);
	call(sysctl_get_current_value, CONTEXT, STACK(-64), 64);
	call(sysctl_get_new_value, CONTEXT, STACK(-64), 64);
	on_stack(-8, "100\n", 4);
	call(sysctl_set_new_value, CONTEXT, STACK(-8), 4);
	leave(1);
	install(group, BPF_PROG_TYPE_CGROUP_SYSCTL, BPF_CGROUP_SYSCTL);
	begin();
	get_field(R1, bpf_cgroup_dev_ctx, minor);
	jump_if(R1, NE, 5, OUT);
	leave(0);
	finish(1);
	install(group, BPF_PROG_TYPE_CGROUP_DEVICE, BPF_CGROUP_DEVICE);

	// Every datagram to port 4500 goes to one socket, and the second of a group gets all of its.
	steered = server_at(SOCK_DGRAM, "::", 5500);
	chosen = NEW_MAP(SOCKMAP, 4, 8, 1);
	TRY(map_set(chosen, INT(0), &(long){steered}, BPF_ANY));
	begin();
	get_field(R1, bpf_sk_lookup, local_port);
	jump_if(R1, NE, 4500, OUT);
	store(4, FRAME, -4, 0);
	call(map_lookup_elem, MAP(chosen), STACK(-4));
	jump_if(R0, EQ, 0, OUT);
	move(R7, R0);
	call(sk_assign, CONTEXT, R7, 0);
	call(sk_release, R7);
	finish(SK_PASS);
	int net = TRY(open("/proc/self/ns/net", O_RDONLY));
	install(net, BPF_PROG_TYPE_SK_LOOKUP, BPF_SK_LOOKUP);
	close(net);
	reuse_array = NEW_MAP(REUSEPORT_SOCKARRAY, 4, 8, 2);
	for (int i = 0; i < 2; i++) {
		group_of_ports[i] = server_at(SOCK_DGRAM, "127.0.0.1", 5600);
		TRY(map_set(reuse_array, &i, &(long){group_of_ports[i]}, BPF_ANY));
	}
	begin();
	call(skb_load_bytes, CONTEXT, 0, STACK(-8), 4);
	store(4, FRAME, -4, 1);
	call(sk_select_reuseport, CONTEXT, MAP(reuse_array), STACK(-4), 0);
	leave(SK_PASS);
	int selector = LOAD(SK_REUSEPORT);
	TRY(set_option(group_of_ports[0], SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, selector));
	close(selector);
}

void make(void)
{
	make_notes();
	TRY(mkdir(group_path(""), 0755));
	group = TRY(open(group_path(""), O_RDONLY));
	storage = NEW_MAP(SK_STORAGE, 4, 4, 0, TYPED(T_INT),
			  a.map_flags = BPF_F_NO_PREALLOC | BPF_F_CLONE);
	by_group[0] = NEW_MAP(CGROUP_STORAGE, 8, 8, 0);
	by_group[1] = NEW_MAP(PERCPU_CGROUP_STORAGE, sizeof(struct bpf_cgroup_storage_key), 8, 0);
	make_address_programs();
	make_socket_programs();
	make_other_programs();
	begin();
	note(8, 1);
	leave(1);
	allowing = LOAD(CGROUP_SKB);
}

static void member(void)
{
	const char *addresses[] = {"127.0.0.1", "::1"};
	struct sockaddr_in6 name;
	socklen_t size;
	char buffer[400] = "";
	int value = 0;

	put(group_path("/child/cgroup.procs"), "0");
	EACH(address, addresses) {
		int server = server_at(SOCK_STREAM, *address, ASKED_PORT);
		int client = client_of(SOCK_STREAM, *address, ASKED_PORT), served = accept_from(server);
		pass_data(*address, client, served, 5000, 5000);
		TRY(getpeername(client, (void *)&name, (size = sizeof name, &size)));
		SHOW(ntohs(name.sin6_port));
		TRY(getsockname(server, (void *)&name, &size));
		SHOW(ntohs(name.sin6_port));
		SHOW(map_get(storage, &served, &value) ?: value);
		SHOW(map_set(storage, &served, INT(56), BPF_EXIST));
		SHOW(map_delete(storage, &served));
		SHOW(setsockopt(client, OUR_LEVEL, 1, INT(44), 4));
		SHOW(getsockopt(client, OUR_LEVEL, 1, &value, (size = 4, &size)) ?: value);
		SHOW(getsockopt(client, SOL_SOCKET, SO_MARK, &value, &size) ?: value);

		int receiver = server_at(SOCK_DGRAM, *address, REAL_PORT);
		int sender = TRY(socket(name.sin6_family, SOCK_DGRAM, 0));
		SHOW(sendto(sender, buffer, 1, 0, endpoint(*address, REFUSED_PORT), ENDPOINT_SIZE));
		for (int length = 333; length < 336; length++)
			SHOW(sendto(sender, buffer, length, 0, endpoint(*address, ASKED_PORT), ENDPOINT_SIZE));
		if (readable(receiver))
			SHOW(recvfrom(receiver, buffer, 400, 0, (void *)&name, (size = sizeof name, &size)));
		close(sender);
		pass_data("steered", client_of(SOCK_DGRAM, *address, 4500), steered, 80, 80);
		show_notes(*address);
	}
	pass_data("selected", client_of(SOCK_DGRAM, "127.0.0.1", 5600), group_of_ports[1], 80, 80);
	put("/proc/sys/net/ipv4/ip_default_ttl", "100");
	printf("%s", contents("/proc/sys/net/ipv4/ip_default_ttl"));
	SHOW(open("/dev/zero", O_RDONLY));
	SHOW(open("/dev/null", O_RDONLY) > 0);
	SHOW(noted(6));
}

static int programs_on(int target, int flags)
{
	int ids[8];
	ATTRIBUTES(a);

	a.query.target_fd = target, a.query.attach_type = BPF_CGROUP_INET_EGRESS;
	a.query.query_flags = flags, a.query.prog_ids = ADDRESS(ids), a.query.prog_cnt = 8;
	return bpf(BPF_PROG_QUERY, &a) ?: (int)a.query.prog_cnt;
}

void use(void)
{
	struct bpf_link_info info = {0};
	long key[2], values[64];

	TRY(mkdir(group_path("/child"), 0755));
	int child = TRY(open(group_path("/child"), O_RDONLY));
	TRY(attach_to(child, allowing, BPF_CGROUP_INET_EGRESS, BPF_F_ALLOW_MULTI));
	SHOW(attach_to(child, allowing, BPF_CGROUP_INET_EGRESS, BPF_F_ALLOW_OVERRIDE));
	int link = TRY(link_to(child, allowing, BPF_CGROUP_INET_INGRESS));
	SHOW(BPF(LINK_UPDATE, a.link_update.link_fd = link, a.link_update.new_prog_fd = allowing));
	SHOW(programs_on(child, 0));
	SHOW(programs_on(child, BPF_F_QUERY_EFFECTIVE));
	in_child(member);
	EACH(map, by_group) {
		SHOW(map_next(*map, NULL, key));
		SHOW(map_get(*map, key, values));
		SHOW(map_set(*map, key, values, BPF_EXIST));
	}
	SHOW(object_info(link, &info, sizeof info) ?: info.cgroup.attach_type);
	SHOW(detach_from(child, allowing, BPF_CGROUP_INET_EGRESS));
	SHOW(programs_on(child, BPF_F_QUERY_EFFECTIVE));
	close(link);
	close(child);
	TRY(rmdir(group_path("/child")));
	// The member's last sockets were released after it had printed.
	TRY(map_set(notes, INT(0), (long[NOTE_COUNT]){0}, BPF_ANY));
}

void destroy(void)
{
	int others[] = {group, storage, allowing, chosen, steered, group_of_ports[0],
			group_of_ports[1], by_group[0], by_group[1], reuse_array};

	while (link_count)
		TRY(close(links[--link_count]));
	SHOW(programs_on(group, 0));
	EACH(object, others)
		TRY(close(*object));
	SHOW(rmdir(group_path("")));
}
