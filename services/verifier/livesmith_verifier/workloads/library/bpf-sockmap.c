// Socket maps whose programs redirect, cork and edit messages of TCP, UDP and Unix sockets.
// options: BPF_SYSCALL BPF_STREAM_PARSER IPV6
#include "ebpf.h"
#include "endpoints.h"

#include <sys/sendfile.h>

// A relay's map holds the near ends of two connections. What passes the first goes to the second.
static struct relay {
	const char *name, *address;
	int type, hashed, hook, flags;
	int map, verdict, near[2], far[2];
} relays[] = {
	{"message", "127.0.0.1", SOCK_STREAM, 0, BPF_SK_MSG_VERDICT},
	{"message to ingress", "::1", SOCK_STREAM, 1, BPF_SK_MSG_VERDICT, BPF_F_INGRESS},
	{"parsed stream", "127.0.0.1", SOCK_STREAM, 1, BPF_SK_SKB_STREAM_VERDICT},
	{"stream to ingress", "::1", SOCK_STREAM, 0, BPF_SK_SKB_VERDICT, BPF_F_INGRESS},
	{"UDP", "127.0.0.1", SOCK_DGRAM, 0, BPF_SK_SKB_VERDICT},
	{"UDP to ingress", "::1", SOCK_DGRAM, 1, BPF_SK_SKB_VERDICT, BPF_F_INGRESS},
	{"Unix stream", NULL, SOCK_STREAM, 0, BPF_SK_SKB_VERDICT, BPF_F_INGRESS},
	{"Unix datagram", NULL, SOCK_DGRAM, 1, BPF_SK_SKB_VERDICT},
};
// The length of a message chooses what is done to it.
enum { PUSHED = 101, POPPED, PULLED, APPLIED, DROPPED, PASSED, CORKED };
static int parser;

static void connect_pair(const char *address, int type, int *near, int *far)
{
	struct sockaddr_in6 name;
	socklen_t size = sizeof name;
	int pair[2];

	if (!address) {
		TRY(socketpair(AF_UNIX, type, 0, pair));
		*near = pair[0], *far = pair[1];
		return;
	}
	int server = TRY(socket(endpoint(address, 0)->sa_family, type, 0));
	TRY(bind(server, endpoint(address, 0), ENDPOINT_SIZE));
	if (type == SOCK_STREAM)
		TRY(listen(server, 1));
	getsockname(server, (void *)&name, &size);
	*far = client_of(type, address, ntohs(name.sin6_port));
	if (type == SOCK_STREAM) {
		*near = accept_from(server);
		close(server);
	} else {
		getsockname(*far, (void *)&name, &size);
		TRY(connect(*near = server, (void *)&name, size));
	}
}

#define WHEN(length, ...) \
	do { \
		jump_if(R9, NE, length, length - 100); \
		__VA_ARGS__; \
		label(length - 100); \
	} while (0)

static int verdict_for(struct relay *relay)
{
	int message = relay->hook == BPF_SK_MSG_VERDICT;
	int helpers[2][2] = {{BPF_FUNC_sk_redirect_map, BPF_FUNC_sk_redirect_hash},
			     {BPF_FUNC_msg_redirect_map, BPF_FUNC_msg_redirect_hash}};

	begin();
	store(4, FRAME, -4, 1);
	if (message) {
		get_field(R9, sk_msg_md, size);
		WHEN(PUSHED, call(msg_push_data, CONTEXT, 20, 8, 0);
		     call(msg_pop_data, CONTEXT, 20, 8, 0); call(msg_push_data, CONTEXT, 0, 4, 0);
		     call(msg_pop_data, CONTEXT, 0, 4, 0));
		WHEN(POPPED, call(msg_pop_data, CONTEXT, 10, 12, 0));
		WHEN(PULLED, call(msg_push_data, CONTEXT, 30, 8, 0);
		     call(msg_pop_data, CONTEXT, 30, 8, 0); call(msg_pull_data, CONTEXT, 10, 90, 0));
		WHEN(APPLIED, call(msg_apply_bytes, CONTEXT, APPLIED / 2));
		WHEN(CORKED, call(msg_cork_bytes, CONTEXT, 2 * CORKED));
	} else {
		get_field(R9, __sk_buff, len);
		WHEN(PULLED, call(skb_pull_data, CONTEXT, 50));
	}
	WHEN(DROPPED, leave(SK_DROP));
	WHEN(PASSED, leave(SK_PASS));
	call_with(helpers[message][relay->hashed],
		  (long[]){CONTEXT, MAP(relay->map), relay->hashed ? STACK(-4) : 1, relay->flags}, 4);
	leave(R0);
	return message ? LOAD(SK_MSG) : LOAD(SK_SKB);
}

static void start(struct relay *relay)
{
	relay->map = relay->hashed ? NEW_MAP(SOCKHASH, 4, 8, 8) : NEW_MAP(SOCKMAP, 4, 8, 8);
	relay->verdict = verdict_for(relay);
	if (relay->hook == BPF_SK_SKB_STREAM_VERDICT)
		TRY(attach_to(relay->map, parser, BPF_SK_SKB_STREAM_PARSER, 0));
	TRY(attach_to(relay->map, relay->verdict, relay->hook, 0));
	for (int i = 0; i < 2; i++) {
		connect_pair(relay->address, relay->type, &relay->near[i], &relay->far[i]);
		TRY(map_set(relay->map, &i, &(long){relay->near[i]}, BPF_NOEXIST));
	}
}

static void drive(struct relay *relay)
{
	int message = relay->hook == BPF_SK_MSG_VERDICT;
	int from = message ? relay->near[0] : relay->far[0];
	int to = relay->flags ? relay->near[1] : relay->far[1];
	char buffer[4096] = "";
	long cookie;

	printf("%s\n", relay->name);
	pass_data(" plain", from, to, 3000, 3000);
	pass_data(" pulled", from, to, PULLED, PULLED);
	pass_data(" passed", from, message ? relay->far[0] : relay->near[0], PASSED, PASSED);
	if (message) {
		pass_data(" pushed", from, to, PUSHED, PUSHED);
		pass_data(" popped", from, to, POPPED, POPPED - 12);
		pass_data(" applied", from, to, APPLIED, APPLIED);
		SHOW(write(from, buffer, CORKED));
		pass_data(" corked", from, to, CORKED, 2 * CORKED);
		int file = TRY(open("/proc/self/exe", O_RDONLY));
		SHOW(sendfile(from, file, NULL, 2000));
		SHOW(read_fully(to, buffer, 2000));
		close(file);
	}
	TRY(write(from, buffer, 50));
	if (readable(to))
		SHOW(recv(to, buffer, 20, MSG_PEEK));
	SHOW(read_fully(to, buffer, 50));
	SHOW(recv(to, buffer, 1, MSG_DONTWAIT));
	SHOW(map_get(relay->map, INT(1), &cookie));
}

static void stop(struct relay *relay)
{
	long cookie;

	// This verdict would hold for later messages too.
	if (relay->hook == BPF_SK_MSG_VERDICT)
		SHOW(write(relay->near[0], (char[DROPPED]){0}, DROPPED));
	SHOW(map_delete(relay->map, INT(0)));
	pass_data("out of the map", relay->far[0], relay->near[0], 200, 200);
	for (int i = 0; i < 2; i++)
		close(relay->near[i]), close(relay->far[i]);
	SHOW(map_get(relay->map, INT(1), &cookie));
	SHOW(detach_from(relay->map, relay->verdict, relay->hook));
	close(relay->verdict);
	close(relay->map);
}

void make(void)
{
	begin();
	get_field(R0, __sk_buff, len);
	leave(R0);
	parser = LOAD(SK_SKB);
	EACH(relay, relays)
		start(relay);
}

// A listener in a map, whose children are not in it; and sockets that a map does not take.
static void listeners(void)
{
	for (int hashed = 0; hashed < 2; hashed++) {
		int map = relays[hashed].map, key, count = 0;
		long server = server_at(SOCK_STREAM, "127.0.0.1", 5001);
		SHOW(map_set(map, INT(3), &server, BPF_EXIST));
		SHOW(map_set(map, INT(3), &server, BPF_ANY));
		SHOW(map_set(map, INT(3), &server, BPF_ANY));
		SHOW(map_set(map, INT(4), &(long){socket(AF_INET, SOCK_STREAM, 0)}, BPF_ANY));
		int client = client_of(SOCK_STREAM, "127.0.0.1", 5001);
		pass_data("child of a listener", accept_from(server), client, 100, 100);
		for (int *last = NULL; count < 99 && !map_next(map, last, &key); last = &key)
			count++;
		SHOW(count);
		SHOW(BPF(PROG_QUERY, a.query.target_fd = map, a.query.attach_type = BPF_SK_MSG_VERDICT));
		TRY(shutdown(server, SHUT_RDWR));
		close(server);
	}
}

void use(void)
{
	EACH(relay, relays)
		drive(relay);
	for (int i = 1; i < LENGTH(relays); i += 2) {
		struct relay brief = relays[i - (i == 3 || i == 7)];
		start(&brief);
		drive(&brief);
		stop(&brief);
	}
	in_child(listeners);
}

void destroy(void)
{
	EACH(relay, relays)
		stop(relay);
	close(parser);
}
