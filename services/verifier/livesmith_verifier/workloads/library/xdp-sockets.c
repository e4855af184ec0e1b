// AF_XDP sockets that send and receive frames through their rings, behind an XDP program.
// options: XDP_SOCKETS BPF_SYSCALL VETH
#include "network.h"

#include <linux/bpf.h>
#include <linux/if_link.h>
#include <linux/if_xdp.h>

#define ENTRIES 16
#define CHUNK 2048
#define AREA (2 * ENTRIES * CHUNK)

struct ring {
	volatile uint32_t *producer, *consumer;
	void *entries, *mapping;
};
static struct xsk {
	int fd;
	char *area;
	struct ring fill, completion, receive, transmit;
} sender, receiver;
static int map, program, attachment, near, far;

// The kernel wants every byte that a command does not use to be zero.
static union bpf_attr *blank(void)
{
	static union bpf_attr attributes;

	return memset(&attributes, 0, sizeof(attributes));
}

static int bpf(int command, union bpf_attr *attributes)
{
	return syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

static int change_map(int command, int key, int *fd)
{
	union bpf_attr *entry = blank();

	entry->map_fd = map;
	entry->key = (uintptr_t)&key;
	entry->value = (uintptr_t)fd;
	return bpf(command, entry);
}

static struct ring map_ring(int fd, struct xdp_ring_offset at, off_t which)
{
	char *memory = mmap(NULL, at.desc + ENTRIES * 8, PROT_READ | PROT_WRITE, MAP_SHARED, fd, which);

	return (struct ring){ (void *)(memory + at.producer), (void *)(memory + at.consumer),
			      memory + at.desc, memory };
}

static struct xsk open_xsk(int index, struct xsk *sharing)
{
	struct xsk xsk = { socket_in(NULL, AF_XDP, SOCK_RAW, 0) };
	struct sockaddr_xdp place = { AF_XDP, XDP_COPY | XDP_USE_NEED_WAKEUP, index };
	struct xdp_mmap_offsets at;

	if (sharing) {
		xsk.area = sharing->area;
		place.sxdp_flags = XDP_SHARED_UMEM;
		place.sxdp_shared_umem_fd = sharing->fd;
	} else {
		xsk.area = mmap(NULL, AREA, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		struct xdp_umem_reg memory = { (uintptr_t)xsk.area, AREA, CHUNK, 32 };

		SET_TO(xsk.fd, SOL_XDP, XDP_UMEM_REG, memory);
	}
	SET(xsk.fd, SOL_XDP, XDP_UMEM_FILL_RING, ENTRIES);
	SET(xsk.fd, SOL_XDP, XDP_UMEM_COMPLETION_RING, ENTRIES);
	SET(xsk.fd, SOL_XDP, XDP_RX_RING, ENTRIES);
	SET(xsk.fd, SOL_XDP, XDP_TX_RING, ENTRIES);
	GET_INTO(xsk.fd, SOL_XDP, XDP_MMAP_OFFSETS, at);
	xsk.fill = map_ring(xsk.fd, at.fr, XDP_UMEM_PGOFF_FILL_RING);
	xsk.completion = map_ring(xsk.fd, at.cr, XDP_UMEM_PGOFF_COMPLETION_RING);
	xsk.receive = map_ring(xsk.fd, at.rx, XDP_PGOFF_RX_RING);
	xsk.transmit = map_ring(xsk.fd, at.tx, XDP_PGOFF_TX_RING);
	TRY(bind(xsk.fd, (void *)&place, sizeof(place)));
	return xsk;
}

static void close_xsk(struct xsk *xsk)
{
	struct ring *rings[] = { &xsk->fill, &xsk->completion, &xsk->receive, &xsk->transmit };

	for (int i = 0; i < 4; i++)
		TRY(munmap(rings[i]->mapping, 4096));
	close(xsk->fd);
}

static void exchange(int size)
{
	struct xdp_desc *out = sender.transmit.entries, *in = receiver.receive.entries;
	uint64_t *free_chunks = receiver.fill.entries;
	uint32_t slot = *receiver.fill.producer % ENTRIES;

	free_chunks[slot] = slot * CHUNK;
	++*receiver.fill.producer;
	memcpy(sender.area, pattern(), size);
	out[*sender.transmit.producer % ENTRIES] = (struct xdp_desc){ 0, size };
	++*sender.transmit.producer;
	TRY(send(sender.fd, NULL, 0, MSG_DONTWAIT));
	if (!ready(receiver.fd, POLLIN))
		return judge("frame", 0);
	TRY(recv(receiver.fd, NULL, 0, MSG_DONTWAIT));
	in += *receiver.receive.consumer % ENTRIES;
	memcpy(inbox(), receiver.area + in->addr, in->len);
	judge("frame", in->len);
	++*receiver.receive.consumer;
	AWAIT(*sender.completion.producer != *sender.completion.consumer);
	++*sender.completion.consumer;
}

static void attach(int mode)
{
	union bpf_attr *link = blank();

	link->link_create.prog_fd = program;
	link->link_create.target_ifindex = far;
	link->link_create.attach_type = BPF_XDP;
	link->link_create.flags = mode;
	attachment = TRY(bpf(BPF_LINK_CREATE, link));
}

void make(void)
{
	put("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
	ip_batch(NULL, "link add near type veth peer name far\nlink set near up\nlink set far up");
	sh("await grep -q up /sys/class/net/near/operstate");
	near = if_nametoindex("near");
	far = if_nametoindex("far");
	union bpf_attr *wanted = blank();

	wanted->map_type = BPF_MAP_TYPE_XSKMAP;
	wanted->key_size = wanted->value_size = wanted->max_entries = 4;
	map = TRY(bpf(BPF_MAP_CREATE, wanted));

	// return bpf_redirect_map(map, 0, XDP_PASS);
	struct bpf_insn code[] = {
		{ BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_FD, 0, map }, {},
		{ BPF_ALU64 | BPF_MOV | BPF_K, 2 },
		{ BPF_ALU64 | BPF_MOV | BPF_K, 3, .imm = XDP_PASS },
		{ BPF_JMP | BPF_CALL, .imm = BPF_FUNC_redirect_map },
		{ BPF_JMP | BPF_EXIT },
	};

	wanted = blank();
	wanted->prog_type = BPF_PROG_TYPE_XDP;
	wanted->insn_cnt = LENGTH(code);
	wanted->insns = (uintptr_t)code;
	wanted->license = (uintptr_t)"GPL";
	program = TRY(bpf(BPF_PROG_LOAD, wanted));
	sender = open_xsk(near, NULL);
	receiver = open_xsk(far, NULL);
	TRY(change_map(BPF_MAP_UPDATE_ELEM, 0, &receiver.fd));
}

void use(void)
{
	struct xdp_statistics counts;

	for (int mode = XDP_FLAGS_SKB_MODE; mode <= XDP_FLAGS_DRV_MODE; mode *= 2) {
		attach(mode);
		exchange(60);
		exchange(1400);
		close(attachment);
	}
	GET_INTO(receiver.fd, SOL_XDP, XDP_STATISTICS, counts);
	SHOW(counts.rx_dropped + counts.rx_invalid_descs);
	GET(receiver.fd, SOL_XDP, XDP_OPTIONS);

	// A socket that shares memory with another, on a device that is then deleted.
	ip_batch(NULL, "link add brief up type dummy");
	struct xsk guest = open_xsk(if_nametoindex("brief"), &sender);

	TRY(change_map(BPF_MAP_UPDATE_ELEM, 1, &guest.fd));
	TRY(change_map(BPF_MAP_UPDATE_ELEM, 2, &guest.fd));
	TRY(change_map(BPF_MAP_DELETE_ELEM, 1, NULL));
	ip_batch(NULL, "link del brief");
	GET(guest.fd, SOL_SOCKET, SO_ERROR);
	SHOW(send(guest.fd, NULL, 0, MSG_DONTWAIT));
	close_xsk(&guest);
}

void destroy(void)
{
	close_xsk(&sender);
	close_xsk(&receiver);
	close(program);
	close(map);
	ip_batch(NULL, "link del near");
}
