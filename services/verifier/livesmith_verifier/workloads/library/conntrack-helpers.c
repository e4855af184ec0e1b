// FTP, IRC, SIP, TFTP, Amanda, SANE, PPTP and H.323 conversations through a NAT router.
// options: NF_CONNTRACK_FTP NF_CONNTRACK_SIP NF_CONNTRACK_H323 NF_NAT NFT_CT NFT_MASQ VETH
// packages: nftables conntrack
#include "workload.h"

#include <netdb.h>
#include <netinet/in.h>

// The client is in the namespace `peer`. The router gives it the address 10.1.0.100.
#define SERVER "10.1.0.2"
#define ROUTER "10.1.0.100"
// The same as H.323 writes them, before a port; and its protocol identifier and a call's.
#define AT_CLIENT "0a000002"
#define AT_SERVER "0a010002"
#define AT_ROUTER "0a010064"
#define H225 "060008914a0004"
#define CALL "00112233445566778899aabbccddeeff"

static const struct {
	const char *name, *protocol;
	int port;
} helpers[] = {
	{ "ftp", "tcp", 21 },	 { "irc", "tcp", 6667 },      { "sip", "udp", 5060 },
	{ "sip", "tcp", 5060 },	 { "tftp", "udp", 69 },	      { "amanda", "udp", 10080 },
	{ "sane", "tcp", 6566 }, { "pptp", "tcp", 1723 },     { "RAS", "udp", 1719 },
	{ "Q.931", "tcp", 1720 },
};

struct talk {
	int client, server;
};

static struct talk kept;

static struct addrinfo *resolve(const char *host, int port)
{
	static struct addrinfo *address;
	char service[8];

	if (address)
		freeaddrinfo(address);
	sprintf(service, "%d", port);
	if (getaddrinfo(host, service, &(struct addrinfo){ AI_NUMERICHOST }, &address))
		abort();
	return address;
}

static int bound(const char *net, const char *like, int type, int port)
{
	struct addrinfo *any = resolve(strchr(like, ':') ? "::" : "0.0.0.0", port);
	struct timeval patience = { 5 };
	int fd, on = 1;

	enter_net(net);
	fd = TRY(socket(any->ai_family, type | SOCK_CLOEXEC, type == SOCK_RAW ? IPPROTO_GRE : 0));
	enter_net(NULL);
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	// Closing resets the connection, so that its ports can be used again at once.
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	TRY(bind(fd, any->ai_addr, any->ai_addrlen));
	return fd;
}

static void aim(int fd, const char *host, int port)
{
	struct addrinfo *address = resolve(host, port);

	TRY(connect(fd, address->ai_addr, address->ai_addrlen));
}

static struct talk call(const char *from, const char *to, const char *host, int type, int port)
{
	struct talk talk = { bound(from, host, type, port + 20000), bound(to, host, type, port) };
	int listener = talk.server;

	printf("%s port %d\n", host, port);
	if (type == SOCK_STREAM)
		TRY(listen(listener, 1));
	aim(talk.client, host, port);
	if (type == SOCK_STREAM) {
		talk.server = TRY(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
		close(listener);
	} else {
		aim(talk.server, ROUTER, port + 20000);
	}
	return talk;
}

static struct talk dial(int type, int port)
{
	return call("peer", "outside", SERVER, type, port);
}

// The router passes a connection from outside only if a helper expects it.
static struct talk call_back(int port)
{
	return call("outside", "peer", ROUTER, SOCK_STREAM, port);
}

static void hang_up(struct talk talk)
{
	close(talk.client);
	close(talk.server);
}

static struct talk back(struct talk talk)
{
	return (struct talk){ talk.server, talk.client };
}

// Sends a text, and prints it as the helper rewrote it.
static void say(struct talk talk, const char *text)
{
	char heard[2048];
	int size;

	TRY(write(talk.client, text, strlen(text)));
	size = TRY(read(talk.server, heard, sizeof(heard)));
	for (int i = 0; i < size; i++)
		if (heard[i] >= ' ' || heard[i] == '\n')
			putchar(heard[i]);
}

// The same for bytes in hexadecimal, which are padded with zeroes to `size`.
static void say_hex(struct talk talk, int size, const char *hex)
{
	unsigned char bytes[512] = {};
	int given = 0;

	while (sscanf(hex + 2 * given, "%2hhx", bytes + given) == 1)
		given++;
	TRY(write(talk.client, bytes, size ?: given));
	size = TRY(read(talk.server, bytes, sizeof(bytes)));
	for (int i = 0; i < size && i < given; i++)
		printf("%02x", bytes[i]);
	printf(" (%d)\n", size);
}

static void file_transfers(void)
{
	struct talk talk = dial(SOCK_STREAM, 21), data;

	say(back(talk), "220 ready\r\n");
	say(talk, "USER anonymous\r\n");
	say(talk, "PORT 10,0,0,2,23,113\r\n");
	hang_up(call_back(6001));
	say(talk, "EPRT |1|10.0.0.2|6002|\r\n");
	hang_up(call_back(6002));
	say(back(talk), "227 Entering Passive Mode (10,1,0,2,23,115)\r\n");
	hang_up(dial(SOCK_STREAM, 6003));
	say(back(talk), "229 Entering Extended Passive Mode (|||6004|)\r\n");
	hang_up(talk);

	talk = call("peer", "outside", "fd01::2", SOCK_STREAM, 21);
	say(talk, "USER anonymous\r\n");
	say(talk, "EPRT |2|fd00::2|6005|\r\n");
	hang_up(talk);

	// A TFTP server answers from another port.
	talk = dial(SOCK_DGRAM, 69);
	say_hex(talk, 0, "000166696c65006f6374657400");
	data = (struct talk){ bound("outside", SERVER, SOCK_DGRAM, 6006), talk.client };
	aim(data.client, ROUTER, 20069);
	aim(data.server, SERVER, 6006);
	say_hex(data, 0, "0003000141");
	close(data.client);
	hang_up(talk);
}

static void small_protocols(void)
{
	struct talk talk = dial(SOCK_STREAM, 6667);

	say(talk, "NICK alice\r\n");
	say(talk, "PRIVMSG bob :\1DCC SEND file 167772162 6010 100\1\r\n");
	hang_up(call_back(6010));
	say(talk, "PRIVMSG bob :\1DCC CHAT chat 167772162 6011\1\r\n");
	hang_up(talk);

	talk = dial(SOCK_DGRAM, 10080);
	say(talk, "Amanda 2.6 REQ HANDLE 0 SEQ 1\n");
	say(back(talk), "Amanda 2.6 REP HANDLE 0 SEQ 1\nCONNECT DATA 6020 MESG 6021 INDEX 6022\n");
	hang_up(dial(SOCK_STREAM, 6020));
	hang_up(talk);

	talk = dial(SOCK_STREAM, 6566);
	say_hex(talk, 8, "00000007");
	say_hex(back(talk), 16, "000000000000178e");
	hang_up(talk);
}

static void sip(struct talk talk, const char *first, const char *method, const char *self,
		const char *via, const char *transport, int media)
{
	char body[256] = "", text[1024];

	if (media)
		sprintf(body,
			"v=0\r\no=a 1 1 IN IP4 %s\r\ns=-\r\nc=IN IP4 %s\r\nt=0 0\r\n"
			"m=audio %d RTP/AVP 0\r\nm=video %d RTP/AVP 31\r\nc=IN IP4 %s\r\n",
			self, self, media, media + 2, self);
	sprintf(text,
		"%s\r\nVia: SIP/2.0/%s %s:25060;rport=25060;received=%s;maddr=%s\r\n"
		"From: <sip:a@%s>\r\nTo:\r\n <sip:b@" SERVER ">\r\nCall-ID: 7\r\nCSeq: 1 %s\r\n"
		"Contact: <sip:a@%s:25060;transport=%s>;expires=60\r\nExpires: 60\r\n"
		"Content-Length: %zu\r\n\r\n%s",
		first, transport, via, via, via, via, method, via, transport, strlen(body), body);
	say(talk, text);
}

static void telephone(int type, const char *transport)
{
	struct talk talk = dial(type, 5060);
	const char *client = "10.0.0.2";

	sip(talk, "REGISTER sip:" SERVER " SIP/2.0", "REGISTER", client, client, transport, 0);
	sip(back(talk), "SIP/2.0 200 OK", "REGISTER", SERVER, ROUTER, transport, 0);
	sip(talk, "INVITE sip:b@" SERVER " SIP/2.0", "INVITE", client, client, transport, 7000);
	sip(back(talk), "SIP/2.0 200 OK", "INVITE", SERVER, ROUTER, transport, 7010);
	sip(back(talk), "SIP/2.0 200 OK", "UPDATE", SERVER, ROUTER, transport, 7010);
	sip(back(talk), "SIP/2.0 200 OK", "PRACK", SERVER, ROUTER, transport, 0);
	sip(talk, "BYE sip:b@" SERVER " SIP/2.0", "BYE", client, client, transport, 0);
	hang_up(talk);
}

static void tunnel(void)
{
	struct talk talk = dial(SOCK_STREAM, 1723);
	struct talk gre = { bound("peer", SERVER, SOCK_RAW, 0), bound("outside", SERVER, SOCK_RAW, 0) };
	unsigned char packet[64];

	// Start the session, place a call, send a packet each way, and clear the call.
	say_hex(talk, 156, "009c00011a2b3c4d000100000100");
	say_hex(back(talk), 156, "009c00011a2b3c4d00020000010001");
	say_hex(talk, 168, "00a800011a2b3c4d000700000005");
	say_hex(back(talk), 32, "002000011a2b3c4d00080000000954db01");
	aim(gre.client, SERVER, 0);
	aim(gre.server, ROUTER, 0);
	TRY(write(gre.client, "\x30\x01\x88\x0b\0\0\0\x09\0\0\0\1", 12));
	SHOW(read(gre.server, packet, sizeof(packet)));
	TRY(write(gre.server, "\x30\x01\x88\x0b\0\0\x54\xdb\0\0\0\1", 12));
	if (SHOW(read(gre.client, packet, sizeof(packet))) > 27)
		printf("call %d\n", packet[26] << 8 | packet[27]);
	say_hex(talk, 24, "001800011a2b3c4d000f00000009");
	say_hex(talk, 16, "001000011a2b3c4d000c00000005");
	say_hex(back(talk), 148, "009400011a2b3c4d000d0000000904");
	say_hex(talk, 16, "001000011a2b3c4d0003000001");
	say_hex(back(talk), 16, "001000011a2b3c4d0004000001");
	hang_up(gre);
	hang_up(talk);
}

static void say_framed(struct talk talk, const char *hex)
{
	char framed[600];

	sprintf(framed, "0300%04zx%s", 4 + strlen(hex) / 2, hex);
	say_hex(talk, 0, framed);
}

static void say_q931(struct talk talk, int type, const char *hex)
{
	char message[512];

	sprintf(message, "08020001%02x7e%04zx05%s", type, 1 + strlen(hex) / 2, hex);
	say_framed(talk, message);
}

#define CHANNEL "0000640c6013801114000100" AT_CLIENT "1b6c00" AT_CLIENT "1b6d"

static void conference(void)
{
	struct talk ras = dial(SOCK_DGRAM, 1719), q931, h245;

	// Find the gatekeeper, register, ask for admission and for a location.
	say_hex(ras, 0, "00000001" H225 "00" AT_CLIENT "54d70200");
	say_hex(back(ras), 0, "04000001" H225 "00" AT_SERVER "06b7");
	say_hex(ras, 0, "0c000002" H225 "000100" AT_CLIENT "06b80100" AT_CLIENT "54d70200b5000000");
	say_hex(back(ras), 0, "10000002" H225 "0100" AT_ROUTER "06b8000041");
	say_hex(ras, 0, "245000030000004100" AT_SERVER "06b80000" AT_CLIENT "06b80040");
	say_hex(back(ras), 0, "28000003004000" AT_SERVER "06b8");
	say_hex(ras, 0, "480000040000" AT_CLIENT "54d7");
	say_hex(back(ras), 0, "4c000400" AT_SERVER "06b800" AT_SERVER "06b7");

	// Set up a call with a fast start, and open a channel over its control connection.
	q931 = dial(SOCK_STREAM, 1720);
	say_q931(q931, 5,
		 "00c8" H225 "00" AT_CLIENT "17a20200" AT_SERVER "06b800" CALL "003510"
		 "0700" AT_CLIENT "06b81100" CALL "1b0119" CHANNEL);
	say_q931(back(q931), 2, "0140" H225 "0200" AT_SERVER "17a3");
	say_q931(back(q931), 1, "0340" H225 "0200" AT_SERVER "17a3");
	say_q931(back(q931), 7, "0240" H225 "00" AT_SERVER "17a30200" CALL);
	h245 = dial(SOCK_STREAM, 6051);
	say_framed(h245, "03" CHANNEL);
	say_framed(back(h245), "22c000640280101c0000" AT_SERVER "1b7600" AT_SERVER "1b77");
	sh("cut -d ' ' -f 2- /proc/net/nf_conntrack_expect | sort");
	say_hex(ras, 0, "180000050100" AT_CLIENT "06b8");
	hang_up(h245);
	hang_up(q931);
	hang_up(ras);
}

void make(void)
{
	FILE *rules = fopen("rules", "w");

	fprintf(rules, "add table inet router\n"
		       "add chain inet router in { type filter hook prerouting priority 0; }\n"
		       "add chain inet router out { type nat hook postrouting priority 100; }\n"
		       "add rule inet router out oifname veth2 masquerade\n"
		       "add rule inet router in ct state new,related ct mark set 1\n"
		       "add rule inet router in tcp dport 2121 ct mark set 0\n"
		       "add rule inet router in meta l4proto icmpv6 ct mark set 0\n");
	for (size_t i = 0; i < sizeof(helpers) / sizeof(*helpers); i++) {
		fprintf(rules, "add ct helper inet router h%zu { type \"%s\" protocol %s; }\n", i,
			helpers[i].name, helpers[i].protocol);
		fprintf(rules, "add rule inet router in %s dport %d ct helper set \"h%zu\"\n",
			helpers[i].protocol, helpers[i].port, i);
	}
	fprintf(rules, "add rule inet router in tcp dport 2121 ct helper set \"h0\"\n");
	fclose(rules);
	sh("modprobe -a nf_nat_{ftp,irc,sip,tftp,amanda,pptp,h323} nf_conntrack_sane\n"
	   "peer_up; ip netns add outside; nft -f rules\n"
	   "ip -batch - <<END\n"
	   "link add veth2 up type veth peer name veth3 netns outside\n"
	   "address add " ROUTER "/24 dev veth2\naddress add fd01::100/64 dev veth2 nodad\nEND\n"
	   "ip -n outside -batch - <<END\n"
	   "address add " SERVER "/24 dev veth3\naddress add fd01::2/64 dev veth3 nodad\n"
	   "link set veth3 up\nEND\n"
	   "ip -n peer -batch - <<END\n"
	   "route add default via 10.0.0.1\nroute add ::/0 via fd00::1\nEND\n"
	   "await _has_link_local veth2");
	put("/proc/sys/net/ipv4/ip_forward", "1");
	put("/proc/sys/net/ipv6/conf/all/forwarding", "1");
	kept = dial(SOCK_STREAM, 2121);
	say(kept, "USER anonymous\r\n");
}

void use(void)
{
	// This session lasts, and its sequence numbers drift further in each round.
	say(kept, "PORT 10,0,0,2,23,112\r\n");
	say(back(kept), "200 done\r\n");
	hang_up(call_back(6000));

	file_transfers();
	small_protocols();
	telephone(SOCK_DGRAM, "UDP");
	telephone(SOCK_STREAM, "TCP");
	tunnel();
	conference();
	sh("conntrack -D -m 1 &>/dev/null");
}

void destroy(void)
{
	hang_up(kept);
	sh("conntrack -F 2>/dev/null; cat /proc/net/nf_conntrack_expect; nft flush ruleset;"
	   "ip netns del outside; peer_down");
}
