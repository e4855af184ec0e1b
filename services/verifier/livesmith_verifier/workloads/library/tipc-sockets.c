// TIPC messages, connections, groups and name subscriptions between two nodes on Ethernet.
// options: TIPC VETH
#include "network.h"

#include <linux/tipc.h>

#define SERVICE 1000
#define NAMES 24

static int servers[NAMES], sender, listener, watcher, members[3];
static struct pair stream;

#define TIPC_AT(kind, ...) (void *)&(struct sockaddr_tipc){ AF_TIPC, kind, TIPC_CLUSTER_SCOPE, \
	__VA_ARGS__ }, sizeof(struct sockaddr_tipc)
#define NAME(type, instance) TIPC_AT(TIPC_SERVICE_ADDR, .addr.name.name = { type, instance })
#define RANGE(type, from, to) TIPC_AT(TIPC_SERVICE_RANGE, .addr.nameseq = { type, from, to })

static void subscribe(int type, int from, int to, unsigned timeout, int filter)
{
	struct tipc_subscr wanted = { { type, from, to }, timeout, filter };

	TRY(send(watcher, &wanted, sizeof(wanted), 0));
}

static void next_event(void)
{
	struct tipc_event event = {};

	TRY(recv(watcher, &event, sizeof(event), 0));
	printf("event %u for %u, %u to %u\n", event.event, event.s.seq.type, event.found_lower,
	       event.found_upper);
}

// Names reach the other node a moment after they are bound.
static void await_name(int type, int instance)
{
	subscribe(type, instance, instance, TIPC_WAIT_FOREVER, TIPC_SUB_SERVICE);
	next_event();
	subscribe(type, instance, instance, TIPC_WAIT_FOREVER, TIPC_SUB_SERVICE | TIPC_SUB_CANCEL);
}

static int member(const char *namespace, int instance)
{
	struct tipc_group_req group = { SERVICE + 2, instance, TIPC_CLUSTER_SCOPE,
					instance == 0 ? TIPC_GROUP_MEMBER_EVTS : 0 };
	int fd = socket_in(namespace, AF_TIPC, SOCK_RDM, 0);

	SET_TO(fd, SOL_TIPC, TIPC_GROUP_JOIN, group);
	if (instance)
		receive_with("membership event", members[0], 0);
	return fd;
}

static void messages(void)
{
	int arrived = 0;

	for (int i = 0; i < NAMES; i++) {
		TRY(sendto(sender, pattern(), 1 + i * 900, 0, NAME(SERVICE, i * 10 + 3)));
		arrived += recv(servers[i], inbox(), PATTERN_SIZE, 0) == 1 + i * 900;
	}
	SHOW(arrived);
	SHOW(sendto(sender, pattern(), 10, 0, NAME(SERVICE, 9999)));
	SHOW(sendto(sender, pattern(), 70000, 0, NAME(SERVICE, 0)));

	// Multicast as a broadcast on the link, in fragments and in a burst, and then as copies.
	for (int method = TIPC_MCAST_BROADCAST; method <= TIPC_MCAST_REPLICAST; method++) {
		TRY(setsockopt(sender, SOL_TIPC, method, NULL, 0));
		SHOW(sendto(sender, pattern(), 9000, 0, RANGE(SERVICE, 0, 19)));
		receive_with("multicast here", servers[0], 0);
		receive_with("multicast there", servers[1], 0);
		arrived = 0;
		for (int i = 0; i < 20; i++)
			TRY(sendto(sender, pattern(), 40, 0, RANGE(SERVICE, 10, 19)));
		while (arrived < 20 && recv(servers[1], inbox(), 100, 0) == 40)
			arrived++;
		SHOW(arrived);
	}

	// A message that its receiver closes on is returned.
	int brief = socket_in(NULL, AF_TIPC, SOCK_RDM, 0);

	subscribe(SERVICE + 3, 0, 9, TIPC_WAIT_FOREVER, TIPC_SUB_PORTS);
	TRY(bind(brief, RANGE(SERVICE + 3, 2, 5)));
	next_event();
	OPTION(sender, SOL_TIPC, TIPC_DEST_DROPPABLE, 0);
	OPTION(sender, SOL_TIPC, TIPC_IMPORTANCE, TIPC_HIGH_IMPORTANCE);
	TRY(sendto(sender, pattern(), 100, 0, NAME(SERVICE + 3, 4)));
	GET(brief, SOL_TIPC, TIPC_SOCK_RECVQ_DEPTH);
	close(brief);
	receive_with("returned", sender, 0);
	next_event();
	subscribe(SERVICE + 3, 0, 9, TIPC_WAIT_FOREVER, TIPC_SUB_PORTS | TIPC_SUB_CANCEL);
	subscribe(SERVICE + 4, 0, 9, 1, TIPC_SUB_SERVICE);
	next_event();
}

static void connections(void)
{
	int packets = socket_in(NULL, AF_TIPC, SOCK_SEQPACKET, 0), ends[2];
	int client = socket_in(NULL, AF_TIPC, SOCK_SEQPACKET, 0);

	both_ways("stream", stream, 200000);
	SET(stream.client, SOL_TIPC, TIPC_NODELAY, 0);
	for (int i = 0; i < 20; i++)
		TRY(send(stream.client, pattern() + i * 10, 10, 0));
	expect("small writes", stream.server, 200);
	restore_options("TIPC", stream.client, SOL_TIPC, TIPC_IMPORTANCE, TIPC_NODELAY);

	// The first message sets up the connection.
	TRY(bind(packets, RANGE(SERVICE + 5, 0, 0)));
	TRY(listen(packets, 1));
	SHOW(sendto(client, pattern(), 300, 0, NAME(SERVICE + 5, 0)));
	int server = accepted(packets);

	expect("implicit connection", server, 300);
	pass_message("reply", server, client, 20000);
	TRY(shutdown(server, SHUT_RDWR));
	SHOW(recv(client, inbox(), 1, 0));
	close_pair((struct pair){ client, server });
	close(packets);
	TRY(socketpair(AF_TIPC, SOCK_SEQPACKET, 0, ends));
	pass_message("pair", ends[0], ends[1], 100);
	close_pair((struct pair){ ends[0], ends[1] });
}

static void group(void)
{
	SHOW(send(members[0], pattern(), 3000, 0));
	expect("group broadcast", members[1], 3000);
	expect("group broadcast", members[2], 3000);
	SHOW(sendto(members[0], pattern(), 200, 0, NAME(SERVICE + 2, 1)));
	expect("group anycast", members[1], 200);
	SHOW(sendto(members[0], pattern(), 300, 0, RANGE(SERVICE + 2, 2, 2)));
	struct sockaddr_tipc from;

	SHOW(recvfrom(members[2], inbox(), 300, 0, (void *)&from, &(socklen_t){ sizeof(from) }));
	SHOW(sendto(members[2], pattern(), 400, 0, (void *)&from, sizeof(from)));
	expect("group unicast", members[0], 400);
	int guest = member("peer", 7);

	GET(guest, SOL_TIPC, TIPC_GROUP_JOIN);
	TRY(setsockopt(guest, SOL_TIPC, TIPC_GROUP_LEAVE, NULL, 0));
	receive_with("it left", members[0], 0);
	close(guest);
}

void make(void)
{
	sh("modprobe tipc; peer_up\n"
	   "node() { $1 tipc node set address 1.1.$2; $1 tipc media set tolerance 30000 media eth\n"
	   "	$1 tipc bearer enable media eth device $3; }\n"
	   "node '' 1 veth0; node in_peer 2 veth1");
	watcher = socket_in(NULL, AF_TIPC, SOCK_SEQPACKET, 0);
	TRY(connect(watcher, NAME(TIPC_TOP_SRV, TIPC_TOP_SRV)));
	sender = socket_in(NULL, AF_TIPC, SOCK_RDM, 0);
	for (int i = 0; i < NAMES; i++) {
		servers[i] = socket_in(i % 2 ? "peer" : NULL, AF_TIPC, SOCK_RDM, 0);
		TRY(bind(servers[i], RANGE(SERVICE, i * 10, i * 10 + 9)));
	}
	listener = socket_in("peer", AF_TIPC, SOCK_STREAM, 0);
	TRY(bind(listener, RANGE(SERVICE + 1, 0, 0)));
	TRY(listen(listener, 4));
	await_name(SERVICE + 1, 0);
	stream.client = socket_in(NULL, AF_TIPC, SOCK_STREAM | SOCK_NONBLOCK, 0);
	SHOW(connect(stream.client, NAME(SERVICE + 1, 0)));
	stream.server = accepted(listener);
	ready(stream.client, POLLOUT);
	fcntl(stream.client, F_SETFL, 0);
	for (int i = 0; i < 3; i++)
		members[i] = member(i == 1 ? "peer" : NULL, i);
}

void use(void)
{
	struct tipc_sioc_ln_req link = { 0x1001002 };

	messages();
	connections();
	group();
	TRY(ioctl(sender, SIOCGETLINKNAME, &link));
	puts(link.linkname);
	sh("tipc nametable show | grep -c '^%d '; quietly tipc socket list; quietly ss --tipc -a"
	   " --tipcinfo", SERVICE);
}

void destroy(void)
{
	for (int i = 0; i < 3; i++)
		close(members[i]);
	for (int i = 0; i < NAMES; i++)
		close(servers[i]);
	close(listener);
	close(sender);
	close(watcher);
	sh("tipc bearer disable media eth device veth0; tipc bearer list; peer_down");
	SHOW(recv(stream.client, inbox(), 1, 0));
	close_pair(stream);
}
