// Packets that are queued to user space, changed and judged there, and packets that are logged to it.
// options: NETFILTER_NETLINK_QUEUE NETFILTER_NETLINK_LOG NFT_QUEUE NFT_LOG NF_CT_NETLINK BRIDGE VETH
// packages: nftables
#include "nfnetlink.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/netfilter/nfnetlink_queue.h>

static const char ruleset[] =
	"table inet judge {\n"
	"  chain out { type filter hook output priority 0\n"
	"    udp dport 7001 ct state new,established meta mark != 9 queue num 1\n"
	"    udp dport 7002 log group 1 prefix \"sent\"\n"
	"    udp dport 7004 queue num 4-5 bypass\n"
	"    udp dport 7005 queue to symhash mod 1 offset 2\n"
	"  }\n"
	"  chain in { type filter hook input priority 0\n"
	"    udp dport 7002 log group 1 snaplen 60\n"
	"  }\n"
	"}\n"
	"table bridge judge {\n"
	"  chain in { type filter hook input priority 0\n"
	"    udp dport 7003 log group 1 queue num 1\n"
	"  }\n"
	"}\n";

static int queue, logger;

static void bind_queue(int fd, int number, int command, int length, int flags)
{
	netfilter_start(NFNL_SUBSYS_QUEUE, NFQNL_MSG_CONFIG, 0, AF_UNSPEC, number);
	ATTRIBUTE(NFQA_CFG_CMD, struct nfqnl_msg_config_cmd, command);
	ATTRIBUTE(NFQA_CFG_PARAMS, struct nfqnl_msg_config_params, htonl(4000), NFQNL_COPY_PACKET);
	BE32(NFQA_CFG_QUEUE_MAXLEN, length);
	BE32(NFQA_CFG_FLAGS, flags);
	BE32(NFQA_CFG_MASK, flags);
	tell("configure a queue", fd);
}

static void bind_log(int fd, int group, int command, int threshold)
{
	netfilter_start(NFNL_SUBSYS_ULOG, NFULNL_MSG_CONFIG, 0, AF_UNSPEC, group);
	U8(NFULA_CFG_CMD, command);
	ATTRIBUTE(NFULA_CFG_MODE, struct nfulnl_msg_config_mode, htonl(200), NFULNL_COPY_PACKET);
	BE32(NFULA_CFG_NLBUFSIZ, 8192);
	BE32(NFULA_CFG_TIMEOUT, 1);
	BE32(NFULA_CFG_QTHRESH, threshold);
	BE16(NFULA_CFG_FLAGS, NFULNL_CFG_F_SEQ | NFULNL_CFG_F_SEQ_GLOBAL | NFULNL_CFG_F_CONNTRACK);
	tell("configure a log", fd);
}

struct ends {
	int from, to;
};

// Two UDP sockets, on the loopback or across the bridge from the peer.
static struct ends open_ends(int family, int port, bool bridged)
{
	struct sockaddr_in four = { AF_INET, htons(port), { htonl(0x0a000001) } };
	struct sockaddr_in6 six = { AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT };
	void *address = family == AF_INET ? (void *)&four : &six;
	int size = family == AF_INET ? sizeof(four) : sizeof(six);
	struct ends ends = { .to = socket(family, SOCK_DGRAM, 0) };

	setsockopt(ends.to, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 5 }, sizeof(struct timeval));
	TRY(bind(ends.to, address, size));
	enter_net(bridged ? "peer" : NULL);
	ends.from = socket(family, SOCK_DGRAM, 0);
	enter_net(NULL);
	setsockopt(ends.from, SOL_SOCKET, SO_NO_CHECK, &(int){ 1 }, sizeof(int));
	TRY(connect(ends.from, address, size));
	return ends;
}

static void arrival(struct ends ends)
{
	char text[64] = "";

	TRY(read(ends.to, text, sizeof(text) - 1));
	printf("arrived: %s\n", text);
}

static void part(struct ends ends)
{
	close(ends.from);
	close(ends.to);
}

// Reads a queued packet into `answer`, and gives its number.
static unsigned queued(int fd)
{
	struct nfqnl_msg_packet_hdr *header;

	if (TRY(recv(fd, &answer, sizeof(answer), 0)) < 0 ||
	    !(header = netfilter_answer(NFQA_PACKET_HDR)))
		return 0;
	printf("queued at hook %d: %d bytes, %s connection, %s link header\n", header->hook,
	       payload_size(netfilter_answer(NFQA_PAYLOAD)), netfilter_answer(NFQA_CT) ? "a" : "no",
	       netfilter_answer(NFQA_L2HDR) ? "a" : "no");
	return ntohl(header->packet_id);
}

static void verdict_start(int command, unsigned packet, int verdict)
{
	netfilter_start(NFNL_SUBSYS_QUEUE, command, 0, AF_UNSPEC, 1);
	request.header.nlmsg_flags &= ~NLM_F_ACK;
	ATTRIBUTE(NFQA_VERDICT_HDR, struct nfqnl_msg_verdict_hdr, htonl(verdict), htonl(packet));
}

static void verdict_send(void)
{
	TRY(send(queue, &request, request.header.nlmsg_len, 0));
}

static void give_verdicts(int family)
{
	struct ends ends = open_ends(family, 7001, false);
	unsigned packet;
	char *payload;

	TRY(write(ends.from, "dropped", 7));
	verdict_start(NFQNL_MSG_VERDICT, queued(queue), NF_DROP);
	verdict_send();

	// Swapping two 16-bit words keeps the checksum right.
	TRY(write(ends.from, "aabb", 4));
	verdict_start(NFQNL_MSG_VERDICT, queued(queue), NF_REPEAT);
	if ((payload = netfilter_answer(NFQA_PAYLOAD))) {
		memcpy(payload + payload_size(payload) - 4, "bbaa", 4);
		attribute(NFQA_PAYLOAD, payload, payload_size(payload));
	}
	BE32(NFQA_MARK, 9);
	BE32(NFQA_PRIORITY, 3);
	NEST(NFQA_CT) {
		BE32(CTA_MARK, 5);
		BE32(CTA_TIMEOUT, 20);
	}
	verdict_send();
	arrival(ends);

	TRY(write(ends.from, "first", 5));
	TRY(write(ends.from, "second", 6));
	queued(queue);
	packet = queued(queue);
	verdict_start(NFQNL_MSG_VERDICT_BATCH, packet, NF_ACCEPT);
	verdict_send();
	arrival(ends);
	arrival(ends);
	verdict_start(NFQNL_MSG_VERDICT, packet, NF_ACCEPT);
	request.header.nlmsg_flags |= NLM_F_ACK;
	tell("judge it again", queue);
	part(ends);
}

static void logged(int count)
{
	static char bytes[16384] __attribute__((aligned(8)));
	int size;

	while (count > 0 && (size = TRY(recv(logger, bytes, sizeof(bytes), 0))) > 0)
		for (struct nlmsghdr *each = (void *)bytes; NLMSG_OK(each, size);
		     each = NLMSG_NEXT(each, size)) {
			if (each->nlmsg_type == NLMSG_DONE)
				continue;
			memcpy(&answer, each, each->nlmsg_len);
			printf("logged \"%s\": %d bytes, %s owner\n",
			       (char *)netfilter_answer(NFULA_PREFIX) ?: "",
			       payload_size(netfilter_answer(NFULA_PAYLOAD)),
			       netfilter_answer(NFULA_UID) ? "an" : "no");
			count--;
		}
}

void make(void)
{
	put("ruleset", "%s", ruleset);
	sh("peer_up; modprobe -a nf_conntrack_netlink br_netfilter nft_{ct,queue,log,hash}"
	   " nfnetlink_{queue,log}; nft -f ruleset\n"
	   "ip -batch - <<END\n"
	   "link add bridge type bridge\naddress flush dev veth0\nlink set veth0 master bridge\n"
	   "link set bridge up\naddress add 10.0.0.1/24 dev bridge\nEND");
	queue = netfilter_socket();
	logger = netfilter_socket();
	bind_queue(queue, 1, NFQNL_CFG_CMD_BIND, 100,
		   NFQA_CFG_F_CONNTRACK | NFQA_CFG_F_UID_GID | NFQA_CFG_F_SECCTX);
	bind_log(logger, 1, NFULNL_CFG_CMD_BIND, 3);
}

void use(void)
{
	int other = netfilter_socket();
	struct ends ends;

	give_verdicts(AF_INET);
	give_verdicts(AF_INET6);

	// The log is flushed by its threshold, and then by its timer.
	ends = open_ends(AF_INET, 7002, false);
	for (int i = 0; i < 2; i++) {
		TRY(write(ends.from, "a line that is longer than the rule's snap length", 49));
		arrival(ends);
	}
	logged(4);
	part(ends);

	ends = open_ends(AF_INET, 7003, true);
	TRY(write(ends.from, "bridged", 7));
	verdict_start(NFQNL_MSG_VERDICT, queued(queue), NF_ACCEPT);
	verdict_send();
	arrival(ends);
	logged(1);
	part(ends);

	ends = open_ends(AF_INET6, 7004, false);
	TRY(write(ends.from, "bypassed", 8));
	arrival(ends);
	part(ends);

	// A full queue lets packets pass, and what it holds goes when its device or its owner does.
	bind_queue(other, 1, NFQNL_CFG_CMD_BIND, 1, 0);
	bind_log(other, 1, NFULNL_CFG_CMD_BIND, 1);
	bind_log(other, 2, NFULNL_CFG_CMD_BIND, 1);
	bind_log(other, 2, NFULNL_CFG_CMD_UNBIND, 1);
	bind_log(other, 3, NFULNL_CFG_CMD_BIND, 1);
	bind_queue(other, 3, NFQNL_CFG_CMD_BIND, 1, 0);
	bind_queue(other, 3, NFQNL_CFG_CMD_UNBIND, 1, 0);
	bind_queue(other, 2, NFQNL_CFG_CMD_BIND, 1, NFQA_CFG_F_FAIL_OPEN | NFQA_CFG_F_GSO);
	ends = open_ends(AF_INET, 7005, false);
	TRY(write(ends.from, "held", 4));
	TRY(write(ends.from, "passed", 6));
	queued(other);
	arrival(ends);
	sh("ip -batch - <<<$'link add short up type bridge\\nlink del short';"
	   "awk '{ print $1, $3, $4, $5 }' /proc/net/netfilter/nfnetlink_{queue,log}");
	part(ends);
	close(other);
}

void destroy(void)
{
	bind_queue(queue, 1, NFQNL_CFG_CMD_UNBIND, 1, 0);
	close(queue);
	close(logger);
	sh("cat /proc/net/netfilter/nfnetlink_{queue,log}; nft flush ruleset; peer_down");
}
