// Two virtual Bluetooth controllers: management, discovery, and L2CAP, RFCOMM and SCO between them.
// options: BT_HCIVHCI BT_BREDR BT_LE BT_RFCOMM
#include "steps.h"

#include <pthread.h>

// The kernel installs no headers for Bluetooth.
enum { L2CAP, HCI, SCO, RFCOMM };
enum { COMMAND = 1, ACL_DATA, SCO_DATA, EVENT };
enum { ACL_HANDLE = 1, SCO_HANDLE, SOL_L2CAP = 6, BASIC = 0, RETRANSMITTING = 3 };
#define BYTES(...) (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__})
#define OF(side) side + 1, N, N >> 8, 0, 0, 2

static struct pair { int near, far; } channel, serial, voice;
static int controllers[2], indexes[2], management;
static pthread_t air;

static void event(int side, int code, const uint8_t *body, int size)
{
	uint8_t packet[260] = {EVENT, code, size};

	memcpy(packet + 3, body, size);
	TRY(write(controllers[side], packet, 3 + size));
}

// Commands that are only begun at first, and that end with an event of their own.
static void link_command(int side, int opcode, const uint8_t *arguments)
{
	int other = !side;

	event(side, 0x0f, BYTES(0, 1, opcode, opcode >> 8));
	switch (opcode) {
	case 0x0401: // Inquiry
		event(side, 0x02, BYTES(1, OF(other), 1, 0, 0, 0, 1, 0, 0, 0));
		return event(side, 0x01, BYTES(0));
	case 0x0405: // Create Connection
		return event(other, 0x04, BYTES(OF(side), 0, 1, 0, 1));
	case 0x0406: // Disconnect
		event(other, 0x05, BYTES(0, arguments[0], 0, 0x13));
		return event(side, 0x05, BYTES(0, arguments[0], 0, 0x16));
	case 0x0409: // Accept Connection Request
		event(side, 0x03, BYTES(0, ACL_HANDLE, 0, OF(other), 1, 0));
		return event(other, 0x03, BYTES(0, ACL_HANDLE, 0, OF(side), 1, 0));
	case 0x0419: // Remote Name Request
		return event(side, 0x07, (uint8_t[255]){0, OF(other), 'f', 'a', 'r'}, 255);
	case 0x041b: // Read Remote Supported Features
		return event(side, 0x0b, BYTES(0, ACL_HANDLE, 0, 7, 0x38, 0, 0x80, 0x40, 0, 0, 0));
	case 0x0428: // Setup Synchronous Connection
		return event(other, 0x04, BYTES(OF(side), 0, 1, 0, 2));
	case 0x0429: // Accept Synchronous Connection Request
		for (int each = 0; each < 2; each++)
			event(each, 0x2c, BYTES(0, SCO_HANDLE, 0, OF(!each), 2, 6, 2, 60, 0, 60, 0, 2));
	}
}

static void command(int side, int opcode, const uint8_t *arguments)
{
	const struct { int opcode, size; uint8_t start[8]; } readings[] = {
		{0x0c14, 248}, {0x0c23, 3}, {0x0c25, 2, {0x60}}, {0x0c38, 1, {1}}, // name, class, voice, IACs
		{0x1001, 8, {6, 0, 0, 6, 0xff, 0xff}}, {0x1002, 64}, // version, commands
		{0x1003, 8, {7, 0x38, 0, 0x80, 0x40}}, // features: SCO, eSCO and LE
		{0x1005, 7, {192, 0, 64, 8, 0, 8, 0}}, {0x1009, 6, {OF(side)}}, // buffers, address
		{0x2002, 3, {27, 0, 8}}, {0x2003, 8}, {0x2007, 1}, {0x201c, 8}, // the like for LE
	};
	uint8_t done[255] = {1, opcode, opcode >> 8};
	int size = 4;

	if (opcode >> 10 == 1 && opcode != 0x0402)
		return link_command(side, opcode, arguments);
	EACH(reading, readings)
		if (reading->opcode == opcode)
			memcpy(done + 4, reading->start, 8), size += reading->size;
	event(side, 0x0e, done, size);
}

// Answers as both controllers, and carries data between them.
static void *run_controllers(void *unused)
{
	struct pollfd both[] = {{controllers[0], POLLIN}, {controllers[1], POLLIN}};
	uint8_t packet[1024];

	for (;;) {
		poll(both, 2, -1);
		for (int side = 0, size; side < 2; side++) {
			if ((size = read(controllers[side], packet, sizeof packet)) <= 0)
				continue;
			if (*packet == COMMAND) {
				command(side, packet[1] | packet[2] << 8, packet + 4);
				continue;
			}
			TRY(write(controllers[!side], packet, size));
			event(side, 0x13, BYTES(1, packet[1], 0, 1, 0));
		}
	}
}

static int bluetooth_socket(int type, int protocol)
{
	int fd = TRY(socket(AF_BLUETOOTH, type, protocol));

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){10}, sizeof(struct timeval));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){10}, sizeof(struct timeval));
	return fd;
}

static int hci_socket(int index, int hci_channel)
{
	int fd = bluetooth_socket(SOCK_RAW, HCI);

	TRY(bind(fd, (void *)(uint16_t[]){AF_BLUETOOTH, index, hci_channel}, 6));
	return fd;
}

// Gives the status of a management command, and skips the events that come before it.
static int manage(int side, int opcode, const uint8_t *arguments, int size)
{
	uint16_t message[512] = {opcode, indexes[side], size};

	memcpy(message + 3, arguments, size);
	TRY(write(management, message, 6 + size));
	while (read(management, message, sizeof message) > 0)
		if (message[0] <= 2 && message[3] == opcode)
			return message[4] & 0xff;
	return -1;
}

#define MANAGE(label, ...) printf("%s: status %d\n", label, manage(__VA_ARGS__))

static int at(int (*call)(int, __CONST_SOCKADDR_ARG, socklen_t), int fd, int protocol, int side, int port)
{
	if (protocol == L2CAP)
		return call(fd, (void *)(uint8_t[14]){AF_BLUETOOTH, 0, port, port ? 0x10 : 0, OF(side)}, 14);
	return call(fd, (void *)(uint8_t[10]){AF_BLUETOOTH, 0, OF(side), port}, 10);
}

static struct pair connected(int protocol, int port, int mode)
{
	int type = protocol == RFCOMM ? SOCK_STREAM : SOCK_SEQPACKET;
	int ends[] = {bluetooth_socket(type, protocol), bluetooth_socket(type, protocol)}, far;
	struct { uint16_t out, in, flush; uint8_t mode, check, tries; uint16_t window; } options;

	for (int side = 0; side < 2; side++) {
		TRY(at(bind, ends[side], protocol, side, side ? port : 0));
		if (mode == BASIC)
			continue;
		TRY(getsockopt(ends[side], SOL_L2CAP, 1, &options, &(socklen_t){sizeof options}));
		options.mode = mode;
		TRY(setsockopt(ends[side], SOL_L2CAP, 1, &options, sizeof options));
	}
	TRY(listen(ends[1], 1));
	TRY(at(connect, ends[0], protocol, 1, port));
	far = TRY(accept(ends[1], NULL, NULL));
	close(ends[1]);
	return (struct pair){ends[0], far};
}

static void pass(const char *label, struct pair pair, int size)
{
	char sent[4000], got[4000];

	fill(sent, size, size);
	TRY(write(pair.near, sent, size));
	long length = read_fully(pair.far, got, size);
	TRY(write(pair.far, got, length));
	length = read_fully(pair.near, got, length);
	printf("%s: %ld of %d bytes, %s\n", label, length, size, memcmp(sent, got, size) ? "changed" : "intact");
}

static void hang_up(struct pair pair)
{
	close(pair.near);
	readable(pair.far);
	close(pair.far);
}

void make(void)
{
	sh("modprobe --all hci_vhci rfcomm");
	// Bluetooth has sockets only in the initial network namespace.
	TRY(setns(open("/proc/1/ns/net", O_RDONLY), CLONE_NEWNET));
	for (int side = 0; side < 2; side++) {
		uint16_t made[2];

		controllers[side] = TRY(open("/dev/vhci", O_RDWR | O_NONBLOCK));
		TRY(write(controllers[side], "\xff\0", 2));
		read_fully(controllers[side], made, sizeof made);
		indexes[side] = made[1];
	}
	pthread_create(&air, NULL, run_controllers, NULL);
	management = hci_socket(0xffff, 3);
	for (int side = 0; side < 2; side++) {
		UNTIL(!manage(side, 0x04, BYTES()));
		MANAGE("power", side, 0x05, BYTES(1));
		MANAGE("connectable", side, 0x07, BYTES(1));
		MANAGE("low energy", side, 0x0d, BYTES(1));
	}
	channel = connected(L2CAP, 1, BASIC);
	serial = connected(RFCOMM, 1, BASIC);
	voice = connected(SCO, 0, BASIC);
	close(management);
}

static void settings(void)
{
	management = hci_socket(0xffff, 3);
	for (int on = 1; on >= 0; on--) {
		MANAGE("name", 0, 0x0f, (uint8_t[260]){'a' + on}, 260);
		MANAGE("discoverable", 0, 0x06, BYTES(on, 0, 0));
		MANAGE("bondable", 0, 0x09, BYTES(on));
		MANAGE("block list", 0, on ? 0x26 : 0x27, BYTES(OF(8), 0));
	}
	MANAGE("add a device", 0, 0x33, BYTES(OF(8), 0, 1));
	MANAGE("remove it", 0, 0x34, BYTES(OF(8), 0));
	MANAGE("link keys", 0, 0x12, (uint8_t[28]){0, 1, 0, OF(8), 0, 1, 2, 3}, 28);
	MANAGE("unpair", 0, 0x1b, BYTES(OF(8), 0, 0));
	MANAGE("connections", 0, 0x15, BYTES());
	MANAGE("advertise", 0, 0x3e, BYTES(1, 0, 0, 0, 0, 0, 0, 0, 0, 3, 0, 2, 0xff, 1));
	MANAGE("stop advertising", 0, 0x3f, BYTES(1));
	close(management);
}

static void raw_commands(void)
{
	uint16_t inquiry[32] = {indexes[0], 1, 0x8b33, 0x019e, 1}, list[64] = {indexes[0], 4};
	int monitor = hci_socket(0xffff, 2), raw = hci_socket(indexes[0], 0);
	uint32_t only_completions[4] = {1 << EVENT, 1 << 0x0e};
	char got[300];

	TRY(setsockopt(raw, 0, 2, only_completions, sizeof only_completions));
	SHOW(write(raw, BYTES(COMMAND, 0x01, 0x10, 0)));
	UNTIL(read(raw, got, sizeof got) > 6 && got[4] == 0x01 && got[5] == 0x10);
	printf("version %d\n", got[7]);
	printf("links: %d\n", ioctl(raw, _IOR('H', 212, int), list) ?: list[1]);
	printf("in range: %d\n", ioctl(raw, _IOR('H', 240, int), inquiry) ?: inquiry[4] & 0xff);
	SHOW(read(monitor, got, sizeof got) > 0);
	close(raw), close(monitor);
}

void use(void)
{
	struct pair reliable = connected(L2CAP, 3, RETRANSMITTING), brief = connected(RFCOMM, 2, BASIC);

	pass("L2CAP", channel, 600);
	pass("L2CAP with retransmission", reliable, 600);
	pass("RFCOMM", serial, 4000);
	pass("new RFCOMM", brief, 100);
	pass("SCO", voice, 48);
	hang_up(reliable), hang_up(brief);
	settings();
	raw_commands();
	sh("cat /proc/net/{hci,l2cap,rfcomm,sco} >/dev/null");
}

void destroy(void)
{
	hang_up(voice), hang_up(serial), hang_up(channel);
	management = hci_socket(0xffff, 3);
	for (int side = 0; side < 2; side++)
		MANAGE("power off", side, 0x05, BYTES(0));
	pthread_cancel(air);
	pthread_join(air, NULL);
	close(management), close(controllers[0]), close(controllers[1]);
}
