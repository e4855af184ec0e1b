// IP over serial lines with PPP and with SLIP, and a PPPoE session.
// options: PPP_ASYNC PPPOE SLIP VETH
#include "steps.h"

#include <net/if.h>
#include <netinet/in.h>

#include <linux/if_pppox.h>
#include <linux/ppp-ioctl.h>
#include <pthread.h>
#include <pty.h>

// Each array has this side's end, and then the peer's.
static struct link { int cable[2], line[2], channel[2], unit[2]; pthread_t thread; } serial, slip, ethernet;

static void *carry(void *argument)
{
	int *cable = argument;
	struct pollfd ends[] = {{cable[0], POLLIN}, {cable[1], POLLIN}};
	char bytes[4096];

	for (int size; poll(ends, 2, -1);)
		for (int side = 0; side < 2; side++)
			if (ends[side].revents && (size = read(cable[side], bytes, sizeof bytes)) > 0)
				TRY(write(cable[!side], bytes, size));
	return NULL;
}

static void open_line(struct link *link, int side, int discipline)
{
	TRY(openpty(&link->cable[side], &link->line[side], NULL, NULL, NULL));
	TRY(ioctl(link->line[side], TIOCSETD, &discipline));
}

static void address(const char *device, int net, int side)
{
	sh("ip address add 10.%d.0.%d peer 10.%d.0.%d dev %s; ip link set %s up", net, 1 + side, net, 2 - side,
	   device, device);
}

static void start_ppp(struct link *link, int side, int net)
{
	int number;

	link->channel[side] = TRY(open("/dev/ppp", O_RDWR)), link->unit[side] = TRY(open("/dev/ppp", O_RDWR));
	TRY(ioctl(link->line[side], PPPIOCGCHAN, &number));
	TRY(ioctl(link->channel[side], PPPIOCATTCHAN, &number));
	TRY(ioctl(link->unit[side], PPPIOCNEWUNIT, &net));
	TRY(ioctl(link->channel[side], PPPIOCCONNECT, &net));
	TRY(ioctl(link->unit[side], PPPIOCSMAXCID, &(int){15}));
	TRY(ioctl(link->unit[side], PPPIOCSFLAGS, &(int){SC_COMP_TCP}));
	address(text("ppp%d", net), net, side);
}

void make(void)
{
	sh("modprobe --all ppp_async pppoe slip; peer_up");
	for (int side = 0; side < 2; side++) {
		struct sockaddr_pppox session = {AF_PPPOX, PX_PROTO_OE, {.pppoe = {htons(1), {2, 0, 0, 0, 0, 2 - side}}}};
		char name[IFNAMSIZ] = "";

		enter_net(side ? "peer" : NULL);
		open_line(&serial, side, N_PPP);
		start_ppp(&serial, side, 1);
		sprintf(session.sa_addr.pppoe.dev, "veth%d", side);
		ethernet.line[side] = TRY(socket(AF_PPPOX, SOCK_STREAM, PX_PROTO_OE));
		TRY(connect(ethernet.line[side], (void *)&session, sizeof session));
		start_ppp(&ethernet, side, 2);

		// A SLIP device starts in the initial network namespace.
		open_line(&slip, side, N_SLIP);
		TRY(ioctl(slip.line[side], SIOCGIFNAME, name));
		sh("in_initial_net ip link set %s netns $$ name slip", name);
		address("slip", 3, side);
	}
	enter_net(NULL);
	pthread_create(&serial.thread, NULL, carry, serial.cable);
	pthread_create(&slip.thread, NULL, carry, slip.cable);
}

static void echo_request(struct link *link)
{
	uint8_t request[] = {0xc0, 0x21, 9, 1, 0, 8, 0, 0, 0, 0}, got[sizeof request] = {};

	SHOW(write(link->channel[0], request, sizeof request));
	SHOW(read_fully(link->channel[1], got, sizeof got) ? memcmp(got, request, sizeof got) : -2);
}

void use(void)
{
	sh("traffic -s 200 {tcp,udp}:10.{1,2,3}.0.2; cat /proc/net/pppoe");
	echo_request(&serial), echo_request(&ethernet);
}

void destroy(void)
{
	pthread_cancel(serial.thread), pthread_cancel(slip.thread);
	pthread_join(serial.thread, NULL), pthread_join(slip.thread, NULL);
	for (int side = 0; side < 2; side++) {
		close(serial.unit[side]), close(serial.channel[side]), close(serial.line[side]);
		close(ethernet.unit[side]), close(ethernet.channel[side]), close(ethernet.line[side]);
		close(slip.line[side]), close(slip.cable[side]), close(serial.cable[side]);
	}
	sh("peer_down");
}
