// Messages of many CAN frames, over ISO-TP and over J1939 with a claimed address.
// options: CAN_ISOTP CAN_J1939 CAN_VCAN
#include "steps.h"

#include "canbus.h"

#include <linux/can/isotp.h>
#include <linux/can/j1939.h>

enum { GROUP = 0x12300, NAME = 0x1234 };
static int client, server, engine, gauge;

static int isotp(canid_t from, canid_t to, int flags, int mtu)
{
	struct can_isotp_options options = {flags | CAN_ISOTP_WAIT_TX_DONE, .ext_address = 7};
	struct can_isotp_ll_options link = {mtu, mtu - 8};
	struct can_isotp_fc_options flow = {.bs = 8};
	int fd = can_socket(SOCK_DGRAM, CAN_ISOTP);

	TRY(setsockopt(fd, SOL_CAN_ISOTP, CAN_ISOTP_OPTS, &options, sizeof options));
	TRY(setsockopt(fd, SOL_CAN_ISOTP, CAN_ISOTP_LL_OPTS, &link, sizeof link));
	TRY(setsockopt(fd, SOL_CAN_ISOTP, CAN_ISOTP_RECV_FC, &flow, sizeof flow));
	TRY(getsockopt(fd, SOL_CAN_ISOTP, CAN_ISOTP_OPTS, &options, &(socklen_t){sizeof options}));
	return bound_to("bus", fd, (struct sockaddr_can){.can_addr.tp = {to, from}});
}

static int j1939(name_t name, int address)
{
	int fd = can_socket(SOCK_DGRAM, CAN_J1939);

	TRY(setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &(int){1}, sizeof(int)));
	TRY(setsockopt(fd, SOL_CAN_J1939, SO_J1939_SEND_PRIO, &(int){3}, sizeof(int)));
	return bound_to("bus", fd, (struct sockaddr_can){.can_addr.j1939 = {name, J1939_NO_PGN, address}});
}

static struct sockaddr_can toward(pgn_t group, int address)
{
	return (struct sockaddr_can){AF_CAN, if_nametoindex("bus"), {.j1939 = {0, group, address}}};
}

static void pass(const char *label, int from, int to, int size)
{
	char sent[2000], got[2000];

	fill(sent, size, size);
	TRY(write(from, sent, size));
	long length = TRY(read(to, got, sizeof got));
	printf("%s: %ld of %d bytes, %s\n", label, length, size, memcmp(sent, got, size) ? "changed" : "intact");
}

void make(void)
{
	add_bus("bus");
	struct sockaddr_can address = toward(GROUP, 0x30);

	client = isotp(0x700, 0x708, 0, CAN_MTU), server = isotp(0x708, 0x700, 0, CAN_MTU);
	engine = j1939(J1939_NO_NAME, 0x20), gauge = j1939(J1939_NO_NAME, 0x30);
	TRY(connect(engine, (void *)&address, sizeof address));
}

static void announcements(void)
{
	struct sockaddr_can claim = toward(J1939_PGN_ADDRESS_CLAIMED, J1939_NO_ADDR);
	struct sockaddr_can all = toward(0xfeca, J1939_NO_ADDR);
	struct j1939_filter filter = {.pgn = 0xfeca, .pgn_mask = J1939_PGN_MAX};
	int named = j1939(NAME, 0x40), listener = j1939(J1939_NO_NAME, 0x50);
	char got[32];

	TRY(setsockopt(listener, SOL_CAN_J1939, SO_J1939_FILTER, &filter, sizeof filter));
	SHOW(sendto(named, &(name_t){NAME}, 8, 0, (void *)&claim, sizeof claim));
	SHOW(read(gauge, got, sizeof got));
	// The address is the claimer's once nobody has objected for 250 ms.
	UNTIL(sendto(named, "to everyone", 11, 0, (void *)&all, sizeof all) == 11);
	SHOW(read(listener, got, sizeof got));
	SHOW(read(gauge, got, sizeof got));
	close(named), close(listener);
}

void use(void)
{
	int flags = CAN_ISOTP_EXTEND_ADDR | CAN_ISOTP_TX_PADDING | CAN_ISOTP_RX_PADDING;
	int near = isotp(0x710, 0x718, flags, CANFD_MTU), far = isotp(0x718, 0x710, flags, CANFD_MTU);
	int sizes[] = {5, 40, 1800};

	EACH(size, sizes) {
		pass("ISO-TP", client, server, *size);
		pass("ISO-TP on CAN FD", near, far, *size);
		pass("J1939", engine, gauge, *size);
	}
	close(near), close(far);
	announcements();
}

void destroy(void)
{
	close(client), close(server), close(engine), close(gauge);
	sh("ip link delete bus");
}
