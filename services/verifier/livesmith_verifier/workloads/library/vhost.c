// A virtio driver in user space, whose rings vhost-net joins to a tap and vhost-vsock to sockets.
// options: VHOST_NET VHOST_VSOCK TUN
#include "endpoints.h"

#include <net/if.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/vhost.h>
#include <linux/virtio_net.h>
#include <linux/virtio_vsock.h>
#include <linux/vm_sockets.h>
#include <sys/eventfd.h>

enum { RECEIVE, TRANSMIT, SLOTS = 16, BUFFER = 2048, PROTOCOL = 0x88b5, MEMORY = 1 << 20 };
static struct device {
	int descriptor;
	struct queue {
		struct vring ring;
		char *buffers;
		int kick, call;
		uint16_t seen;
	} queues[2];
} net, vsock;
static char *memory, *unused, *log_bits, data[4000];
static int tap, packets, listener, port;

// The guest's addresses are offsets into `memory`.
static void offer(struct queue *queue, const void *content, int length)
{
	struct vring *ring = &queue->ring;
	int slot = ring->avail->idx % (SLOTS / 2) * 2, flags = content ? 0 : VRING_DESC_F_WRITE;
	char *buffer = queue->buffers + slot / 2 * BUFFER;

	if (content)
		memcpy(buffer, content, length);
	ring->desc[slot] = (struct vring_desc){buffer - memory, 10, flags | VRING_DESC_F_NEXT, slot + 1};
	ring->desc[slot + 1] = (struct vring_desc){buffer - memory + 10, length - 10, flags};
	ring->avail->ring[ring->avail->idx % SLOTS] = slot;
	__sync_synchronize();
	ring->avail->idx++;
	eventfd_write(queue->kick, 1);
}

// The next buffer that the device has finished with.
static char *take(struct queue *queue, int *length)
{
	eventfd_t count;

	vring_used_event(&queue->ring) = queue->seen;
	__sync_synchronize();
	while (*(volatile uint16_t *)&queue->ring.used->idx == queue->seen && readable(queue->call))
		eventfd_read(queue->call, &count);
	struct vring_used_elem *used = &queue->ring.used->ring[queue->seen++ % SLOTS];
	*length = used->len;
	return queue->buffers + used->id % SLOTS / 2 * BUFFER;
}

static void transmit(struct device *device, const void *content, int length)
{
	offer(&device->queues[TRANSMIT], content, length);
	take(&device->queues[TRANSMIT], &length);
}

static void *receive(struct device *device, int *length)
{
	offer(&device->queues[RECEIVE], NULL, BUFFER);
	return take(&device->queues[RECEIVE], length);
}

static void set_up(struct device *device, const char *path, uint64_t features)
{
	struct {
		struct vhost_memory table;
		struct vhost_memory_region regions[2];
	} layout = {{2}, {{0, MEMORY / 2, ADDRESS(memory)},
			  {MEMORY / 2, MEMORY / 2, ADDRESS(memory + MEMORY / 2)}}};
	int vhost = device->descriptor = TRY(open(path, O_RDWR));

	TRY(ioctl(vhost, VHOST_SET_OWNER));
	TRY(ioctl(vhost, VHOST_SET_MEM_TABLE, &layout));
	TRY(ioctl(vhost, VHOST_SET_LOG_BASE, &log_bits));
	features |= 1ul << VIRTIO_F_VERSION_1 | 1 << VHOST_F_LOG_ALL;
	TRY(ioctl(vhost, VHOST_SET_FEATURES, &features));
	for (int i = 0; i < 2; i++) {
		struct queue *queue = &device->queues[i];
		memset(unused, 0, 2 * PAGE);
		vring_init(&queue->ring, SLOTS, unused, PAGE);
		queue->buffers = unused + 2 * PAGE, unused += 2 * PAGE + SLOTS / 2 * BUFFER;
		queue->kick = eventfd(0, 0), queue->call = eventfd(0, EFD_NONBLOCK), queue->seen = 0;
		struct vhost_vring_addr where = {i, 1 << VHOST_VRING_F_LOG, ADDRESS(queue->ring.desc),
			ADDRESS(queue->ring.used), ADDRESS(queue->ring.avail), (char *)queue->ring.used - memory};
		TRY(ioctl(vhost, VHOST_SET_VRING_NUM, &(struct vhost_vring_state){i, SLOTS}));
		TRY(ioctl(vhost, VHOST_SET_VRING_BASE, &(struct vhost_vring_state){i, 0}));
		TRY(ioctl(vhost, VHOST_SET_VRING_ADDR, &where));
		TRY(ioctl(vhost, VHOST_SET_VRING_KICK, &(struct vhost_vring_file){i, queue->kick}));
		TRY(ioctl(vhost, VHOST_SET_VRING_CALL, &(struct vhost_vring_file){i, queue->call}));
	}
}

static void set_backend(struct device *device, int backend)
{
	for (int i = 0; i < 2; i++)
		TRY(ioctl(device->descriptor, VHOST_NET_SET_BACKEND, &(struct vhost_vring_file){i, backend}));
}

void make(void)
{
	struct ifreq request = {.ifr_name = "tap0", .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};

	fill(data, sizeof data, 1);
	unused = memory = anonymous(MEMORY), log_bits = anonymous(PAGE);
	put("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
	tap = TRY(open("/dev/net/tun", O_RDWR));
	TRY(ioctl(tap, TUNSETIFF, &request) | ioctl(tap, TUNSETVNETHDRSZ, &(int){12}));
	sh("ip link set tap0 up");
	packets = TRY(socket(AF_PACKET, SOCK_RAW, 0));
	TRY(bind(packets, (void *)&(struct sockaddr_ll){AF_PACKET, htons(PROTOCOL), if_nametoindex("tap0")}, 20));
	set_up(&net, "/dev/vhost-net", 1 << VIRTIO_NET_F_MRG_RXBUF | 1 << VIRTIO_RING_F_EVENT_IDX);
	set_backend(&net, tap);

	set_up(&vsock, "/dev/vhost-vsock", 0);
	TRY(ioctl(vsock.descriptor, VHOST_VSOCK_SET_GUEST_CID, &(uint64_t){1000 + N}));
	TRY(ioctl(vsock.descriptor, VHOST_VSOCK_SET_RUNNING, &(int){1}));
	listener = TRY(socket(AF_VSOCK, SOCK_STREAM, 0));
	TRY(bind(listener, (void *)&(struct sockaddr_vm){AF_VSOCK, 0, 31000 + N, VMADDR_CID_ANY}, 16));
	TRY(listen(listener, 4));
}

static void frames(struct device *device)
{
	char frame[BUFFER] = "", got[BUFFER];
	int length;

	memcpy(mempcpy(frame + 12, "\xff\xff\xff\xff\xff\xff\2\0\0\0\0\1\x88\xb5", 14), data, 1500);
	for (int size = 64; size < 1500; size += 700) {
		transmit(device, frame, 12 + size);
		SHOW(read_fully(packets, got, size) ? memcmp(got, frame + 12, size) : -2);
		TRY(write(packets, frame + 12, size));
		char *received = receive(device, &length);
		printf("%d bytes, differing: %d\n", length, !!memcmp(received + 12, frame + 12, size));
	}
}

static void send_packet(int operation, int flags, int length)
{
	struct {
		struct virtio_vsock_hdr header;
		char payload[1000];
	} packet = {{1000 + N, VMADDR_CID_HOST, port, 31000 + N, length, VIRTIO_VSOCK_TYPE_STREAM,
		     operation, flags, 65536}};

	memcpy(packet.payload, data, length);
	transmit(&vsock, &packet, sizeof packet.header + length);
}

// Passes over credit updates that were not asked for.
static void expect_packet(int operation)
{
	int length;
	struct virtio_vsock_hdr *header = receive(&vsock, &length);

	for (int i = 0; i < 3 && header->op != operation && header->op == VIRTIO_VSOCK_OP_CREDIT_UPDATE; i++)
		header = receive(&vsock, &length);
	printf("operation %d, %d bytes, %08x\n", header->op, header->len, digest(header + 1, header->len % BUFFER));
}

static void connection(void)
{
	char got[1000];

	port++;
	send_packet(VIRTIO_VSOCK_OP_REQUEST, 0, 0);
	expect_packet(VIRTIO_VSOCK_OP_RESPONSE);
	int accepted = accept_from(listener);
	SHOW(write(accepted, data, 3000));
	expect_packet(VIRTIO_VSOCK_OP_RW), expect_packet(VIRTIO_VSOCK_OP_RW);
	send_packet(VIRTIO_VSOCK_OP_CREDIT_REQUEST, 0, 0);
	expect_packet(VIRTIO_VSOCK_OP_CREDIT_UPDATE);
	send_packet(VIRTIO_VSOCK_OP_RW, 0, 900);
	SHOW(read_fully(accepted, got, 900) ? memcmp(got, data, 900) : -2);
	send_packet(VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND, 0);
	expect_packet(VIRTIO_VSOCK_OP_RST);
	SHOW(read_fully(accepted, got, 1));
	close(accepted);
	expect_packet(VIRTIO_VSOCK_OP_RST);
}

static void take_down(struct device *device)
{
	TRY(close(device->descriptor));
	EACH(queue, device->queues)
		close(queue->kick), close(queue->call);
}

void use(void)
{
	struct vhost_iotlb_msg all = {0, MEMORY, ADDRESS(memory), VHOST_ACCESS_RW, VHOST_IOTLB_UPDATE};
	struct device brief;
	char *mark = unused;

	memset(log_bits, 0, PAGE);
	frames(&net);
	SHOW(digest(log_bits, 64) != digest(log_bits + 64, 64));
	connection();

	// A second device takes the tap over for a while, and is then given an IOTLB.
	set_backend(&net, -1);
	set_up(&brief, "/dev/vhost-net", 0);
	set_backend(&brief, tap);
	frames(&brief);
	SHOW(ioctl(brief.descriptor, VHOST_SET_VRING_NUM, &(struct vhost_vring_state){0, 8}));
	set_backend(&brief, -1);
	struct vhost_vring_state state = {TRANSMIT};
	SHOW(ioctl(brief.descriptor, VHOST_GET_VRING_BASE, &state) ?: state.num);
	SHOW(ioctl(brief.descriptor, VHOST_SET_FEATURES, &(uint64_t){1ul << VIRTIO_F_ACCESS_PLATFORM}));
	for (; all.type <= VHOST_IOTLB_INVALIDATE; all.type++)
		SHOW(write(brief.descriptor, &(struct vhost_msg){VHOST_IOTLB_MSG, {all}}, sizeof(struct vhost_msg)));
	SHOW(ioctl(brief.descriptor, VHOST_RESET_OWNER));
	take_down(&brief);
	unused = mark;
	set_backend(&net, tap);
}

void destroy(void)
{
	SHOW(ioctl(vsock.descriptor, VHOST_VSOCK_SET_RUNNING, &(int){0}));
	take_down(&vsock);
	take_down(&net);
	SHOW(close(listener) | close(packets) | close(tap));
	SHOW(if_nametoindex("tap0"));
}
