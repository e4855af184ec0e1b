// CAN's broadcast manager: cyclic sending, filters on content, timeouts and remote requests.
// options: CAN_BCM CAN_RAW CAN_VCAN
#include "steps.h"

#include "canbus.h"

#include <linux/can/bcm.h>

struct message {
	struct bcm_msg_head head;
	struct can_frame frames[3];
};
static int standing;

static int manager(void)
{
	struct sockaddr_can address = {AF_CAN, if_nametoindex("bus")};
	int fd = can_socket(SOCK_DGRAM, CAN_BCM);

	TRY(connect(fd, (void *)&address, sizeof address));
	return fd;
}

static void order(int fd, struct message message)
{
	TRY(write(fd, &message, sizeof message.head + message.head.nframes * CAN_MTU));
}

#define ORDER(fd, ...) order(fd, (struct message){__VA_ARGS__})

static void show_notice(int fd)
{
	struct message got = {};

	TRY(read(fd, &got, sizeof got));
	printf("notice %u for %x: %u frames, %.8s\n", got.head.opcode, got.head.can_id, got.head.nframes,
	       got.frames[0].data);
}

void make(void)
{
	add_bus("bus");
	standing = manager();
	ORDER(standing, {RX_SETUP, RX_FILTER_ID, .can_id = 0x10});
	ORDER(standing, {TX_SETUP, TX_CP_CAN_ID, .can_id = 0x11, .nframes = 1}, {{.len = 4, .data = "kept"}});
}

void use(void)
{
	int fd = manager(), raw = raw_socket("bus");

	send_frame(raw, 0x10, "any");
	show_notice(standing);
	ORDER(standing, {TX_READ, .can_id = 0x11});
	show_notice(standing);

	ORDER(fd, {TX_SETUP, SETTIMER | STARTTIMER | TX_COUNTEVT | TX_CP_CAN_ID, 4, {0, 5000},
		   .can_id = 0x20, .nframes = 2}, {{.len = 3, .data = "one"}, {.len = 3, .data = "two"}});
	for (int i = 0; i < 4; i++)
		show_frame("cyclic", raw);
	show_notice(fd);
	ORDER(fd, {TX_DELETE, .can_id = 0x20});
	ORDER(fd, {TX_SEND, .nframes = 1}, {{.can_id = 0x21, .len = 4, .data = "once"}});
	show_frame("single", raw);

	// The first byte picks a filter, which watches the second.
	ORDER(fd, {RX_SETUP, SETTIMER | RX_CHECK_DLC, .ival2 = {0, 5000}, .can_id = 0x30, .nframes = 3},
	      {{.data = "\xff"}, {.data = "a\xff"}, {.data = "b\xff"}});
	for (int i = 0; i < 4; i++) {
		send_frame(raw, 0x30, text("%c%d", 'a' + i % 2, i));
		send_frame(raw, 0x30, text("%c%d", 'a' + i % 2, i));
		show_notice(fd);
	}
	ORDER(fd, {RX_READ, .can_id = 0x30});
	show_notice(fd);
	ORDER(fd, {RX_SETUP, SETTIMER | STARTTIMER | RX_FILTER_ID, .ival1 = {0, 5000}, .can_id = 0x31});
	show_notice(fd);
	ORDER(fd, {RX_SETUP, RX_RTR_FRAME | TX_CP_CAN_ID, .can_id = 0x32 | CAN_RTR_FLAG, .nframes = 1},
	      {{.len = 5, .data = "reply"}});
	send_frame(raw, 0x32 | CAN_RTR_FLAG, "");
	show_frame("on request", raw);
	sh("cat /proc/net/can-bcm/* | grep -c _op");
	ORDER(fd, {RX_DELETE, .can_id = 0x30});
	close(fd), close(raw);
}

void destroy(void)
{
	sh("ip link delete bus");
	close(standing);
}
