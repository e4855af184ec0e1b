// IPsec associations and policies that are managed over PF_KEY, and policies of single sockets.
// options: NET_KEY INET_ESP INET6_ESP XFRM_USER VETH
#include "network.h"

#include <linux/ipsec.h>
#include <linux/pfkeyv2.h>
#include <linux/xfrm.h>

static const char *const near[] = { "10.0.0.1", "fd00::1" }, *const far[] = { "10.0.0.2", "fd00::2" };
static union {
	struct sadb_msg head;
	char bytes[4096];
} message, reply;
static int here, there;

static void start(int type, int kind)
{
	static int sequence;

	memset(&message, 0, sizeof(message));
	message.head = (struct sadb_msg){ PF_KEY_V2, type, 0, kind, 2, 0, ++sequence, getpid() };
}

static void *extension(int type, int size)
{
	struct sadb_ext *added = (void *)(message.bytes + message.head.sadb_msg_len * 8);

	*added = (struct sadb_ext){ (size + 7) / 8, type };
	message.head.sadb_msg_len += added->sadb_ext_len;
	return added;
}

static void addresses(const char *from, const char *to, int port)
{
	for (int i = 0; i < 2; i++) {
		struct sadb_address *each = extension(SADB_EXT_ADDRESS_SRC + i, 8 + address_size(to));

		each->sadb_address_proto = port ? IPPROTO_UDP : 0;
		each->sadb_address_prefixlen = family_of(to) == AF_INET ? 32 : 128;
		memcpy(each + 1, AT(i ? to : from, i ? port : 0));
	}
}

// Waits for a message of a type. Those for other requests are broadcast too, and are passed over.
static int hear(int fd, int type, bool own)
{
	while (TRY(recv(fd, &reply, sizeof(reply), 0)) > 0)
		if (reply.head.sadb_msg_type == type &&
		    (!own || reply.head.sadb_msg_seq == message.head.sadb_msg_seq))
			return reply.head.sadb_msg_errno;
	return -1;
}

static void tell(const char *label, int fd)
{
	TRY(send(fd, &message, message.head.sadb_msg_len * 8, 0));
	int error = hear(fd, message.head.sadb_msg_type, true);

	printf("%s: error %d, %d bytes\n", label, error, reply.head.sadb_msg_len * 8);
}

static void dump(const char *label, int type)
{
	int count = 0;

	start(type, 0);
	TRY(send(here, &message, 16, 0));
	while (!hear(here, type, false) && ++count && reply.head.sadb_msg_seq)
		;
	printf("%s: %d\n", label, count);
}

static void association(const char *label, int fd, int type, const char *from, const char *to,
			int spi)
{
	start(type, SADB_SATYPE_ESP);
	struct sadb_sa *sa = extension(SADB_EXT_SA, sizeof(*sa));

	sa->sadb_sa_spi = htonl(spi);
	sa->sadb_sa_replay = 32;
	sa->sadb_sa_state = SADB_SASTATE_MATURE;
	sa->sadb_sa_auth = SADB_X_AALG_SHA2_256HMAC;
	sa->sadb_sa_encrypt = SADB_X_EALG_AESCBC;
	addresses(from, to, 0);
	for (int i = 0; i < 2 && (type == SADB_ADD || type == SADB_UPDATE); i++) {
		struct sadb_key *key = extension(SADB_EXT_KEY_AUTH + i, 8 + 32);
		struct sadb_lifetime *limit = extension(SADB_EXT_LIFETIME_HARD + i, sizeof(*limit));

		key->sadb_key_bits = 256;
		memset(key + 1, 7, 32);
		limit->sadb_lifetime_addtime = 90000 - i;
	}
	tell(label, fd);
}

static struct sadb_x_policy *rule(int direction, const char *gateway)
{
	int ends = gateway ? 2 * address_size(gateway) : 0;
	struct sadb_x_policy *policy = extension(SADB_X_EXT_POLICY, 32 + ends);
	struct sadb_x_ipsecrequest *wanted = (void *)(policy + 1);

	policy->sadb_x_policy_type = IPSEC_POLICY_IPSEC;
	policy->sadb_x_policy_dir = direction;
	*wanted = (struct sadb_x_ipsecrequest){ 16 + ends, IPPROTO_ESP,
		gateway ? IPSEC_MODE_TUNNEL : IPSEC_MODE_TRANSPORT, IPSEC_LEVEL_REQUIRE };
	for (int i = 0; i < 2 && gateway; i++)
		memcpy((char *)(wanted + 1) + i * ends / 2, AT(gateway, 0));
	return policy;
}

static void policy(const char *label, int type, int i, int port, const char *gateway)
{
	start(type, 0);
	addresses(near[i], far[i], port);
	rule(IPSEC_DIR_OUTBOUND, gateway);
	tell(label, here);
}

// The receiver insists on ESP by a policy of its own, in either of the two formats.
static void protected_socket(int i)
{
	struct pair pair = { connected(SOCK_DGRAM, 0, far[i], 7), bound("peer", SOCK_DGRAM, 0, far[i], 7) };
	struct { struct xfrm_userpolicy_info info; struct xfrm_user_tmpl template; } own = {
		{ .sel.family = AF_INET6, .lft = { -1, -1, -1, -1 }, .dir = XFRM_POLICY_IN },
		{ .id.proto = IPPROTO_ESP, .family = AF_INET6, .aalgos = ~0, .ealgos = ~0, .calgos = ~0 },
	};

	start(0, 0);
	if (i)
		SET_TO(pair.server, SOL_IPV6, IPV6_XFRM_POLICY, own);
	else
		TRY(setsockopt(pair.server, SOL_IP, IP_IPSEC_POLICY, rule(IPSEC_DIR_INBOUND, NULL), 32));
	pass_message(far[i], pair.client, pair.server, 3000);
	close_pair(pair);
}

void make(void)
{
	sh("modprobe -a af_key xfrm_user; peer_up");
	here = socket_in(NULL, AF_KEY, SOCK_RAW, PF_KEY_V2);
	there = socket_in("peer", AF_KEY, SOCK_RAW, PF_KEY_V2);
	start(SADB_REGISTER, SADB_SATYPE_ESP);
	TRY(send(here, &message, 16, 0));
	SHOW(hear(here, SADB_REGISTER, true));
	for (int i = 0; i < 2; i++) {
		association("add", here, SADB_ADD, near[i], far[i], 300 + i);
		association("add", there, SADB_ADD, near[i], far[i], 300 + i);
		policy("add a policy", SADB_X_SPDADD, i, 7, NULL);
	}
}

void use(void)
{
	for (int i = 0; i < 2; i++) {
		protected_socket(i);
		association("add twice", here, SADB_ADD, near[i], far[i], 300 + i);
		association("update", here, SADB_UPDATE, near[i], far[i], 300 + i);
		association("get", here, SADB_GET, near[i], far[i], 300 + i);

		// An SPI is reserved, given its keys, and deleted.
		start(SADB_GETSPI, SADB_SATYPE_ESP);
		message.head.sadb_msg_seq = 0;
		addresses(far[i], near[i], 0);
		struct sadb_spirange *range = extension(SADB_EXT_SPIRANGE, sizeof(*range));

		range->sadb_spirange_min = range->sadb_spirange_max = 400;
		tell("reserve", here);
		association("complete", here, SADB_UPDATE, far[i], near[i], 400);
		association("delete", here, SADB_DELETE, far[i], near[i], 400);

		policy("tunnel policy", SADB_X_SPDADD, i, 8, far[!i]);
		policy("update it", SADB_X_SPDUPDATE, i, 8, far[i]);
		policy("delete it", SADB_X_SPDDELETE, i, 8, NULL);
	}
	dump("associations", SADB_DUMP);
	dump("policies", SADB_X_SPDDUMP);

	// Traffic that has a policy and no association makes the kernel ask for one.
	start(SADB_X_SPDADD, 0);
	addresses(near[0], "10.0.0.9", 9);
	rule(IPSEC_DIR_OUTBOUND, NULL);
	tell("policy without keys", here);
	int fd = socket_in(NULL, AF_INET, SOCK_DGRAM, 0);

	TRY(sendto(fd, "", 1, 0, AT("10.0.0.9", 9)));
	SHOW(hear(here, SADB_ACQUIRE, false));
	close(fd);
	sh("ip xfrm policy deleteall dst 10.0.0.9");
	association("answer", here, SADB_ADD, near[0], "10.0.0.9", 500);
	association("delete", here, SADB_DELETE, near[0], "10.0.0.9", 500);
	SHOW(lines_with("/proc/net/pfkey", ""));
}

void destroy(void)
{
	start(SADB_X_SPDFLUSH, 0);
	tell("flush policies", here);
	start(SADB_FLUSH, 0);
	tell("flush associations", here);
	close(here);
	close(there);
	sh("ip xfrm state; ip xfrm policy; peer_down");
}
