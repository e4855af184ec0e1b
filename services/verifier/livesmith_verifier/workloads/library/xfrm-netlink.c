// ESP inside UDP, and what a key daemon does over netlink: replay counters, expiry and migration.
// options: XFRM_USER INET_ESP INET6_ESP VETH
#include "netlink.h"

#include <linux/xfrm.h>
#include <netinet/udp.h>

#define GCM "aead 'rfc4106(gcm(aes))' 0x0123456789abcdef0123456789abcdef01234567 128"

static struct pair encapsulators[2];
static int control;

static xfrm_address_t xfrm_address(const char *text)
{
	return (xfrm_address_t){ .a4 = inet_addr(text) };
}

static void replay_counters(void)
{
	struct xfrm_aevent_id id = { { xfrm_address("10.0.0.9"), htonl(9), AF_INET, IPPROTO_ESP },
				     xfrm_address("10.0.0.1"), XFRM_AE_RTHR | XFRM_AE_ETHR };

	request_start(XFRM_MSG_NEWAE, NLM_F_REPLACE, &id, sizeof(id));
	ATTRIBUTE(XFRMA_REPLAY_VAL, struct xfrm_replay_state, 70, 50, 0);
	ATTRIBUTE(XFRMA_LTIME_VAL, struct xfrm_lifetime_cur, 1000, 10);
	ATTRIBUTE(XFRMA_REPLAY_THRESH, uint32_t, 5);
	tell("set the counters", control);
	request_start(XFRM_MSG_GETAE, 0, &id, sizeof(id));
	tell("get them", control);
	struct xfrm_replay_state *state = find_attribute(NLMSG_DATA(&answer) + sizeof(id),
		answer.header.nlmsg_len - NLMSG_LENGTH(sizeof(id)), XFRMA_REPLAY_VAL);

	SHOW(state ? state->oseq : 0);
}

// A tunnel's far end moves; then its state and policy are told to expire.
static void migrate_and_expire(void)
{
	struct xfrm_selector selector = { xfrm_address("10.9.0.0"), .family = AF_INET, .prefixlen_d = 16 };
	struct xfrm_userpolicy_id policy = { selector, 0, XFRM_POLICY_OUT };
	struct xfrm_id moved = { xfrm_address("10.0.0.8"), htonl(9), IPPROTO_ESP };
	struct xfrm_user_expire state = { { .id = moved, .family = AF_INET }, 1 };
	struct xfrm_user_polexpire rule = { { selector, .dir = XFRM_POLICY_OUT }, 1 };
	struct xfrm_user_acquire wish = { moved, .policy = { selector, .dir = XFRM_POLICY_OUT } };

	request_start(XFRM_MSG_MIGRATE, 0, &policy, sizeof(policy));
	ATTRIBUTE(XFRMA_MIGRATE, struct xfrm_user_migrate, xfrm_address("10.0.0.9"),
		  xfrm_address("10.0.0.1"), moved.daddr, xfrm_address("10.0.0.1"), IPPROTO_ESP,
		  XFRM_MODE_TUNNEL, .old_family = AF_INET, .new_family = AF_INET);
	tell("migrate", control);
	sh("ip xfrm state list dst 10.0.0.8 | head -2; ip xfrm policy list dst 10.9.0.0/16");
	request_start(XFRM_MSG_ACQUIRE, 0, &wish, sizeof(wish));
	ATTRIBUTE(XFRMA_TMPL, struct xfrm_user_tmpl, moved, AF_INET);
	tell("ask for a state", control);
	request_start(XFRM_MSG_EXPIRE, 0, &state, sizeof(state));
	tell("expire the state", control);
	request_start(XFRM_MSG_POLEXPIRE, 0, &rule, sizeof(rule));
	tell("expire the policy", control);
}

void make(void)
{
	sh("peer_up\n"
	   "end() { for net in 10.0.0. fd00::; do for way in \"$1 $2 out\" \"$2 $1 in\"; do\n"
	   "	read -r from to direction <<<$way; ends=\"src $net$from dst $net$to\"\n"
	   "	echo xfrm state add $ends proto esp spi 30$from mode $3 " GCM " \\\n"
	   "		encap espinudp 4500 4500 ${net}0\n"
	   "	for kind in tcp icmp 'ipv6-icmp type 128'; do\n"
	   "		echo xfrm policy add $ends proto $kind dir $direction \\\n"
	   "			tmpl $ends proto esp mode $3\n"
	   "	done\n"
	   "done; set -- $1 $2 transport; done; }\n"
	   "end 1 2 tunnel | ip -force -batch -; end 2 1 tunnel | ip -n peer -force -batch -");
	for (int i = 0; i < 2; i++) {
		encapsulators[i].client = bound(NULL, SOCK_DGRAM, 0, i ? "fd00::1" : "10.0.0.1", 4500);
		encapsulators[i].server = bound("peer", SOCK_DGRAM, 0, i ? "fd00::2" : "10.0.0.2", 4500);
		SET(encapsulators[i].client, SOL_UDP, UDP_ENCAP, UDP_ENCAP_ESPINUDP);
		SET(encapsulators[i].server, SOL_UDP, UDP_ENCAP, UDP_ENCAP_ESPINUDP);
	}
	control = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_XFRM);
}

void use(void)
{
	sh("traffic -s 9000 {tcp,ping}:{10.0.0.2,fd00::2}");

	// A keepalive is swallowed, and a message that starts with four zeros is the key daemon's.
	for (int i = 0; i < 2; i++) {
		const char *peer = i ? "fd00::2" : "10.0.0.2";

		TRY(sendto(encapsulators[i].client, "\xff", 1, 0, AT(peer, 4500)));
		TRY(sendto(encapsulators[i].client, (char[40]){}, 40, 0, AT(peer, 4500)));
		SHOW(recv(encapsulators[i].server, inbox(), 100, 0));
	}
	sh("ends='src 10.0.0.1 dst 10.0.0.9 proto esp'\n"
	   "ip xfrm state add $ends spi 9 mode tunnel " GCM " replay-window 32\n"
	   "ip xfrm policy add dst 10.9.0.0/16 dir out tmpl $ends mode tunnel");
	replay_counters();
	migrate_and_expire();
	sh("ip xfrm state count; ip xfrm policy count");
}

void destroy(void)
{
	close_pair(encapsulators[0]);
	close_pair(encapsulators[1]);
	close(control);
	sh("ip xfrm state flush proto esp; ip xfrm policy deleteall; ip xfrm policy count; peer_down");
}
