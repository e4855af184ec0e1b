// TUN, TAP and macvtap devices whose other end is a program, with queues and virtio headers.
// options: TUN
#include "network.h"

#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <netinet/ether.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/sysmacros.h>

#define VIRTIO (IFF_TAP | IFF_NO_PI | IFF_VNET_HDR)

// The program plays the host 10.NET.0.2, and the kernel has 10.NET.0.1.
static struct port {
	const char *name;
	int flags, net, fd;
} ports[] = {
	{ "tun0", IFF_TUN | IFF_MULTI_QUEUE, 1 },
	{ "tap0", VIRTIO, 2 },
	{ "tap1", IFF_TAP | IFF_NO_PI | IFF_NAPI, 3 },
	{ "tap2", IFF_TAP | IFF_NO_PI | IFF_NAPI | IFF_NAPI_FRAGS, 4 },
	{ "macvtap0", VIRTIO, 5 },
};
static int service;

static int open_queue(const char *name, int flags)
{
	struct ifreq device = { .ifr_flags = flags };
	int fd = TRY(open("/dev/net/tun", O_RDWR | O_CLOEXEC));

	strcpy(device.ifr_name, name);
	TRY(ioctl(fd, TUNSETIFF, &device));
	return fd;
}

// Writes a datagram for the service, and reads the service's answer.
static void round_trip(const struct port *port, int size)
{
	struct virtio_net_hdr virtio = {};
	struct tun_pi info = { 0, htons(ETH_P_IP) };
	struct ether_header link = { { 2, 0, 0, 0, port->net, 1 }, { 2, 0, 0, 0, port->net, 2 },
				     htons(ETH_P_IP) };
	struct {
		struct iphdr ip;
		struct udphdr udp;
	} head = { { 5, 4, .tot_len = htons(28 + size), .ttl = 9, .protocol = IPPROTO_UDP,
		     .saddr = htonl(0x0a000002 | port->net << 16),
		     .daddr = htonl(0x0a000001 | port->net << 16) },
		   { .uh_sport = htons(7), .uh_dport = htons(7), .uh_ulen = htons(8 + size) } };
	struct iovec parts[] = {
		{ &virtio, port->flags & IFF_VNET_HDR ? sizeof(virtio) : 0 },
		{ &info, port->flags & IFF_NO_PI ? 0 : sizeof(info) },
		{ &link, port->flags & IFF_TAP ? sizeof(link) : 0 },
		{ &head, sizeof(head) },
		{ pattern(), size },
	};
	int skipped = parts[0].iov_len ? 0 : parts[1].iov_len ? 1 : 2, headers = 0;
	struct sockaddr_in from;

	head.ip.check = internet_checksum(&head.ip, 20);
	TRY(writev(port->fd, parts + skipped, LENGTH(parts) - skipped));
	judge(port->name, recvfrom(service, inbox(), size, 0, (void *)&from, &(socklen_t){ 16 }));
	TRY(sendto(service, pattern(), size, 0, (void *)&from, sizeof(from)));
	parts[4].iov_base = inbox();
	for (int i = 0; i < 4; i++)
		headers += parts[i].iov_len;
	judge("answer", ready(port->fd, POLLIN) ? readv(port->fd, parts, LENGTH(parts)) - headers : 0);
	printf("virtio flags %d, checksum at %d\n", virtio.flags, virtio.csum_start);
}

// One write holds TCP segments for the kernel to split when it forwards them to the TUN device.
static void segments(void)
{
	struct {
		struct virtio_net_hdr virtio;
		struct ether_header link;
		struct iphdr ip;
		unsigned char tcp[20];
	} __attribute__((packed)) head = {
		{ VIRTIO_NET_HDR_F_NEEDS_CSUM, VIRTIO_NET_HDR_GSO_TCPV4, 54, 1000, 34, 16 },
		{ { 2, 0, 0, 0, 2, 1 }, { 2, 0, 0, 0, 2, 2 }, htons(ETH_P_IP) },
		{ 5, 4, .tot_len = htons(3540), .ttl = 9, .protocol = IPPROTO_TCP,
		  .saddr = inet_addr("10.2.0.2"), .daddr = inet_addr("10.1.0.2") },
		{ 0, 7, 0, 7, [12] = 5 << 4, 0x10, 1 },
	};

	head.ip.check = internet_checksum((char *)&head + 24, 20);
	SHOW(writev(ports[1].fd, (struct iovec[]){ { &head, sizeof(head) }, { pattern(), 3500 } }, 2));
	for (int i = 0; i < 4 && ready(ports[0].fd, POLLIN); i++)
		SHOW(read(ports[0].fd, inbox(), 4000));
}

static void settings(void)
{
	int fd = open_queue("brief", VIRTIO | IFF_MULTI_QUEUE);
	int second = open_queue("brief", VIRTIO | IFF_MULTI_QUEUE);
	struct { struct tun_filter head; unsigned char addresses[10][6]; } accepted = { { 0, 10 } };
	struct sock_filter all = BPF_STMT(BPF_RET | BPF_K, -1);
	struct ifreq device = { .ifr_flags = IFF_DETACH_QUEUE };

	TRY(ioctl(second, TUNSETQUEUE, &device));
	SHOW(ioctl(second, TUNSETQUEUE, &device));
	device.ifr_flags = IFF_ATTACH_QUEUE;
	TRY(ioctl(second, TUNSETQUEUE, &device));
	memset(accepted.addresses, 3, sizeof(accepted.addresses));
	SHOW(ioctl(fd, TUNSETTXFILTER, &accepted));
	TRY(ioctl(fd, TUNATTACHFILTER, &(struct sock_fprog){ 1, &all }));
	TRY(ioctl(fd, TUNDETACHFILTER, &(struct sock_fprog){}));
	TRY(ioctl(fd, TUNSETOWNER, 1000) | ioctl(fd, TUNSETGROUP, 1000));
	TRY(ioctl(fd, TUNSETCARRIER, &(int){ 0 }) | ioctl(fd, TUNSETLINK, ARPHRD_ETHER));
	close(TRY(ioctl(fd, TUNGETDEVNETNS)));
	for (int i = 0; i < 2; i++) {
		int each = i ? ports[4].fd : fd;

		TRY(ioctl(each, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6));
		TRY(ioctl(each, TUNSETSNDBUF, &(int){ 100000 }) | ioctl(each, TUNSETVNETLE, &(int){ 1 }));
		TRY(ioctl(each, TUNSETVNETHDRSZ, &(int){ 10 }) | ioctl(each, SIOCGIFHWADDR, &device));
		TRY(ioctl(each, TUNGETIFF, &device));
		SHOW(device.ifr_flags);
		SHOW(int_ioctl(each, TUNGETFEATURES));
	}
	SHOW(write(fd, pattern(), 100));
	TRY(ioctl(fd, TUNSETPERSIST, 1));
	close(fd);
	sh("ip -d link show brief | scrub | grep ^tun; ip -force -batch - <<END\n"
	   "link set brief up txqueuelen 50\nlink set macvtap0 txqueuelen 50\nlink del brief\nEND");
	SHOW(read(second, inbox(), 100));
	close(second);
}

void make(void)
{
	char path[64];
	unsigned major = 0, minor = 0;

	put("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
	put("/proc/sys/net/ipv4/ip_forward", "1");
	// The macvtap device is the far end of a veth, and its index, which names its node, is ours.
	sh("modprobe tun; ip -force -batch - <<END\nlink add near up type veth peer name lower\n"
	   "link set lower up\nlink add macvtap0 link lower index %d address 02:00:00:00:05:02 up"
	   " type macvtap\nEND", 1000 + N);
	sprintf(path, "/sys/class/net/macvtap0/macvtap/tap%d/dev", 1000 + N);
	FILE *numbers = fopen(path, "re");

	if (numbers && fscanf(numbers, "%u:%u", &major, &minor) == 2)
		fclose(numbers);
	TRY(mknod("macvtap", S_IFCHR | 0600, makedev(major, minor)));
	ports[4].fd = TRY(open("macvtap", O_RDWR | O_CLOEXEC));
	for (int i = 0; i < 4; i++)
		ports[i].fd = open_queue(ports[i].name, ports[i].flags);
	TRY(ioctl(ports[1].fd, TUNSETOFFLOAD, TUN_F_CSUM));
	sh("net=1; for name in tun0 tap0 tap1 tap2 near; do\n"
	   "	[ $net = 1 ] || echo link set $name address 02:00:00:00:0$net:01\n"
	   "	echo link set $name mtu 9000 up; echo address add 10.$net.0.1/24 dev $name\n"
	   "	[ $net = 1 ] || echo neigh add 10.$net.0.2 lladdr 02:00:00:00:0$net:02 dev $name\n"
	   "	net=$((net + 1))\n"
	   "done | ip -force -batch -; ip link set lower mtu 9000; ip link set macvtap0 mtu 9000");
	service = bound(NULL, SOCK_DGRAM, 0, "0.0.0.0", 7);
}

void use(void)
{
	for (int i = 0; i < LENGTH(ports); i++) {
		round_trip(&ports[i], 100);
		round_trip(&ports[i], ports[i].flags & IFF_NAPI_FRAGS ? 4000 : 8000);
	}
	segments();
	settings();
}

void destroy(void)
{
	close(service);
	for (int i = 0; i < LENGTH(ports); i++)
		close(ports[i].fd);
	sh("ip link del near; ip tuntap show");
}
