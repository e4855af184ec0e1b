// Multipath TCP subflows that the kernel's path manager and one in user space add and remove.
// options: MPTCP MPTCP_IPV6 VETH
#include "netlink.h"

// From linux/mptcp.h, which cannot be included beside the C library's headers.
enum { ADD = 1, DELETE, GET_ONE, FLUSH, SET_LIMITS, GET_LIMITS, SET_FLAGS, ANNOUNCE, REMOVE,
       CREATE_SUBFLOW, DESTROY_SUBFLOW };
enum { LOCAL = 1, ADDRESS_LIMIT, SUBFLOW_LIMIT, TOKEN, LOCAL_ID, REMOTE };
enum { FAMILY = 1, ADDRESS_ID, ADDRESS4, ADDRESS6, PORT, FLAGS, DEVICE };
enum { SIGNAL = 1, SUBFLOW = 2, BACKUP = 4, FULLMESH = 8 };
struct info {
	uint8_t subflows, announced, accepted, limits[3];
	uint32_t flags, token;
};

static struct pair managed;
static int listener, here, there, family;

static struct info info_of(int fd)
{
	struct info info = {};

	GET_INTO(fd, SOL_MPTCP, 1, info);
	return info;
}

static void endpoint(int type, const char *address, int id, int port, int flags)
{
	struct nlattr *nest = nest_start(type);

	if (address) {
		struct in6_addr six = ipv6(address);

		ATTRIBUTE(FAMILY, uint16_t, family_of(address));
		if (family_of(address) == AF_INET)
			ATTRIBUTE(ADDRESS4, uint32_t, inet_addr(address));
		else
			attribute(ADDRESS6, &six, sizeof(six));
	}
	ATTRIBUTE(ADDRESS_ID, uint8_t, id);
	ATTRIBUTE(FLAGS, uint32_t, flags);
	if (port)
		ATTRIBUTE(PORT, uint16_t, port);
	nest_end(nest);
}

static void command(const char *label, int fd, int what, const char *address, int id, int port,
		    int flags)
{
	generic_start(family, what, 0);
	endpoint(LOCAL, address, id, port, flags);
	tell(label, fd);
}

// Traffic carries the path manager's options, and lets it run on both ends.
static bool has_subflows(struct pair pair, int count)
{
	TRY(send(pair.client, "?", 1, 0));
	TRY(recv(pair.server, inbox(), 1, 0));
	TRY(send(pair.server, "!", 1, 0));
	TRY(recv(pair.client, inbox(), 1, 0));
	return info_of(pair.client).subflows == count && info_of(pair.server).subflows == count;
}

static void kernel_manager(void)
{
	struct pair pair = stream_pair(IPPROTO_MPTCP, listener, "10.0.0.2", 80);

	both_ways("new connection", pair, 100);
	command("add a subflow", here, ADD, "10.0.0.3", 3, 0, SUBFLOW);
	command("add it twice", here, ADD, "10.0.0.3", 3, 0, SUBFLOW);
	AWAIT(has_subflows(pair, 1));
	command("make it a backup", here, SET_FLAGS, "10.0.0.3", 3, 0, BACKUP);
	both_ways("two subflows", managed, 60000);
	command("make it active", here, SET_FLAGS, NULL, 3, 0, 0);
	command("get it", here, GET_ONE, NULL, 3, 0, 0);
	command("announce a port", there, ADD, "10.0.0.4", 4, 8080, SIGNAL);
	AWAIT(has_subflows(pair, 2));
	both_ways("three subflows", pair, 60000);
	generic_start(family, GET_ONE, NLM_F_DUMP);
	tell("list", there);
	command("withdraw the port", there, DELETE, NULL, 4, 0, 0);
	AWAIT(has_subflows(pair, 1));
	command("join the mesh", here, SET_FLAGS, "10.0.0.3", 3, 0, FULLMESH);
	both_ways("mesh", pair, 3000);
	command("delete the subflow", here, DELETE, NULL, 3, 0, 0);
	command("delete it twice", here, DELETE, NULL, 3, 0, 0);
	both_ways("after the deletion", pair, 3000);
	command("announce IPv6", there, ADD, "fd00::2", 6, 0, SIGNAL);
	command("add another", here, ADD, "10.0.0.5", 5, 0, SUBFLOW | BACKUP);
	both_ways("before the flush", pair, 3000);
	command("delete the first address", here, DELETE, "10.0.0.9", 0, 0, 0);
	for (int i = 0; i < 2; i++) {
		generic_start(family, FLUSH, 0);
		tell("flush", i ? here : there);
	}
	both_ways("after the flush", managed, 3000);
	close_pair(pair);
}

static void user_manager(void)
{
	int events = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);

	TRY(bind(events, (void *)&(struct sockaddr_nl){ AF_NETLINK }, sizeof(struct sockaddr_nl)));
	SET(events, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, generic_group(here, "mptcp_pm", 2));
	put("/proc/sys/net/mptcp/pm_type", "1");
	struct pair pair = stream_pair(IPPROTO_MPTCP, listener, "10.0.0.2", 80);

	put("/proc/sys/net/mptcp/pm_type", "0");
	both_ways("managed from user space", pair, 100);
	uint32_t token = info_of(pair.client).token;
	int port = 0;

	generic_start(family, CREATE_SUBFLOW, 0);
	endpoint(LOCAL, "10.0.0.3", 7, 0, 0);
	endpoint(REMOTE, "10.0.0.2", 0, 80, 0);
	ATTRIBUTE(TOKEN, uint32_t, token);
	tell("create a subflow", here);
	// The event for an established subflow, number 10, gives its port in attribute 9.
	while (!port && TRY(recv(events, &answer, sizeof(answer), 0)) > 0)
		if (answer.bytes[NLMSG_HDRLEN] == 10 && *(uint32_t *)generic_answer(1) == token)
			port = ntohs(*(uint16_t *)generic_answer(9));
	both_ways("two subflows", pair, 30000);
	for (int i = 0; i < 2; i++) {
		generic_start(family, i ? DESTROY_SUBFLOW : SET_FLAGS, 0);
		endpoint(LOCAL, "10.0.0.3", 7, port, BACKUP);
		endpoint(REMOTE, "10.0.0.2", 0, 80, 0);
		ATTRIBUTE(TOKEN, uint32_t, token);
		tell(i ? "destroy it" : "make it a backup", here);
		both_ways("then", pair, 3000);
	}
	generic_start(family, ANNOUNCE, 0);
	endpoint(LOCAL, "10.0.0.5", 9, 0, SIGNAL);
	ATTRIBUTE(TOKEN, uint32_t, token);
	tell("announce", here);
	both_ways("announced", pair, 100);
	for (int i = 0; i < 2; i++) {
		generic_start(family, REMOVE, 0);
		ATTRIBUTE(TOKEN, uint32_t, token);
		ATTRIBUTE(LOCAL_ID, uint8_t, 9);
		tell("withdraw", here);
	}
	both_ways("withdrawn", pair, 100);
	close_pair(pair);
	close(events);
}

void make(void)
{
	sh("peer_up");
	ip_batch(NULL, "address add 10.0.0.3/24 dev veth0\n"
		       "address add 10.0.0.5/24 dev veth0\n"
		       "mptcp limits set subflows 8 add_addr_accepted 8");
	ip_batch("peer", "address add 10.0.0.4/24 dev veth1\n"
			 "mptcp limits set subflows 8");
	here = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	there = socket_in("peer", AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	family = generic_family(here, "mptcp_pm");
	listener = listening("peer", IPPROTO_MPTCP, "0.0.0.0", 80);
	managed = stream_pair(IPPROTO_MPTCP, listener, "10.0.0.2", 80);
	both_ways("long-lived", managed, 100);
}

void use(void)
{
	generic_start(family, GET_LIMITS, 0);
	tell("limits", here);
	kernel_manager();
	user_manager();
}

void destroy(void)
{
	close_pair(managed);
	close(listener);
	close(here);
	close(there);
	sh("ip mptcp endpoint show; peer_down");
}
