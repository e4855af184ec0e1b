// Packet radio between two KISS modems on serial lines: AX.25 connections and datagrams.
// options: AX25 MKISS
#include "steps.h"

#include <linux/ax25.h>
#include <net/if.h>
#include <pthread.h>
#include <pty.h>

enum { SOL_AX25 = 257 };
static int cable[2], line[2], near, far;
static char devices[2][IFNAMSIZ];
static pthread_t air;

static void *carry(void *unused)
{
	struct pollfd ends[] = {{cable[0], POLLIN}, {cable[1], POLLIN}};
	char bytes[4096];

	for (int size; poll(ends, 2, -1);)
		for (int side = 0; side < 2; side++)
			if (ends[side].revents && (size = read(cable[side], bytes, sizeof bytes)) > 0)
				TRY(write(cable[!side], bytes, size));
	return NULL;
}

// Call signs are global to the kernel, so they hold the instance's number.
static struct sockaddr_ax25 station(int side)
{
	struct sockaddr_ax25 address = {AF_AX25};
	const char *letters = text("N%04d%c", N, 'A' + side);

	for (int i = 0; i < 6; i++)
		address.sax25_call.ax25_call[i] = letters[i] << 1;
	return address;
}

#define STATION(side) (void *)(struct sockaddr_ax25[]){station(side)}, sizeof(struct sockaddr_ax25)

static int bound(int type, int side)
{
	int fd = TRY(socket(AF_AX25, type, 0));

	TRY(bind(fd, STATION(side)));
	return fd;
}

static void pass(const char *label, int from, int to)
{
	char sent[200], got[200] = "";

	fill(sent, sizeof sent, 1);
	TRY(write(from, sent, sizeof sent));
	read_fully(to, got, sizeof got);
	printf("%s: %s\n", label, memcmp(sent, got, sizeof got) ? "changed" : "intact");
}

void make(void)
{
	sh("modprobe mkiss");
	// AX.25 has sockets only in the initial network namespace.
	TRY(setns(open("/proc/1/ns/net", O_RDONLY), CLONE_NEWNET));
	for (int side = 0; side < 2; side++) {
		TRY(openpty(&cable[side], &line[side], NULL, NULL, NULL));
		TRY(ioctl(line[side], TIOCSETD, &(int){N_AX25}));
		TRY(ioctl(line[side], SIOCGIFNAME, devices[side]));
		TRY(ioctl(line[side], SIOCSIFHWADDR, (ax25_address[]){station(side).sax25_call}));
		sh("ip link set %s up", devices[side]);
	}
	pthread_create(&air, NULL, carry, NULL);
	int listener = bound(SOCK_SEQPACKET, 1);

	near = bound(SOCK_SEQPACKET, 0);
	TRY(listen(listener, 1));
	// A modem tries checksums on its first frames, which may be lost, so this repeats them soon.
	TRY(setsockopt(near, SOL_AX25, AX25_T1, &(int){1}, sizeof(int)));
	TRY(connect(near, STATION(1)));
	far = TRY(accept(listener, NULL, NULL));
	close(listener);
}

void use(void)
{
	int sender = bound(SOCK_DGRAM, 0), receiver = bound(SOCK_DGRAM, 1), value;
	struct ax25_info_struct info;
	char got[16];

	pass("there", near, far), pass("back", far, near);
	SHOW(ioctl(near, SIOCAX25GETINFO, &info) ?: info.state);
	SHOW(getsockopt(near, SOL_AX25, AX25_WINDOW, &value, &(socklen_t){sizeof value}) ?: value);
	TRY(connect(receiver, STATION(0)));
	SHOW(sendto(sender, "beacon", 6, 0, STATION(1)));
	SHOW(readable(receiver) ? read(receiver, got, sizeof got) : 0);
	SHOW(!strstr(contents("/proc/net/ax25"), devices[0]));
	close(sender), close(receiver);
}

void destroy(void)
{
	close(near);
	SHOW(readable(far));
	close(far);
	// A closed connection leaves the table on a timer.
	UNTIL(!strstr(contents("/proc/net/ax25"), text("N%04d", N)));
	pthread_cancel(air);
	pthread_join(air, NULL);
	for (int side = 0; side < 2; side++)
		close(line[side]), close(cable[side]);
}
