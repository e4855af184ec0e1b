// Sends Ethernet frames through tap devices, and prints what the kernel made of each.
//
// A tap handles a frame within write(), so that a drop is known at once and nothing is timed.
//
//   frames up [-p] [COUNT]     makes tap0, tap1... (3) with 10.N.0.1/24 and fd0N::1/64, a neighbour
//                              at .2 and ::2, and forwarding; with -p they are plain, without IP
//   frames down                removes them
//   frames send [OPTION...] [PATTERN...]
//                              sends the samples whose names match, from the neighbour on tap0 to
//                              the one on tap1
//       -l  to this host       -b  to 10.0.0.3, as across a bridge
//       -o  out of the tap, through its qdisc, and not into it
//       -f  reads the frames from standard input, in the form of `samples` below
//       -q  leaves out the ports and the digest, for where the kernel picks something at random
//   frames queue TAP...        sends out one full frame, then 8 of each of the UDP flows a to d,
//                              which have the ports 5001 to 5004, and priorities and marks 1 to 4
//   frames drain [-o] TAP...   waits until the qdisc is empty, and counts what left; -o: in order,
//                              with a capital for a frame that was marked as congested
//
// `up` changes the IPv6 defaults for later devices, so call peer_up before it.
//
// A tbf at the root with the handle ff: is a gate. `queue` shuts it, so that the frames stay in the
// qdisc under it for some minutes, and `drain` opens it.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/virtio_net.h>

#define MAX_TAPS 32
#define RANKS 5
#define FIRST_SOCKET 100
#define FIRST_TAP (FIRST_SOCKET + RANKS)
#define HOLDER "/run/frames"
#define GATE 0xff0000
#define ROOM 16384

// A name, then the layers from the outside in, each with its settings after commas.
static const char samples[] =
	"tcp4-syn ip,df=1 tcp,flags=0xc2,seq=100,opts=020405b40402080a000000010000000001030307\n"
	"tcp4-synack eth,tap=1 ip,df=1 tcp,flags=0x52,seq=500,ack=101,opts=020405b401030307\n"
	"tcp4-ack ip,df=1 tcp,flags=0x10,seq=101,ack=501\n"
	"tcp4-data ip,df=1,tos=2 tcp,flags=0x18,seq=101,ack=501 data,len=100\n"
	"tcp4-gso eth,gso=1000 ip,df=1 tcp,flags=0x18,seq=201,ack=501 data,len=2500\n"
	"tcp4-sack eth,tap=1 ip tcp,flags=0x10,seq=501,ack=201,opts=0101050a000004b100000899\n"
	"tcp4-fin ip,df=1 tcp,flags=0x11,seq=2701,ack=501\n"
	"tcp4-reset eth,tap=1 ip tcp,flags=0x14,seq=501,ack=2702\n"
	"tcp4-bare ip tcp,sport=40001,dport=443,flags=2,seq=100\n"
	"tcp6-syn ip6 tcp,flags=0xc2,seq=100,opts=020405a00402080a000000010000000001030307\n"
	"tcp6-synack eth,tap=1 ip6 tcp,flags=0x52,seq=500,ack=101,opts=020405a001030307\n"
	"tcp6-ack ip6 tcp,flags=0x10,seq=101,ack=501\n"
	"tcp6-data ip6,tos=2 tcp,flags=0x18,seq=101,ack=501 data,len=100\n"
	"tcp6-gso eth,gso=1000 ip6 tcp,flags=0x18,seq=201,ack=501 data,len=2500\n"
	"tcp6-reset ip6 tcp,flags=0x14,seq=2701,ack=501\n"
	"udp4 ip,tos=0x28 udp,dport=53 data,len=64\n"
	"udp4-reply eth,tap=1 ip udp,sport=53 data,len=80\n"
	"udp4-options ip,opts=940400000707040000000001 udp,dport=54 data\n"
	"udp4-fragments eth,split=1000 ip udp,dport=55 data,len=2400\n"
	"udp4-last-hop ip,ttl=1 udp,dport=56 data\n"
	"udp6 ip6,tos=0x28 udp,dport=53 data,len=64\n"
	"udp6-reply eth,tap=1 ip6 udp,sport=53 data,len=80\n"
	"udp6-options ip6 ext,type=0,hex=00010400000000 ext,type=60,hex=001e0200000100"
	" udp,dport=54 data\n"
	"udp6-fragments eth,split=1000 ip6 udp,dport=55 data,len=2400\n"
	"udp6-last-hop ip6,ttl=1 udp,dport=56 data\n"
	"udp6-routing ip6 ext,type=43,hex=02000000000000fd090000000000000000000000000001"
	" udp,dport=57 data\n"
	"udp6-segments ip6 ext,type=43,hex=02040000000007fd010000000000000000000000000002"
	" udp,dport=58 data\n"
	"icmp4-echo ip icmp,type=8 data\n"
	"icmp4-reply eth,tap=1 ip icmp,type=0 data\n"
	"icmp4-error eth,tap=1 ip icmp,type=3,code=3,rest=0 ip,back=1 udp,dport=53 data\n"
	"icmp6-echo ip6 icmp6,type=128 data\n"
	"icmp6-reply eth,tap=1 ip6 icmp6,type=129 data\n"
	"icmp6-error eth,tap=1 ip6 icmp6,type=1,code=4,rest=0 ip6,back=1 udp,dport=53 data\n"
	"udplite4 ip udplite data\n"
	"udplite6 ip6 udplite data\n"
	"sctp4-init ip sctp raw,hex=010000140000000700010000000a000a00000001\n"
	"sctp4-initack eth,tap=1 ip sctp,tag=7"
	" raw,hex=0200001c0000000900010000000a000a000000010007000801020304\n"
	"sctp4-cookie ip sctp,tag=9 raw,hex=0a00000801020304\n"
	"sctp4-cookieack eth,tap=1 ip sctp,tag=7 raw,hex=0b000004\n"
	"sctp4-data ip sctp,tag=9 raw,hex=00030030000000010000000000000000 data\n"
	"sctp4-abort ip sctp,tag=9 raw,hex=06000004\n"
	"sctp6-init ip6 sctp raw,hex=010000140000000700010000000a000a00000001\n"
	"dccp4-request ip dccp,type=0,opts=0000002a20040102\n"
	"dccp4-response eth,tap=1 ip dccp,type=1,opts=00000000000000010000002a\n"
	"dccp6-request ip6 dccp,type=0,opts=0000002a\n"
	"esp4 ip raw,type=50,hex=0000010000000001 data\n"
	"esp6 ip6 raw,type=50,hex=0000010000000001 data\n"
	"ah4 ip ext,type=51,hex=0400000000020000000001000000000000000000000000 udp data\n"
	"ah6 ip6 ext,type=51,hex=0400000000020000000001000000000000000000000000 udp data\n"
	"ipcomp4 ip raw,type=108,hex=11000002 data\n"
	"l2tp4 ip raw,type=115,hex=00000005 data\n"
	"gre4 ip raw,type=47,hex=2000080000000007 ip udp data\n"
	"mobility6 ip6 raw,type=135,hex=3b00000000000000\n"
	"vlan4 vlan,id=10,prio=3 ip udp,dport=60 data\n"
	"vlan6 vlan,id=10 ip6 tcp,dport=60,flags=2\n"
	"qinq4 vlan,id=20,type=0x88a8 vlan,id=10 ip udp,dport=61 data\n"
	"mpls4 raw,type=0x8847,hex=00064040000c8140 ip udp,dport=62 data\n"
	"pppoe4 raw,type=0x8864,hex=11000007003e0021 ip udp,dport=63 data\n"
	"arp-request eth,dst=ff:ff:ff:ff:ff:ff arp,op=1\n"
	"arp-reply arp,op=2\n"
	"multicast4 eth,dst=01:00:5e:01:01:01 ip,dst=239.1.1.1 udp,dport=64 data\n"
	"llc raw,type=40,hex=aaaa030000000805 data\n";

typedef unsigned char byte;

static int taps[MAX_TAPS], tap_count, sockets[RANKS];
static bool to_local, bridged, outward, terse;

// The frame being built, after the header that tells of its segmentation.
static struct {
	struct virtio_net_hdr offload;
	byte bytes[ROOM];
} frame;

// What a layer takes from the layers around it.
struct path {
	int tap, address_size;
	bool back;
	byte source[16], destination[16];
};

static void put16(byte *at, unsigned value)
{
	at[0] = value >> 8;
	at[1] = value;
}

static void put32(byte *at, unsigned value)
{
	put16(at, value >> 16);
	put16(at + 2, value);
}

static unsigned get16(const byte *at)
{
	return at[0] << 8 | at[1];
}

static unsigned sum(const byte *at, int size, unsigned total)
{
	for (int i = 0; i < size; i++)
		total += i % 2 ? at[i] : at[i] << 8;
	while (total >> 16)
		total = (total & 0xffff) + (total >> 16);
	return total;
}

static unsigned crc32c(const byte *at, int size)
{
	unsigned crc = ~0u;

	for (int i = 0; i < size; i++) {
		crc ^= at[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
	}
	return ~crc;
}

static const char *setting(const char *layer, const char *key)
{
	static char value[1024];
	size_t size = strlen(key);

	for (const char *at = layer; (at = strchr(at, ',')); at++)
		if (!strncmp(at + 1, key, size) && at[size + 1] == '=') {
			at += size + 2;
			snprintf(value, sizeof(value), "%.*s", (int)strcspn(at, ","), at);
			return value;
		}
	return NULL;
}

static unsigned number(const char *layer, const char *key, unsigned otherwise)
{
	const char *value = setting(layer, key);

	return value ? strtoul(value, NULL, 0) : otherwise;
}

static int hex(const char *layer, const char *key, byte *at)
{
	const char *value = setting(layer, key);
	int size = 0;

	while (value && sscanf(value + 2 * size, "%2hhx", at + size) == 1)
		size++;
	return size;
}

static bool is(const char *layer, const char *name)
{
	return strcspn(layer, ",") == strlen(name) && !strncmp(layer, name, strlen(name));
}

// Each end is a host's number in a network's number.
struct end {
	int network, host;
};

static struct end sender(int tap)
{
	return bridged ? (struct end){ 0, 2 + tap } : (struct end){ tap, 2 };
}

static struct end receiver(int tap)
{
	return to_local ? (struct end){ sender(tap).network, 1 } : sender(!tap);
}

static void address(const char *layer, const char *key, struct end end, int size, byte *at)
{
	const char *value = setting(layer, key);

	memset(at, 0, size);
	at[0] = size == 4 ? 10 : 0xfd;
	at[1] = end.network;
	at[size - 1] = end.host;
	if (value && inet_pton(size == 4 ? AF_INET : AF_INET6, value, at) != 1)
		errx(2, "not an address: %s", value);
}

static void mac(const char *layer, const char *key, struct end end, byte *at)
{
	const char *value = setting(layer, key);

	memcpy(at, (byte[]){ 2, 0, 0, 0, end.network, end.host }, 6);
	if (value && !ether_aton_r(value, (struct ether_addr *)at))
		errx(2, "not a MAC address: %s", value);
}

static int build(char **layers, byte *at, struct path path, unsigned *type);

static int build_ip(char **layers, byte *at, struct path path, unsigned *type)
{
	const char *layer = *layers;
	bool six = is(layer, "ip6"), back = number(layer, "back", 0);
	int header = six ? 40 : 20 + hex(layer, "opts", at + 20), size;
	struct end from = sender(path.tap), to = receiver(path.tap);
	unsigned inner;

	path.back ^= back;
	path.address_size = six ? 16 : 4;
	address(layer, "src", back ? to : from, path.address_size, path.source);
	address(layer, "dst", back ? from : to, path.address_size, path.destination);
	memcpy(at + (six ? 8 : 12), path.source, path.address_size);
	memcpy(at + (six ? 24 : 16), path.destination, path.address_size);
	size = build(layers + 1, at + header, path, &inner);
	if (six) {
		put32(at, 6 << 28 | number(layer, "tos", 0) << 20);
		put16(at + 4, size);
		at[6] = inner;
		at[7] = number(layer, "ttl", 64);
	} else {
		at[0] = 0x40 | header / 4;
		at[1] = number(layer, "tos", 0);
		put16(at + 2, header + size);
		put16(at + 4, 1);
		put16(at + 6, number(layer, "df", 0) << 14);
		at[8] = number(layer, "ttl", 64);
		at[9] = inner;
		put16(at + 10, ~sum(at, header, 0));
	}
	*type = six ? ETH_P_IPV6 : ETH_P_IP;
	return header + size;
}

static int build_transport(char **layers, byte *at, struct path path, unsigned *type)
{
	const char *layer = *layers;
	int header = 8, checksum = 6, size;
	unsigned inner, pseudo;

	put16(at, number(layer, "sport", path.back ? 80 : 40000));
	put16(at + 2, number(layer, "dport", path.back ? 40000 : 80));
	if (is(layer, "tcp")) {
		*type = IPPROTO_TCP;
		checksum = 16;
		header = 20 + hex(layer, "opts", at + 20);
		put32(at + 4, number(layer, "seq", 1));
		put32(at + 8, number(layer, "ack", 0));
		put16(at + 12, header / 4 << 12 | number(layer, "flags", 0x10));
		put16(at + 14, 30000);
	} else if (is(layer, "dccp")) {
		*type = IPPROTO_DCCP;
		header = 16 + hex(layer, "opts", at + 16);
		at[4] = header / 4;
		at[8] = number(layer, "type", 0) << 1 | 1;
		at[15] = 1;
	} else if (is(layer, "sctp")) {
		*type = IPPROTO_SCTP;
		header = 12;
		put32(at + 4, number(layer, "tag", 0));
	} else if (is(layer, "icmp") || is(layer, "icmp6")) {
		*type = is(layer, "icmp") ? IPPROTO_ICMP : IPPROTO_ICMPV6;
		checksum = 2;
		put32(at, number(layer, "type", 0) << 24 | number(layer, "code", 0) << 16);
		put32(at + 4, number(layer, "rest", 0x70001));
	} else if (is(layer, "udp") || is(layer, "udplite")) {
		*type = is(layer, "udp") ? IPPROTO_UDP : IPPROTO_UDPLITE;
	} else {
		errx(2, "not a layer: %s", layer);
	}
	size = header + build(layers + 1, at + header, path, &inner);
	if (*type == IPPROTO_UDP)
		put16(at + 4, size);
	pseudo = sum(path.source, path.address_size, *type + size);
	pseudo = sum(path.destination, path.address_size, pseudo);
	if (*type == IPPROTO_SCTP) {
		put32(at + 8, __builtin_bswap32(crc32c(at, size)));
	} else if (frame.offload.gso_size) {
		frame.offload.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
		frame.offload.gso_type = path.address_size == 4 ? VIRTIO_NET_HDR_GSO_TCPV4 :
								  VIRTIO_NET_HDR_GSO_TCPV6;
		frame.offload.csum_start = at - frame.bytes;
		frame.offload.csum_offset = checksum;
		frame.offload.hdr_len = frame.offload.csum_start + header;
		put16(at + checksum, pseudo);
	} else {
		put16(at + checksum, ~sum(at, size, *type == IPPROTO_ICMP ? 0 : pseudo));
	}
	return size;
}

// Gives the size of the layers, and in `type` the number by which the one outside names them.
static int build(char **layers, byte *at, struct path path, unsigned *type)
{
	const char *layer = *layers;
	unsigned inner;
	int size;

	*type = IPPROTO_NONE;
	if (!layer)
		return 0;
	if (is(layer, "ip") || is(layer, "ip6"))
		return build_ip(layers, at, path, type);
	if (is(layer, "data")) {
		size = number(layer, "len", 32);
		if (size > ROOM / 2)
			errx(2, "too long: %s", layer);
		for (int i = 0; i < size; i++)
			at[i] = 'a' + i % 26;
	} else if (is(layer, "raw")) {
		size = hex(layer, "hex", at);
		size += build(layers + 1, at + size, path, &inner);
		*type = number(layer, "type", 0);
	} else if (is(layer, "ext")) {
		size = 1 + hex(layer, "hex", at + 1);
		size += build(layers + 1, at + size, path, &inner);
		at[0] = inner;
		*type = number(layer, "type", 0);
	} else if (is(layer, "vlan")) {
		size = 4 + build(layers + 1, at + 4, path, &inner);
		put32(at, number(layer, "prio", 0) << 29 | number(layer, "id", 10) << 16 | inner);
		*type = number(layer, "type", ETH_P_8021Q);
	} else if (is(layer, "arp")) {
		size = 28;
		put32(at, 1 << 16 | ETH_P_IP);
		put32(at + 4, 0x06040000 | number(layer, "op", 1));
		mac(layer, "sha", sender(path.tap), at + 8);
		address(layer, "src", sender(path.tap), 4, at + 14);
		address(layer, "dst", receiver(path.tap), 4, at + 24);
		*type = ETH_P_ARP;
	} else {
		return build_transport(layers, at, path, type);
	}
	return size;
}

// Builds `frame` from a line. Gives its size, its tap, and the size of its fragments or 0.
static int build_frame(char *line, int *tap, int *split)
{
	char *words[16] = {}, **layers = words;
	const char *eth = "eth";
	unsigned type;
	int size;

	for (int i = 0; i < 15 && (words[i] = strtok(i ? NULL : line, " \t\n")); i++)
		;
	if (*layers && is(*layers, "eth"))
		eth = *layers++;
	memset(&frame, 0, sizeof(frame));
	*tap = number(eth, "tap", 0);
	*split = number(eth, "split", 0);
	if (*tap >= tap_count)
		errx(2, "there is no tap%d", *tap);
	frame.offload.gso_size = number(eth, "gso", 0);
	mac(eth, "dst", bridged ? receiver(*tap) : (struct end){ *tap, 1 }, frame.bytes);
	mac(eth, "src", sender(*tap), frame.bytes + 6);
	size = build(layers, frame.bytes + 14, (struct path){ .tap = *tap, .back = *tap }, &type);
	put16(frame.bytes + 12, type);
	return 14 + size;
}

static int tap_index(int tap)
{
	char name[IFNAMSIZ];

	snprintf(name, sizeof(name), "tap%d", tap);
	return if_nametoindex(name);
}

// The holder keeps these too, because closing one waits for an RCU grace period.
static int packet_socket(int rank)
{
	int fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0), on = 1, room = 1 << 23;

	if (fd < 0 || setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room)) ||
	    setsockopt(fd, SOL_SOCKET, SO_PRIORITY, &rank, sizeof(rank)) ||
	    setsockopt(fd, SOL_SOCKET, SO_MARK, &rank, sizeof(rank)))
		err(1, "packet socket");
	return fd;
}

static bool send_out(int rank, int index, int size)
{
	struct sockaddr_ll to = { AF_PACKET, htons(get16(frame.bytes + 12)), index };
	int fd = sockets[rank];

	return sendto(fd, &frame, sizeof(frame.offload) + size, 0, (void *)&to, sizeof(to)) > 0;
}

static void transmit(int tap, int size)
{
	if (outward ? !send_out(0, tap_index(tap), size) :
		      write(taps[tap], &frame, sizeof(frame.offload) + size) < 0)
		printf(" %s", strerrorname_np(errno));
	// A busy kernel leaves the rest of the frame's way to this CPU's softirq thread.
	sched_yield();
}

static void transmit_fragments(int tap, int size, int split)
{
	byte *ip = frame.bytes + 14, payload[ROOM], protocol = ip[6];
	bool six = ip[0] >> 4 == 6;
	int header = six ? 40 : 20;

	size -= 14 + header;
	memcpy(payload, ip + header, size);
	for (int offset = 0; offset < size; offset += split) {
		bool more = offset + split < size;
		int part = more ? split : size - offset;

		if (six) {
			put16(ip + 4, 8 + part);
			ip[6] = IPPROTO_FRAGMENT;
			put32(ip + 40, protocol << 24 | offset | more);
			put32(ip + 44, 1);
		} else {
			put16(ip + 2, 20 + part);
			put16(ip + 6, more << 13 | offset / 8);
			put16(ip + 10, 0);
			put16(ip + 10, ~sum(ip, 20, 0));
		}
		memcpy(ip + (six ? 48 : 20), payload + offset, part);
		transmit(tap, 14 + (six ? 48 : 20) + part);
	}
}

// Gives the size of the next frame that left by a tap, which is then in `frame`, or 0.
static int receive(int tap)
{
	int size = read(taps[tap], &frame, sizeof(frame));

	return size < 0 ? 0 : size - (int)sizeof(frame.offload);
}

// Whether this is multicast membership or neighbour discovery, which timers send.
static bool is_chatter(void)
{
	byte *ip = frame.bytes + 14;

	if (get16(ip - 2) == ETH_P_IP)
		return ip[9] == IPPROTO_IGMP;
	return get16(ip - 2) == ETH_P_IPV6 && ip[24] == 0xff && ip[25] == 2;
}

// Prints a frame, with a digest of all but the fields that the kernel fills at random.
static void describe(int tap, int size)
{
	byte *ip = frame.bytes + 14, *next;
	char from[INET6_ADDRSTRLEN], to[INET6_ADDRSTRLEN];
	int protocol;

	printf(" [tap%d %d", tap, size);
	for (; get16(ip - 2) == ETH_P_8021Q || get16(ip - 2) == ETH_P_8021AD; ip += 4)
		printf(" vlan %d", get16(ip) & 0xfff);
	if (get16(ip - 2) == ETH_P_IP) {
		next = ip + (ip[0] & 15) * 4;
		protocol = get16(ip + 6) & 0x1fff ? 0 : ip[9];
		printf(" %s>%s", inet_ntop(AF_INET, ip + 12, from, sizeof(from)),
		       inet_ntop(AF_INET, ip + 16, to, sizeof(to)));
		if (sum(ip, next - ip, 0) != 0xffff)
			printf(" bad checksum");
		put16(ip + 4, 0);
		put16(ip + 10, 0);
	} else if (get16(ip - 2) == ETH_P_IPV6) {
		next = ip + 40;
		protocol = ip[6];
		printf(" %s>%s", inet_ntop(AF_INET6, ip + 8, from, sizeof(from)),
		       inet_ntop(AF_INET6, ip + 24, to, sizeof(to)));
		put32(ip, (get16(ip) & 0xfff0) << 16);
		if (protocol == IPPROTO_FRAGMENT)
			put32(next + 4, 0);
	} else {
		next = ip;
		protocol = 0;
		printf(" type %04x", get16(ip - 2));
	}
	if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6)
		printf(" icmp %d/%d", next[0], next[1]);
	if (protocol == IPPROTO_TCP)
		printf(" flags %02x", next[13]);
	if (!terse && (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP))
		printf(" %d>%d", get16(next), get16(next + 2));
	if (!terse)
		printf(" #%06x", crc32c(frame.bytes, size) >> 8);
	printf("]");
}

static void send_lines(FILE *lines, char **patterns)
{
	char line[4096];

	for (int tap = 0; tap < tap_count; tap++)
		while (receive(tap))
			;
	while (fgets(line, sizeof(line), lines)) {
		char *rest = line + strspn(line, " \t"), *name = strsep(&rest, " ");
		bool wanted = !*patterns;
		int tap, split, size;

		for (char **pattern = patterns; *pattern; pattern++)
			wanted |= !fnmatch(*pattern, name, 0);
		if (!wanted || !rest)
			continue;
		printf("%s:", name);
		size = build_frame(rest, &tap, &split);
		if (split)
			transmit_fragments(tap, size, split);
		else
			transmit(tap, size);
		for (tap = 0; tap < tap_count; tap++)
			while ((size = receive(tap)))
				if (!is_chatter())
					describe(tap, size);
		printf("\n");
	}
}

static int build_datagram(int port, int tos, int payload)
{
	char line[80];
	int tap, split;

	snprintf(line, sizeof(line), "ip,tos=%d udp,dport=%d data,len=%d", tos, port, payload);
	return build_frame(line, &tap, &split);
}

static int routing_socket(void)
{
	static int fd;

	if (!fd && (fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)) < 0)
		err(1, "netlink socket");
	return fd;
}

// Gives the handle of the root qdisc.
static unsigned root_qdisc(int index, struct tc_stats *stats)
{
	struct {
		struct nlmsghdr header;
		struct tcmsg qdisc;
		byte attributes[8192];
	} message = {
		{ NLMSG_LENGTH(sizeof(struct tcmsg)), RTM_GETQDISC, NLM_F_REQUEST | NLM_F_ECHO },
		{ .tcm_ifindex = index, .tcm_parent = TC_H_ROOT },
	};
	struct rtattr *attribute = (void *)message.attributes;
	int size;

	send(routing_socket(), &message, message.header.nlmsg_len, 0);
	size = recv(routing_socket(), &message, sizeof(message), MSG_DONTWAIT);
	size -= NLMSG_LENGTH(sizeof(struct tcmsg));
	if (message.header.nlmsg_type == RTM_NEWQDISC)
		for (; RTA_OK(attribute, size); attribute = RTA_NEXT(attribute, size))
			if (attribute->rta_type == TCA_STATS) {
				memcpy(stats, RTA_DATA(attribute), sizeof(*stats));
				return message.qdisc.tcm_handle;
			}
	errx(1, "the root qdisc has no statistics");
}

// A shut gate has tokens for one full frame, and then gains a byte a second.
static void set_gate(int index, bool open)
{
	struct {
		struct nlmsghdr header;
		struct tcmsg qdisc;
		struct rtattr options, parameters_header;
		struct tc_tbf_qopt parameters;
		struct rtattr burst_header;
		unsigned burst;
	} message = {
		{ sizeof(message), RTM_NEWQDISC, NLM_F_REQUEST | NLM_F_ACK },
		{ .tcm_ifindex = index, .tcm_handle = GATE, .tcm_parent = TC_H_ROOT },
		{ RTA_LENGTH(RTA_LENGTH(sizeof(message.parameters)) + RTA_LENGTH(4)), TCA_OPTIONS },
		{ RTA_LENGTH(sizeof(message.parameters)), TCA_TBF_PARMS },
		{ .rate = { .linklayer = TC_LINKLAYER_ETHERNET, .rate = open ? 1 << 30 : 1 },
		  .limit = 1 << 20 },
		{ RTA_LENGTH(4), TCA_TBF_BURST },
		open ? 1 << 20 : 1600,
	};
	struct tc_stats stats;

	if (root_qdisc(index, &stats) != GATE)
		return;
	send(routing_socket(), &message, sizeof(message), 0);
	recv(routing_socket(), &message, sizeof(message), 0);
	errno = -((struct nlmsgerr *)NLMSG_DATA(&message))->error;
	if (errno)
		err(1, "the gate");
}

static void queue(const char *name)
{
	static const int tos[] = { 0x02, 0x22, 0x88, 0xb8 };
	int index = if_nametoindex(name), refused = 0;

	// A shaper under the gate must have recovered from its last frame, to pass the full one.
	usleep(3000);
	set_gate(index, false);
	refused += !send_out(1, index, build_datagram(5000, 0, 1472));
	for (int flow = 0; flow < 4; flow++) {
		int size = build_datagram(5001 + flow, tos[flow], 758 + 100 * flow);

		for (int i = 0; i < 8; i++)
			refused += !send_out(flow + 1, index, size);
	}
	printf("%s: %d refused\n", name, refused);
}

static void drain(const char *name, bool in_order)
{
	int index = if_nametoindex(name), tap = atoi(name + 3), counts[4] = {};
	struct tc_stats left;

	set_gate(index, true);
	// A qdisc whose rate was raised runs again only when it is given a frame.
	send_out(0, index, build_datagram(5000, 0, 32));
	for (int tries = 0; root_qdisc(index, &left), left.qlen && tries < 2000; tries++)
		usleep(5000);
	printf("%s: ", name);
	while (receive(tap)) {
		unsigned flow = get16(frame.bytes + 36) - 5001;

		if (flow < 4) {
			counts[flow]++;
			if (in_order)
				putchar(((frame.bytes[15] & 3) == 3 ? 'A' : 'a') + flow);
		}
	}
	printf(" a=%d b=%d c=%d d=%d, %u left\n", counts[0], counts[1], counts[2], counts[3],
	       left.qlen);
}

static void set(const char *name, const char *value)
{
	char path[128];
	int fd;

	snprintf(path, sizeof(path), "/proc/sys/net/%s", name);
	fd = open(path, O_WRONLY);
	if (fd < 0 || dprintf(fd, "%s\n", value) < 0)
		warn("%s", path);
	close(fd);
}

// The taps last as long as a process that does nothing but hold them open.
static void up(int count, bool plain)
{
	FILE *ip, *note;
	pid_t holder;

	if (count < 1 || count > (plain ? MAX_TAPS : 10))
		errx(2, "cannot make %d taps", count);
	set("ipv6/conf/default/disable_ipv6", plain ? "1" : "0");
	set("ipv6/conf/default/addr_gen_mode", "1");
	set("ipv6/conf/default/accept_dad", "0");
	set("ipv6/conf/default/mldv2_unsolicited_report_interval", "1");
	set("ipv6/conf/all/forwarding", "1");
	set("ipv6/icmp/ratemask", "");
	set("ipv4/conf/all/send_redirects", "0");
	set("ipv4/conf/default/send_redirects", "0");
	set("ipv4/ip_forward", "1");
	set("ipv4/icmp_ratemask", "0");
	for (int tap = 0; tap < count; tap++) {
		struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
		int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

		snprintf(request.ifr_name, IFNAMSIZ, "tap%d", tap);
		if (fd < 0 || ioctl(fd, TUNSETIFF, &request))
			err(1, "tap%d", tap);
		dup2(fd, FIRST_TAP + tap);
		close(fd);
	}
	for (int rank = 0; rank < RANKS; rank++)
		dup2(packet_socket(rank), FIRST_SOCKET + rank);
	holder = fork();
	if (holder < 0)
		err(1, "fork");
	if (!holder) {
		close_range(0, FIRST_SOCKET - 1, 0);
		for (;;)
			pause();
	}
	note = fopen(HOLDER, "w");
	ip = popen("exec ip -force -batch -", "w");
	if (!note || !ip)
		err(1, "up");
	fprintf(note, "%d %d\n", holder, count);
	fclose(note);
	for (int n = 0; n < count; n++) {
		fprintf(ip, "link set tap%d address 02:00:00:00:%02x:01 up\n", n, n);
		if (plain)
			continue;
		fprintf(ip, "address add 10.%d.0.1/24 dev tap%d\n", n, n);
		fprintf(ip, "address add fd0%d::1/64 dev tap%d nodad\n", n, n);
		for (int host = 2; host < 5; host++) {
			fprintf(ip, "neighbour add 10.%d.0.%d dev tap%d", n, host, n);
			fprintf(ip, " lladdr 02:00:00:00:%02x:%02x\n", n, host);
			fprintf(ip, "neighbour add fd0%d::%d dev tap%d", n, host, n);
			fprintf(ip, " lladdr 02:00:00:00:%02x:%02x\n", n, host);
		}
	}
	if (pclose(ip))
		errx(1, "ip failed");
}

static int find_holder(void)
{
	FILE *note = fopen(HOLDER, "r");
	int pid, fd;

	if (!note || fscanf(note, "%d %d", &pid, &tap_count) != 2)
		errx(1, "there are no taps");
	fd = syscall(SYS_pidfd_open, pid, 0);
	if (fd < 0)
		err(1, "the holder of the taps");
	return fd;
}

int main(int argc, char **argv)
{
	const char *command = argc > 1 ? argv[1] : "";
	bool plain = false, from_input = false;
	int option, holder;
	cpu_set_t first;

	for (optind = 2; argc > 1 && (option = getopt(argc, argv, "plbofq")) != -1;) {
		if (option == '?')
			return 2;
		plain |= option == 'p';
		to_local |= option == 'l';
		bridged |= option == 'b';
		outward |= option == 'o';
		from_input |= option == 'f';
		terse |= option == 'q';
	}
	if (!strcmp(command, "up")) {
		up(optind < argc ? atoi(argv[optind]) : 3, plain);
		return 0;
	}
	holder = find_holder();
	if (!strcmp(command, "down")) {
		syscall(SYS_pidfd_send_signal, holder, SIGKILL, NULL, 0);
		poll(&(struct pollfd){ holder, POLLIN }, 1, -1);
		return unlink(HOLDER) != 0;
	}
	for (int tap = 0; tap < tap_count; tap++)
		if ((taps[tap] = syscall(SYS_pidfd_getfd, holder, FIRST_TAP + tap, 0)) < 0)
			err(1, "tap%d", tap);
	for (int rank = 0; rank < RANKS; rank++)
		if ((sockets[rank] = syscall(SYS_pidfd_getfd, holder, FIRST_SOCKET + rank, 0)) < 0)
			err(1, "packet socket");

	// On one CPU, the timers that a frame starts cannot run beside this process or a later one.
	CPU_ZERO(&first);
	CPU_SET(0, &first);
	sched_setaffinity(0, sizeof(first), &first);
	if (!strcmp(command, "send"))
		send_lines(from_input ? stdin : fmemopen((void *)samples, sizeof(samples) - 1, "r"),
			   argv + optind);
	else if (!strcmp(command, "queue"))
		while (optind < argc)
			queue(argv[optind++]);
	else if (!strcmp(command, "drain"))
		while (optind < argc)
			drain(argv[optind++], outward);
	else
		errx(2, "usage: frames up|down|send|queue|drain ...");
	return 0;
}
