// Connections, expectations, timeout policies, user helpers and counters, managed through netlink.
// options: NF_CT_NETLINK NF_CT_NETLINK_TIMEOUT NF_CONNTRACK_FTP NF_CONNTRACK_ZONES NF_NAT TUN
// packages: iptables
#include "nfnetlink.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nfnetlink_acct.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <linux/netfilter/nfnetlink_cthelper.h>
#include <linux/netfilter/nfnetlink_cttimeout.h>

#define CREATE (NLM_F_CREATE | NLM_F_EXCL)
#define VARIES (1 << CTA_TIMEOUT | 1 << CTA_ID | 1 << CTA_USE | 1 << CTA_TIMESTAMP)
#define COUNT(array) (int)(sizeof(array) / sizeof(*array))

static const struct kind {
	int family, protocol;
} kinds[] = {
	{ AF_INET, IPPROTO_TCP },  { AF_INET6, IPPROTO_TCP },	 { AF_INET, IPPROTO_UDP },
	{ AF_INET, IPPROTO_SCTP }, { AF_INET6, IPPROTO_DCCP },	 { AF_INET, IPPROTO_GRE },
	{ AF_INET, IPPROTO_ICMP }, { AF_INET6, IPPROTO_ICMPV6 }, { AF_INET6, IPPROTO_UDPLITE },
}, *const tcp = kinds;

static int fd, events;

static void host(int type, int family, int network)
{
	if (family == AF_INET)
		BE32(type, 0x0a000002 | network << 16);
	else
		attribute(type, (char[16]){ 0xfd, network, [15] = 2 }, 16);
}

static void tuple(int type, const struct kind *kind, int port, bool reply)
{
	bool six = kind->family == AF_INET6;

	NEST(type) {
		NEST(CTA_TUPLE_IP) {
			host(six ? CTA_IP_V6_SRC : CTA_IP_V4_SRC, kind->family, reply);
			host(six ? CTA_IP_V6_DST : CTA_IP_V4_DST, kind->family, !reply);
		}
		NEST(CTA_TUPLE_PROTO) {
			U8(CTA_PROTO_NUM, kind->protocol);
			if (kind->protocol == IPPROTO_ICMP || kind->protocol == IPPROTO_ICMPV6) {
				BE16(six ? CTA_PROTO_ICMPV6_ID : CTA_PROTO_ICMP_ID, port);
				U8(six ? CTA_PROTO_ICMPV6_TYPE : CTA_PROTO_ICMP_TYPE,
				   six ? 128 + reply : 8 * !reply);
				U8(six ? CTA_PROTO_ICMPV6_CODE : CTA_PROTO_ICMP_CODE, 0);
			} else {
				BE16(CTA_PROTO_SRC_PORT, reply ? 21 : port);
				BE16(CTA_PROTO_DST_PORT, reply ? port : 21);
			}
		}
	}
}

static void connection(int command, int flags, const struct kind *kind, int port)
{
	netfilter_start(NFNL_SUBSYS_CTNETLINK, command, flags, kind->family, 0);
	tuple(CTA_TUPLE_ORIG, kind, port, false);
	if (flags & NLM_F_CREATE) {
		tuple(CTA_TUPLE_REPLY, kind, port, true);
		BE32(CTA_TIMEOUT, 3000);
	}
}

// Everything that can be both given to a new connection and changed later.
static void details(const struct kind *kind, int mark)
{
	BE32(CTA_MARK, mark);
	BE32(CTA_STATUS, IPS_CONFIRMED | IPS_SEEN_REPLY | IPS_ASSURED);
	attribute(CTA_LABELS, (char[16]){ mark }, 16);
	NEST(CTA_PROTOINFO) {
		if (kind->protocol == IPPROTO_TCP)
			NEST(CTA_PROTOINFO_TCP) {
				U8(CTA_PROTOINFO_TCP_STATE, 3);
				U8(CTA_PROTOINFO_TCP_WSCALE_ORIGINAL, 7);
				U8(CTA_PROTOINFO_TCP_WSCALE_REPLY, 7);
				BE16(CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, 0x0101);
				BE16(CTA_PROTOINFO_TCP_FLAGS_REPLY, 0x0101);
			}
		if (kind->protocol == IPPROTO_SCTP)
			NEST(CTA_PROTOINFO_SCTP) {
				U8(CTA_PROTOINFO_SCTP_STATE, 4);
				BE32(CTA_PROTOINFO_SCTP_VTAG_ORIGINAL, 7);
				BE32(CTA_PROTOINFO_SCTP_VTAG_REPLY, 9);
			}
		if (kind->protocol == IPPROTO_DCCP)
			NEST(CTA_PROTOINFO_DCCP) {
				U8(CTA_PROTOINFO_DCCP_STATE, 4);
				U8(CTA_PROTOINFO_DCCP_ROLE, 0);
				BE64(CTA_PROTOINFO_DCCP_HANDSHAKE_SEQ, 1);
			}
	}
	for (int type = CTA_SEQ_ADJ_ORIG; type <= CTA_SEQ_ADJ_REPLY; type++)
		NEST(type) {
			BE32(CTA_SEQADJ_CORRECTION_POS, 100);
			BE32(CTA_SEQADJ_OFFSET_BEFORE, 1);
			BE32(CTA_SEQADJ_OFFSET_AFTER, mark);
		}
	NEST(CTA_SYNPROXY) {
		BE32(CTA_SYNPROXY_ISN, 1);
		BE32(CTA_SYNPROXY_ITS, 2);
		BE32(CTA_SYNPROXY_TSOFF, 3);
	}
}

static void show(const char *label, uint64_t varies)
{
	printf("%s:", label);
	if (TRY(talk(fd)) > 0)
		show_answer(varies);
}

static void dump(const char *label, int subsystem, int command, int family)
{
	netfilter_start(subsystem, command, NLM_F_DUMP, family, 0);
	tell(label, fd);
}

static void short_connections(void)
{
	for (const struct kind *kind = kinds; kind < kinds + COUNT(kinds); kind++) {
		bool six = kind->family == AF_INET6;

		connection(IPCTNL_MSG_CT_NEW, CREATE, kind, 2000);
		BE16(CTA_ZONE, 3);
		BE32(CTA_MARK, 8);
		NEST(CTA_NAT_SRC) {
			host(six ? CTA_NAT_V6_MINIP : CTA_NAT_V4_MINIP, kind->family, 5);
			host(six ? CTA_NAT_V6_MAXIP : CTA_NAT_V4_MAXIP, kind->family, 5);
			NEST(CTA_NAT_PROTO) {
				BE16(CTA_PROTONAT_PORT_MIN, 3000);
				BE16(CTA_PROTONAT_PORT_MAX, 3000);
			}
		}
		TRY(talk(fd));
		connection(IPCTNL_MSG_CT_GET, 0, kind, 2000);
		BE16(CTA_ZONE, 3);
		show("translated", VARIES);
	}
	connection(IPCTNL_MSG_CT_NEW, CREATE, tcp, 2001);
	tuple(CTA_TUPLE_MASTER, tcp, 100, false);
	tell("add a related connection", fd);
	connection(IPCTNL_MSG_CT_GET, 0, tcp, 2001);
	show("related", VARIES);
	connection(IPCTNL_MSG_CT_DELETE, 0, tcp, 2001);
	tell("delete it", fd);
	tell("delete it again", fd);
	connection(IPCTNL_MSG_CT_NEW, CREATE, tcp, 100);
	tell("add one that exists", fd);

	netfilter_start(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET, NLM_F_DUMP, AF_INET, 0);
	tuple(CTA_TUPLE_ORIG, tcp, 101, false);
	tuple(CTA_TUPLE_REPLY, tcp, 101, true);
	BE32(CTA_STATUS, IPS_ASSURED);
	BE32(CTA_STATUS_MASK, IPS_ASSURED);
	NEST(CTA_FILTER) {
		// Both addresses, the protocol and both ports.
		ATTRIBUTE(CTA_FILTER_ORIG_FLAGS, uint32_t, 0x3b);
		ATTRIBUTE(CTA_FILTER_REPLY_FLAGS, uint32_t, 0x3b);
	}
	tell("dump by tuple", fd);
	dump("dump IPv6", NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET_CTRZERO, AF_INET6);
	netfilter_start(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE, 0, AF_UNSPEC, 0);
	BE32(CTA_MARK, 8);
	BE32(CTA_MARK_MASK, 8);
	tell("flush by mark", fd);
	dump("dump all", NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET, AF_UNSPEC);
	dump("dump the dying", NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET_DYING, AF_UNSPEC);
	dump("dump the unconfirmed", NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET_UNCONFIRMED, 0);
	netfilter_start(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET_STATS_CPU, NLM_F_DUMP, 0, 0);
	TRY(talk(fd));
	netfilter_start(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET_STATS, 0, 0, 0);
	show("totals", 1 << CTA_STATS_GLOBAL_ENTRIES | 1 << CTA_STATS_GLOBAL_MAX_ENTRIES);
}

static void expectation(int command, int flags, int master, int port)
{
	netfilter_start(NFNL_SUBSYS_CTNETLINK_EXP, command, flags, AF_INET, 0);
	tuple(CTA_EXPECT_TUPLE, tcp, port, false);
	if (command != IPCTNL_MSG_EXP_NEW)
		return;
	tuple(CTA_EXPECT_MASK, tcp, 0xffff, false);
	tuple(CTA_EXPECT_MASTER, tcp, master, false);
	BE32(CTA_EXPECT_TIMEOUT, 3000);
	BE32(CTA_EXPECT_FLAGS, NF_CT_EXPECT_PERMANENT);
	BE32(CTA_EXPECT_CLASS, 0);
}

static void expectations(void)
{
	expectation(IPCTNL_MSG_EXP_NEW, CREATE, 101, 4001);
	text_attribute(CTA_EXPECT_HELP_NAME, "ftp");
	text_attribute(CTA_EXPECT_FN, "nat-follow-master");
	NEST(CTA_EXPECT_NAT) {
		BE32(CTA_EXPECT_NAT_DIR, 0);
		tuple(CTA_EXPECT_NAT_TUPLE, tcp, 4002, false);
	}
	tell("expect", fd);
	expectation(IPCTNL_MSG_EXP_NEW, 0, 101, 4001);
	tell("prolong", fd);
	for (int port = 4000; port <= 4001; port++) {
		expectation(IPCTNL_MSG_EXP_GET, 0, 0, port);
		show("expectation", 1 << CTA_EXPECT_TIMEOUT | 1 << CTA_EXPECT_ID);
	}
	dump("dump expectations", NFNL_SUBSYS_CTNETLINK_EXP, IPCTNL_MSG_EXP_GET, AF_INET);
	tuple(CTA_EXPECT_MASTER, tcp, 101, false);
	tell("dump those of one connection", fd);
	netfilter_start(NFNL_SUBSYS_CTNETLINK_EXP, IPCTNL_MSG_EXP_GET_STATS_CPU, NLM_F_DUMP, 0, 0);
	TRY(talk(fd));
	expectation(IPCTNL_MSG_EXP_DELETE, 0, 0, 4001);
	tell("delete the expectation", fd);
	netfilter_start(NFNL_SUBSYS_CTNETLINK_EXP, IPCTNL_MSG_EXP_DELETE, 0, AF_INET, 0);
	text_attribute(CTA_EXPECT_HELP_NAME, "sip");
	tell("delete those of another helper", fd);
}

static void policy(int command, int flags, const char *name, const struct kind *kind)
{
	netfilter_start(NFNL_SUBSYS_CTNETLINK_TIMEOUT, command, flags, AF_UNSPEC, 0);
	text_attribute(CTA_TIMEOUT_NAME, name);
	BE16(CTA_TIMEOUT_L3PROTO, kind->family);
	U8(CTA_TIMEOUT_L4PROTO, kind->protocol);
	NEST(CTA_TIMEOUT_DATA)
		BE32(1, 700);
}

static void policies(void)
{
	for (const struct kind *kind = kinds + 1; kind < kinds + COUNT(kinds); kind++) {
		policy(IPCTNL_MSG_TIMEOUT_NEW, CREATE, "short", kind);
		TRY(talk(fd));
		policy(IPCTNL_MSG_TIMEOUT_NEW, NLM_F_REPLACE, "short", kind);
		TRY(talk(fd));
		policy(IPCTNL_MSG_TIMEOUT_GET, 0, "short", kind);
		show("policy", 0);
		policy(IPCTNL_MSG_TIMEOUT_DEFAULT_SET, 0, "", kind);
		TRY(talk(fd));
		policy(IPCTNL_MSG_TIMEOUT_DEFAULT_GET, 0, "", kind);
		show("default", 0);
		policy(IPCTNL_MSG_TIMEOUT_DELETE, 0, "short", kind);
		TRY(talk(fd));
	}
	policy(IPCTNL_MSG_TIMEOUT_DELETE, 0, "kept", tcp);
	tell("delete a policy in use", fd);
	dump("dump policies", NFNL_SUBSYS_CTNETLINK_TIMEOUT, IPCTNL_MSG_TIMEOUT_GET, 0);
}

// User helpers are global, so each instance has its own name.
static void helper(int command, int flags)
{
	netfilter_start(NFNL_SUBSYS_CTHELPER, command, flags, AF_UNSPEC, 0);
	text_attribute(NFCTH_NAME, ID);
	NEST(NFCTH_TUPLE) {
		BE16(NFCTH_TUPLE_L3PROTONUM, AF_INET);
		U8(NFCTH_TUPLE_L4PROTONUM, IPPROTO_UDP);
	}
	if (flags & NLM_F_CREATE)
		BE32(NFCTH_PRIV_DATA_LEN, 8);
	BE32(NFCTH_QUEUE_NUM, 9);
	BE32(NFCTH_STATUS, NFCT_HELPER_STATUS_ENABLED);
	NEST(NFCTH_POLICY) {
		BE32(NFCTH_POLICY_SET_NUM, 1);
		NEST(NFCTH_POLICY_SET1) {
			text_attribute(NFCTH_POLICY_NAME, "media");
			BE32(NFCTH_POLICY_EXPECT_MAX, 4);
			BE32(NFCTH_POLICY_EXPECT_TIMEOUT, 60);
		}
	}
}

static void helpers_and_counters(void)
{
	helper(NFNL_MSG_CTHELPER_NEW, 0);
	tell("change the helper", fd);
	helper(NFNL_MSG_CTHELPER_GET, 0);
	show("helper", 1 << NFCTH_NAME);
	netfilter_start(NFNL_SUBSYS_CTHELPER, NFNL_MSG_CTHELPER_GET, NLM_F_DUMP, 0, 0);
	TRY(talk(fd));

	for (int command = NFNL_MSG_ACCT_NEW; command <= NFNL_MSG_ACCT_DEL; command++) {
		netfilter_start(NFNL_SUBSYS_ACCT, command, command ? 0 : CREATE, 0, 0);
		text_attribute(NFACCT_NAME, "short");
		BE64(NFACCT_BYTES, 100);
		BE64(NFACCT_PKTS, 2);
		BE32(NFACCT_FLAGS, NFACCT_F_QUOTA_PKTS);
		BE64(NFACCT_QUOTA, 5);
		if (TRY(talk(fd)) > 0)
			show_answer(0);
		netfilter_start(NFNL_SUBSYS_ACCT, NFNL_MSG_ACCT_GET, NLM_F_DUMP, 0, 0);
		NEST(NFACCT_FILTER) {
			BE32(NFACCT_FILTER_MASK, NFACCT_F_QUOTA_PKTS);
			BE32(NFACCT_FILTER_VALUE, NFACCT_F_QUOTA_PKTS);
		}
		tell("dump quotas", fd);
	}
}

static void count_events(void)
{
	int count = 0;

	while (recv(events, &answer, sizeof(answer), MSG_DONTWAIT) > 0)
		count++;
	printf("%d events\n", count);
}

void make(void)
{
	fd = netfilter_socket();
	events = netfilter_socket();
	setsockopt(events, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ 1 << 21 }, sizeof(int));
	for (int group = NFNLGRP_CONNTRACK_NEW; group <= NFNLGRP_CONNTRACK_EXP_DESTROY; group++)
		TRY(setsockopt(events, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, &group, sizeof(group)));
	policy(IPCTNL_MSG_TIMEOUT_NEW, CREATE, "kept", tcp);
	tell("add a policy", fd);
	sh("modprobe -a ip{,6}_tables nf_nat nf_conntrack_ftp; frames up\n"
	   "sysctl -q net.netfilter.nf_conntrack_{acct,timestamp,events}=1\n"
	   "rules='*raw\n-A PREROUTING -p tcp -j CT --timeout kept\n-A OUTPUT -j CT --notrack\nCOMMIT\n"
	   "*mangle\n-A PREROUTING -j CONNMARK --set-mark 8\n"
	   "-A PREROUTING -m connlabel --label 1\nCOMMIT'\n"
	   "iptables-legacy-restore <<<$rules; ip6tables-legacy-restore <<<${rules/--timeout kept}");
	helper(NFNL_MSG_CTHELPER_NEW, CREATE);
	tell("add a helper", fd);
	for (const struct kind *kind = kinds; kind < kinds + COUNT(kinds); kind++)
		for (int port = 100; port < 110; port++) {
			connection(IPCTNL_MSG_CT_NEW, CREATE, kind, port);
			details(kind, 1);
			if (kind == tcp)
				NEST(CTA_HELP)
					text_attribute(CTA_HELP_NAME, "ftp");
			TRY(talk(fd));
		}
	expectation(IPCTNL_MSG_EXP_NEW, CREATE, 100, 4000);
	tell("expect", fd);
	count_events();
}

void use(void)
{
	for (const struct kind *kind = kinds; kind < kinds + COUNT(kinds); kind++) {
		connection(IPCTNL_MSG_CT_NEW, 0, kind, 105);
		details(kind, 2);
		BE32(CTA_TIMEOUT, 3000);
		if (kind == tcp)
			NEST(CTA_HELP)
				text_attribute(CTA_HELP_NAME, "ftp");
		TRY(talk(fd));
		connection(IPCTNL_MSG_CT_GET, 0, kind, 105);
		show("changed", VARIES);
	}
	policies();
	expectations();
	helpers_and_counters();

	// Packets make connections too, and take them through their protocols' states.
	sh("frames send >/dev/null; cat /proc/net/stat/nf_conntrack >/dev/null;"
	   "awk '/mark=8/ { $5 = \"\"; sub(/ delta-time.*| use=.*/, \"\"); print }'"
	   " /proc/net/nf_conntrack | sort");
	short_connections();
	while (recv(events, &answer, sizeof(answer), MSG_DONTWAIT) > 0)
		;
}

void destroy(void)
{
	netfilter_start(NFNL_SUBSYS_CTNETLINK_EXP, IPCTNL_MSG_EXP_DELETE, 0, AF_INET, 0);
	tell("flush expectations", fd);
	netfilter_start(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE, 0, AF_UNSPEC, 0);
	tell("flush connections", fd);
	dump("dump all", NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET, AF_UNSPEC);
	count_events();
	netfilter_start(NFNL_SUBSYS_CTHELPER, NFNL_MSG_CTHELPER_DEL, 0, AF_UNSPEC, 0);
	text_attribute(NFCTH_NAME, ID);
	tell("delete the helper", fd);
	sh("iptables-legacy -t raw -F; ip6tables-legacy -t raw -F; frames down");
	netfilter_start(NFNL_SUBSYS_CTNETLINK_TIMEOUT, IPCTNL_MSG_TIMEOUT_DELETE, 0, 0, 0);
	tell("flush policies", fd);
}
