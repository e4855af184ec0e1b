// Packet sockets that send and capture frames directly, through rings, and in fanout groups.
// options: PACKET VETH
#include "network.h"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <sys/mman.h>

// An EtherType for experiments, which keeps the host's own traffic out of the captures.
#define KIND 0x88b5
#define BLOCK 4096
#define BLOCKS 8
#define FRAME 2048

static struct ring {
	int fd, version, next;
	char *memory;
} rings[3], transmit;
static int sender, near, far;
static char frame[1514] = "\2\0\0\0\0\2" "\2\0\0\0\0\1" "\x88\xb5";

static void attach(int fd, int device, int protocol)
{
	struct sockaddr_ll link = { AF_PACKET, htons(protocol), device };

	TRY(bind(fd, (void *)&link, sizeof(link)));
}

static int capture(int type, int protocol)
{
	int fd = socket_in("peer", AF_PACKET, type, 0);

	attach(fd, far, protocol);
	return fd;
}

static struct ring map_ring(int fd, int version, int direction)
{
	struct tpacket_req3 layout = { BLOCK, BLOCKS, FRAME, BLOCKS * BLOCK / FRAME };

	layout.tp_retire_blk_tov = version == TPACKET_V3 ? 10 : 0;
	SET(fd, SOL_PACKET, PACKET_VERSION, version);
	SET(fd, SOL_PACKET, PACKET_RESERVE, 8);
	SET(fd, SOL_PACKET, PACKET_COPY_THRESH, 1);
	SET_TO(fd, SOL_PACKET, direction, layout);
	return (struct ring){ fd, version, 0,
			      mmap(NULL, BLOCK * BLOCKS, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) };
}

static void unmap_ring(struct ring *ring)
{
	TRY(munmap(ring->memory, BLOCK * BLOCKS));
	close(ring->fd);
}

static void read_ring(struct ring *ring)
{
	int size = ring->version == TPACKET_V3 ? BLOCK : FRAME, length;
	char *slot = ring->memory + ring->next++ * size % (BLOCK * BLOCKS), *data;
	struct tpacket_hdr *one = (void *)slot;
	struct tpacket2_hdr *two = (void *)slot;
	struct tpacket_hdr_v1 *block = &((struct tpacket_block_desc *)slot)->hdr.bh1;
	volatile uint32_t *status = size == BLOCK ? &block->block_status : &two->tp_status;

	ready(ring->fd, POLLIN);
	AWAIT(*status & TP_STATUS_USER);
	if (ring->version == TPACKET_V1) {
		data = slot + one->tp_mac, length = one->tp_snaplen;
	} else if (ring->version == TPACKET_V2) {
		data = slot + two->tp_mac, length = two->tp_snaplen;
	} else {
		struct tpacket3_hdr *three = (void *)(slot + block->offset_to_first_pkt);

		data = (char *)three + three->tp_mac, length = three->tp_snaplen;
	}
	printf("ring %d: %d bytes, differing %d\n", ring->version, length,
	       memcmp(data, frame, length) != 0);
	*status = TP_STATUS_KERNEL;
}

static void read_rings(void)
{
	for (int i = 0; i < 3; i++)
		read_ring(&rings[i]);
}

static void through_rings(void)
{
	struct tpacket2_hdr *slot = (void *)transmit.memory + transmit.next++ * FRAME % (BLOCK * BLOCKS);
	struct tpacket_stats_v3 counts;

	SHOW(send(sender, frame, sizeof(frame), 0));
	read_rings();
	memcpy((char *)slot + TPACKET_ALIGN(sizeof(*slot)), frame, 900);
	slot->tp_len = 900;
	slot->tp_status = TP_STATUS_SEND_REQUEST;
	SHOW(send(transmit.fd, NULL, 0, 0));
	read_rings();
	SET(rings[1].fd, SOL_PACKET, PACKET_VERSION, TPACKET_V1);
	for (int i = 0; i < 3; i++) {
		GET_INTO(rings[i].fd, SOL_PACKET, PACKET_STATISTICS, counts);
		printf("%u packets, %u drops\n", counts.tp_packets, counts.tp_drops);
	}
}

static void direct(void)
{
	struct sockaddr_ll to = { AF_PACKET, htons(KIND + 1), near, .sll_halen = 6, "\2\0\0\0\0\2" };
	struct sockaddr_pkt old = { AF_PACKET, "veth0", htons(KIND + 1) };
	struct sock_filter keep = BPF_STMT(BPF_RET | BPF_K, 100);
	struct sock_fprog filter = { 1, &keep };
	int cooked = socket_in(NULL, AF_PACKET, SOCK_DGRAM, 0), to_read = capture(SOCK_DGRAM, KIND + 1);
	int ancient = socket_in(NULL, AF_PACKET, SOCK_PACKET, 0);
	char copy[200] = "\2\0\0\0\0\2" "\2\0\0\0\0\1" "\x88\xb6";

	OPTION(to_read, SOL_PACKET, PACKET_AUXDATA, 1);
	OPTION(to_read, SOL_PACKET, PACKET_ORIGDEV, 1);
	OPTION(cooked, SOL_PACKET, PACKET_QDISC_BYPASS, 1);
	SET(to_read, SOL_SOCKET, SO_TIMESTAMPNS, 1);
	SHOW(sendto(cooked, pattern(), 700, 0, (void *)&to, sizeof(to)));
	ready(to_read, POLLIN);
	SHOW(int_ioctl(to_read, FIONREAD));
	receive_with("cooked", to_read, 0);
	SHOW(sendto(cooked, pattern(), 3000, 0, (void *)&to, sizeof(to)));
	SET_TO(to_read, SOL_SOCKET, SO_ATTACH_FILTER, filter);
	memcpy(copy + ETH_HLEN, pattern(), sizeof(copy) - ETH_HLEN);
	TRY(bind(ancient, (void *)&old, sizeof(struct sockaddr)));
	SHOW(sendto(ancient, copy, sizeof(copy), 0, (void *)&old, sizeof(old)));
	receive_with("cut by a filter", to_read, 0);
	SET(to_read, SOL_SOCKET, SO_DETACH_FILTER, 0);

	// A frame with a VLAN tag, and one with a virtio header at both ends.
	char tagged[100] = "\2\0\0\0\0\2" "\2\0\0\0\0\1" "\x81\0\0\0" "\x88\xb6";

	SHOW(send(sender, tagged, sizeof(tagged), 0));
	receive_with("tagged", to_read, 0);
	int virtual = socket_in(NULL, AF_PACKET, SOCK_RAW, 0), raw = capture(SOCK_RAW, KIND + 1);
	struct virtio_net_hdr header = { VIRTIO_NET_HDR_F_NEEDS_CSUM, .csum_start = 40 };

	OPTION(virtual, SOL_PACKET, PACKET_VNET_HDR, 1);
	SET(raw, SOL_PACKET, PACKET_VNET_HDR, 1);
	attach(virtual, near, KIND + 1);
	SHOW(writev(virtual, (struct iovec[]){ { &header, sizeof(header) }, { copy, 200 } }, 2));
	SHOW(recv(raw, &header, sizeof(header), MSG_TRUNC));
	SHOW(header.csum_start);

	for (int type = PACKET_MR_MULTICAST; type <= PACKET_MR_UNICAST; type++) {
		struct packet_mreq member = { far, type, 6, "\3\0\0\0\0\7" };

		SET_TO(raw, SOL_PACKET, PACKET_ADD_MEMBERSHIP, member);
		SET_TO(to_read, SOL_PACKET, PACKET_ADD_MEMBERSHIP, member);
		SET_TO(raw, SOL_PACKET, PACKET_DROP_MEMBERSHIP, member);
	}
	TRY(getsockname(raw, (void *)&to, &(socklen_t){ sizeof(to) }));
	SHOW(to.sll_addr[5]);
	restore_options("packet", cooked, SOL_PACKET, 1, 23);
	sh("in_peer ss -H0aem | grep -c '^p_'");
	close_pair((struct pair){ cooked, to_read });
	close_pair((struct pair){ virtual, raw });
	close(ancient);
}

static void fanout(int mode)
{
	char copy[100] = "\2\0\0\0\0\2" "\2\0\0\0\0\1" "\x88\xb6";
	struct sock_filter second = BPF_STMT(BPF_RET | BPF_K, 1);
	struct sock_fprog chooser = { 1, &second };
	struct pollfd members[3];
	int received = 0;

	for (int i = 0; i < 3; i++) {
		members[i] = (struct pollfd){ capture(SOCK_RAW, KIND + 1), POLLIN };
		SET(members[i].fd, SOL_PACKET, PACKET_FANOUT, 7 | mode << 16);
	}
	if (mode == PACKET_FANOUT_CBPF)
		SET_TO(members[0].fd, SOL_PACKET, PACKET_FANOUT_DATA, chooser);
	for (int i = 0; i < 6; i++)
		TRY(send(sender, copy, sizeof(copy), 0));
	while (received < 6 && poll(members, 3, PATIENCE_MS) > 0)
		for (int i = 0; i < 3; i++)
			received += recv(members[i].fd, inbox(), 100, MSG_DONTWAIT) == 100;
	printf("fanout %#x: %d frames\n", mode, received);
	for (int i = 0; i < 3; i++)
		close(members[i].fd);
}

// A bound socket follows its device down, up and away.
static void vanishing_device(void)
{
	ip_batch(NULL, "link add brief up type veth");
	int fd = socket_in(NULL, AF_PACKET, SOCK_RAW, 0), index = if_nametoindex("brief");
	struct packet_mreq member = { index, PACKET_MR_PROMISC };

	attach(fd, index, ETH_P_ALL);
	SET_TO(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, member);
	ip_batch(NULL, "link set brief down\nlink set brief up\nlink del brief");
	GET(fd, SOL_SOCKET, SO_ERROR);
	SHOW(send(fd, frame, 100, 0));
	close(fd);
}

void make(void)
{
	sh("peer_up; quietly traffic -c 1 ping:10.0.0.2");
	memcpy(frame + ETH_HLEN, pattern(), sizeof(frame) - ETH_HLEN);
	near = if_nametoindex("veth0");
	enter_net("peer");
	far = if_nametoindex("veth1");
	enter_net(NULL);
	sender = socket_in(NULL, AF_PACKET, SOCK_RAW, 0);
	attach(sender, near, 0);
	for (int i = 0; i < 3; i++)
		rings[i] = map_ring(capture(SOCK_RAW, KIND), i, PACKET_RX_RING);
	transmit = map_ring(socket_in(NULL, AF_PACKET, SOCK_RAW, 0), TPACKET_V2, PACKET_TX_RING);
	attach(transmit.fd, near, KIND);
}

void use(void)
{
	through_rings();
	direct();
	fanout(PACKET_FANOUT_HASH | PACKET_FANOUT_FLAG_DEFRAG);
	fanout(PACKET_FANOUT_LB | PACKET_FANOUT_FLAG_ROLLOVER);
	fanout(PACKET_FANOUT_ROLLOVER);
	fanout(PACKET_FANOUT_CBPF);
	vanishing_device();
	SHOW(lines_with("/proc/net/packet", "88b5"));
}

void destroy(void)
{
	for (int i = 0; i < 3; i++)
		unmap_ring(&rings[i]);
	unmap_ring(&transmit);
	close(sender);
	SHOW(lines_with("/proc/net/packet", "88b5"));
	sh("peer_down");
}
