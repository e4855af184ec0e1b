// Parts of nftables that the nft tool does not use: tunnel objects, and getting things one by one.
// options: NF_TABLES NF_TABLES_NETDEV NFT_TUNNEL TUN
#include "nfnetlink.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#define EXPRESSION(name)                                                                  \
	NEST(NFTA_LIST_ELEM)                                                              \
	for (bool once = (text_attribute(NFTA_EXPR_NAME, name), true); once; once = false) \
		NEST(NFTA_EXPR_DATA)

static const char *const tunnels[] = { "vxlan", "erspan1", "erspan2", "geneve" };
static int fd;

// The table is the first attribute of every message.
static void start(int command, int flags)
{
	netfilter_start(NFNL_SUBSYS_NFTABLES, command, flags, NFPROTO_NETDEV, 0);
	text_attribute(NFTA_TABLE_NAME, "raw");
}

// Sends the request as a transaction, which is aborted unless it is ended.
static void transact(const char *label, bool end)
{
	struct {
		struct nlmsghdr header;
		struct nfgenmsg body;
	} first = { { sizeof(first), NFNL_MSG_BATCH_BEGIN, NLM_F_REQUEST },
		    { .res_id = htons(NFNL_SUBSYS_NFTABLES) } },
	  last = first;
	struct iovec parts[] = { { &first, sizeof(first) },
				 { &request, request.header.nlmsg_len },
				 { &last, sizeof(last) } };
	struct nlmsgerr *result = NLMSG_DATA(&answer.header);

	last.header.nlmsg_type = NFNL_MSG_BATCH_END;
	TRY(sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 + end }, 0));
	if (TRY(recv(fd, &answer, sizeof(answer), 0)) > 0)
		printf("%s: %s\n", label, result->error ? strerrorname_np(-result->error) : "done");
}

static void show(const char *label, uint64_t varies)
{
	printf("%s:", label);
	if (TRY(talk(fd)) > 0)
		show_answer(varies);
}

static void object(int command, const char *name)
{
	start(command, command == NFT_MSG_NEWOBJ ? NLM_F_CREATE : 0);
	text_attribute(NFTA_OBJ_NAME, name);
	BE32(NFTA_OBJ_TYPE, NFT_OBJECT_TUNNEL);
}

static void tunnel_options(int kind)
{
	if (kind == 0)
		NEST(NFTA_TUNNEL_KEY_OPTS_VXLAN)
			BE32(NFTA_TUNNEL_KEY_VXLAN_GBP, 100);
	if (kind == 1 || kind == 2)
		NEST(NFTA_TUNNEL_KEY_OPTS_ERSPAN) {
			BE32(NFTA_TUNNEL_KEY_ERSPAN_VERSION, kind);
			BE32(NFTA_TUNNEL_KEY_ERSPAN_V1_INDEX, 5);
			U8(NFTA_TUNNEL_KEY_ERSPAN_V2_HWID, 3);
			U8(NFTA_TUNNEL_KEY_ERSPAN_V2_DIR, 1);
		}
	for (int type = 1; kind == 3 && type <= 2; type++)
		NEST(NFTA_TUNNEL_KEY_OPTS_GENEVE) {
			BE16(NFTA_TUNNEL_KEY_GENEVE_CLASS, 0x102);
			U8(NFTA_TUNNEL_KEY_GENEVE_TYPE, type);
			BE32(NFTA_TUNNEL_KEY_GENEVE_DATA, 7);
		}
}

static void tunnel(const char *name, int kind)
{
	object(NFT_MSG_NEWOBJ, name);
	text_attribute(NFTA_OBJ_USERDATA, "note");
	NEST(NFTA_OBJ_DATA) {
		BE32(NFTA_TUNNEL_KEY_ID, 7);
		if (kind % 2)
			NEST(NFTA_TUNNEL_KEY_IP6) {
				attribute(NFTA_TUNNEL_KEY_IP6_SRC, (char[16]){ 0xfd, 2, [15] = 1 }, 16);
				attribute(NFTA_TUNNEL_KEY_IP6_DST, (char[16]){ 0xfd, 2, [15] = 2 }, 16);
				BE32(NFTA_TUNNEL_KEY_IP6_FLOWLABEL, 9);
			}
		else
			NEST(NFTA_TUNNEL_KEY_IP) {
				BE32(NFTA_TUNNEL_KEY_IP_SRC, 0x0a020001);
				BE32(NFTA_TUNNEL_KEY_IP_DST, 0x0a020002);
			}
		BE32(NFTA_TUNNEL_KEY_FLAGS, NFT_TUNNEL_F_DONT_FRAGMENT);
		U8(NFTA_TUNNEL_KEY_TOS, 4);
		U8(NFTA_TUNNEL_KEY_TTL, 9);
		BE16(NFTA_TUNNEL_KEY_DPORT, 4789);
		NEST(NFTA_TUNNEL_KEY_OPTS)
			tunnel_options(kind);
	}
}

// Gives packets a tunnel, and drops those whose tunnel then has the right number and that are UDP.
static void rule(void)
{
	start(NFT_MSG_NEWRULE, NLM_F_CREATE);
	text_attribute(NFTA_RULE_CHAIN, "in");
	NEST(NFTA_RULE_EXPRESSIONS) {
		EXPRESSION("last");
		EXPRESSION("objref") {
			text_attribute(NFTA_OBJREF_IMM_NAME, tunnels[0]);
			BE32(NFTA_OBJREF_IMM_TYPE, NFT_OBJECT_TUNNEL);
		}
		for (int key = NFT_TUNNEL_PATH; key <= NFT_TUNNEL_ID; key++)
			EXPRESSION("tunnel") {
				BE32(NFTA_TUNNEL_KEY, key);
				BE32(NFTA_TUNNEL_DREG, NFT_REG32_00);
				BE32(NFTA_TUNNEL_MODE, NFT_TUNNEL_MODE_TX);
			}
		EXPRESSION("meta") {
			BE32(NFTA_META_KEY, NFT_META_L4PROTO);
			BE32(NFTA_META_DREG, NFT_REG32_01);
		}
		EXPRESSION("cmp") {
			BE32(NFTA_CMP_SREG, NFT_REG32_00);
			BE32(NFTA_CMP_OP, NFT_CMP_EQ);
			NEST(NFTA_CMP_DATA)
				attribute(NFTA_DATA_VALUE, (uint32_t[]){ 7, IPPROTO_UDP }, 8);
		}
		EXPRESSION("immediate") {
			BE32(NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
			NEST(NFTA_IMMEDIATE_DATA)
				NEST(NFTA_DATA_VERDICT)
					BE32(NFTA_VERDICT_CODE, NF_DROP);
		}
	}
}

static void chain(int command, int flags)
{
	start(command, flags);
	text_attribute(NFTA_CHAIN_NAME, "in");
	NEST(NFTA_CHAIN_COUNTERS) {
		BE64(NFTA_COUNTER_PACKETS, 1);
		BE64(NFTA_COUNTER_BYTES, 100);
	}
}

void make(void)
{
	sh("frames up");
	fd = netfilter_socket();
	start(NFT_MSG_NEWTABLE, NLM_F_CREATE);
	transact("table", true);
	chain(NFT_MSG_NEWCHAIN, NLM_F_CREATE);
	NEST(NFTA_CHAIN_HOOK) {
		BE32(NFTA_HOOK_HOOKNUM, NF_NETDEV_INGRESS);
		BE32(NFTA_HOOK_PRIORITY, 0);
		text_attribute(NFTA_HOOK_DEV, "tap0");
	}
	transact("chain", true);
	for (int kind = 0; kind < 4; kind++) {
		tunnel(tunnels[kind], kind);
		transact(tunnels[kind], true);
	}
	rule();
	transact("rule", true);
}

void use(void)
{
	uint64_t handle = 0;

	chain(NFT_MSG_NEWCHAIN, 0);
	transact("set the chain's counters", true);
	sh("frames send udp4 udp6 tcp4-syn");
	start(NFT_MSG_GETTABLE, 0);
	show("table", 0);
	chain(NFT_MSG_GETCHAIN, 0);
	show("chain", 0);
	for (int kind = 0; kind < 4; kind++) {
		object(NFT_MSG_GETOBJ, tunnels[kind]);
		show(tunnels[kind], 0);
		tunnel("short", kind);
		transact("add and abort", false);
	}
	tunnel("short", 3);
	transact("add", true);
	object(NFT_MSG_DELOBJ, "short");
	transact("delete", true);
	object(NFT_MSG_DELOBJ, tunnels[0]);
	transact("delete one in use", true);

	// Find the rule, get it by its handle, and replace it.
	start(NFT_MSG_GETRULE, NLM_F_DUMP);
	if (SHOW(talk(fd)) > 0)
		memcpy(&handle, netfilter_answer(NFTA_RULE_HANDLE), sizeof(handle));
	start(NFT_MSG_GETRULE, 0);
	text_attribute(NFTA_RULE_CHAIN, "in");
	ATTRIBUTE(NFTA_RULE_HANDLE, uint64_t, handle);
	show("rule", 1 << NFTA_RULE_HANDLE | 1 << NFTA_RULE_EXPRESSIONS);
	rule();
	request.header.nlmsg_flags |= NLM_F_REPLACE;
	ATTRIBUTE(NFTA_RULE_HANDLE, uint64_t, handle);
	transact("replace and abort", false);
	transact("replace", true);
}

void destroy(void)
{
	start(NFT_MSG_DELTABLE, 0);
	transact("delete the table", true);
	start(NFT_MSG_GETTABLE, 0);
	tell("get it", fd);
	sh("frames down");
}
