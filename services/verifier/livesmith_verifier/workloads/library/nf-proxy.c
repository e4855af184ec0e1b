// SYN proxies, transparent proxies and fingerprints of senders, in nftables and in iptables.
// options: NFT_SYNPROXY NFT_TPROXY NFT_OSF NFT_SOCKET IP_NF_TARGET_SYNPROXY IP_NF_MANGLE VETH
// packages: nftables iptables
#include "workload.h"

#include <netdb.h>
#include <netinet/in.h>

static const char ruleset[] =
	"table inet proxy {\n"
	"  synproxy front { mss 1460; wscale 7; timestamp sack-perm; }\n"
	"  chain raw { type filter hook prerouting priority raw\n"
	"    iif veth0 tcp dport { 5001, 5003 } tcp flags syn notrack\n"
	"  }\n"
	"  chain divert { type filter hook prerouting priority mangle\n"
	"    meta l4proto { tcp, udp } socket transparent 1 socket wildcard 0 meta mark set 1 accept\n"
	"    meta l4proto { tcp, udp } th dport 81 tproxy to :6000 meta mark set 1 accept\n"
	"    tcp dport 83 tproxy ip to 10.0.0.1:6000 meta mark set 1 accept\n"
	"    tcp dport 83 tproxy ip6 to [fd00::1]:6000 meta mark set 1 accept\n"
	"  }\n"
	"  chain in { type filter hook input priority 0\n"
	"    iif veth0 tcp dport 5001 ct state invalid,untracked synproxy name \"front\"\n"
	"    iif veth0 tcp dport 5003 ct state invalid,untracked synproxy mss 1400\n"
	"    tcp dport 5004 osf ttl loose name \"Linux\" reject with tcp reset\n"
	"    tcp dport 5005 osf version \"Other:1\" reject with tcp reset\n"
	"  }\n"
	"}\n";

static const char tables[] =
	"*raw\n"
	"-A PREROUTING -i veth0 -p tcp --dport 5002 --syn -j CT --notrack\n"
	"COMMIT\n"
	"*mangle\n"
	"-A PREROUTING -i veth0 -m socket --transparent --restore-skmark -j MARK --set-mark 1\n"
	"-A PREROUTING -p tcp --dport 82 -j TPROXY --on-port 6000 --tproxy-mark 1\n"
	"-A PREROUTING -p udp --dport 82 -j TPROXY --on-port 6000 --tproxy-mark 1\n"
	"COMMIT\n"
	"*filter\n"
	"-A INPUT -i veth0 -p tcp --dport 5002 -m state --state UNTRACKED,INVALID"
	" -j SYNPROXY --sack-perm --timestamp --wscale 7 --mss 1460\n"
	"COMMIT\n";

static int listener, receiver;

static int open_socket(const char *host, const char *port, int type, bool serve)
{
	struct addrinfo hints = { AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = type }, *address;
	struct timeval patience = { 10 };
	int fd, on = 1;

	if (getaddrinfo(host, port, &hints, &address))
		abort();
	fd = TRY(socket(address->ai_family, type | SOCK_CLOEXEC, 0));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	if (serve) {
		TRY(setsockopt(fd, SOL_IP, IP_TRANSPARENT, &on, sizeof(on)));
		TRY(bind(fd, address->ai_addr, address->ai_addrlen));
	} else {
		TRY(connect(fd, address->ai_addr, address->ai_addrlen));
	}
	freeaddrinfo(address);
	return fd;
}

// The peer talks to a host that does not exist, and the proxy answers in its name.
static void intercept(const char *host, const char *port, int type)
{
	struct sockaddr_in6 address;
	socklen_t size = sizeof(address);
	char text[16] = "", name[64] = "";
	int client, server = receiver;

	enter_net("peer");
	client = open_socket(host, port, type, false);
	enter_net(NULL);
	TRY(write(client, "hello", 5));
	if (type == SOCK_STREAM)
		server = TRY(accept(listener, NULL, NULL));
	TRY(read(server, text, sizeof(text) - 1));
	if (!getsockname(server, (void *)&address, &size))
		getnameinfo((void *)&address, size, name, sizeof(name), NULL, 0, NI_NUMERICHOST);
	printf("%s port %s: \"%s\" reached %s\n", host, port, text, name);
	if (type == SOCK_STREAM)
		close(server);
	close(client);
}

void make(void)
{
	put("ruleset", "%s", ruleset);
	put("tables", "%s", tables);
	put("fingerprints", "*:64:1:60:M*,S,T,N,W*:Linux:6::Linux\nS4:128:0:44:M*:Other:1::Other\n");
	sh("modprobe -a ip{,6}_tables nfnetlink_osf nft_{synproxy,tproxy,socket,osf,ct,objref}"
	   " nft_reject_inet; peer_up; ip netns attach here $$;"
	   "nfnl_osf -f fingerprints &>/dev/null; nft -f ruleset;"
	   "iptables-legacy-restore tables; ip6tables-legacy-restore tables;"
	   "iptables-legacy -A INPUT -p tcp --dport 5006 -m osf --genre Linux --ttl 1 -j REJECT;"
	   "ip rule add fwmark 1 table 9; ip -6 rule add fwmark 1 table 9;"
	   "ip -batch - <<<$'route add local 0.0.0.0/0 dev lo table 9\\n"
	   "route add local ::/0 dev lo table 9';"
	   "ip -n peer -batch - <<<$'route add default via 10.0.0.1\\nroute add ::/0 via fd00::1'");
	put("/proc/sys/net/netfilter/nf_conntrack_tcp_loose", "0");
	put("/proc/sys/net/ipv4/icmp_ratemask", "0");
	listener = open_socket("::", "6000", SOCK_STREAM, true);
	receiver = open_socket("::", "6000", SOCK_DGRAM, true);
	TRY(listen(listener, 8));
}

void use(void)
{
	static const char *const ports[] = { "81", "82", "83" };

	for (int i = 0; i < 3; i++) {
		intercept("10.7.0.1", ports[i], SOCK_STREAM);
		intercept("fd07::1", ports[i], SOCK_STREAM);
	}
	for (int i = 0; i < 2; i++) {
		intercept("10.7.0.1", ports[i], SOCK_DGRAM);
		intercept("fd07::1", ports[i], SOCK_DGRAM);
	}
	// The ports 5004 and 5006 refuse Linux.
	sh("for port in 500{1..6}; do"
	   "  in_peer traffic -n here -c 2 -p $port tcp:10.0.0.1 tcp:fd00::1; "
	   "done; nft list table inet proxy; cat /proc/net/stat/synproxy >/dev/null");
}

void destroy(void)
{
	close(listener);
	close(receiver);
	sh("nft flush ruleset; iptables-legacy -F; ip6tables-legacy -F; ip netns del here; peer_down");
}
