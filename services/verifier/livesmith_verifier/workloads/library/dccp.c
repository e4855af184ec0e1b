// DCCP connections over IPv4 and IPv6, with both congestion controls and negotiated features.
// options: IP_DCCP VETH
#include "network.h"

#include <linux/dccp.h>

static int listener;
static struct pair four, six;

static int dccp_socket(const char *namespace, int family, int service)
{
	int fd = socket_in(namespace, family, SOCK_DCCP, IPPROTO_DCCP);

	SET(fd, SOL_DCCP, DCCP_SOCKOPT_SERVICE, htonl(service));
	return fd;
}

static struct pair dial(const char *address, unsigned char control)
{
	int fd = dccp_socket(NULL, family_of(address), 42);

	SET_TO(fd, SOL_DCCP, DCCP_SOCKOPT_CCID, control);
	SET(fd, SOL_DCCP, DCCP_SOCKOPT_QPOLICY_ID, control == 2 ? DCCPQ_POLICY_PRIO : 0);
	SET(fd, SOL_DCCP, DCCP_SOCKOPT_QPOLICY_TXQLEN, 20);
	return join(fd, listener, address, 7000);
}

static void exchange(const char *label, struct pair pair, int rounds)
{
	int arrived = 0;

	for (int i = 0; i < rounds; i++) {
		TRY(send(pair.client, pattern(), 1000, 0));
		arrived += recv(pair.server, inbox(), 2000, 0) == 1000;
	}
	printf("%s: %d arrived\n", label, arrived);
	pass_message(label, pair.server, pair.client, 300);
}

void make(void)
{
	sh("modprobe -a dccp_ipv4 dccp_ipv6; peer_up; quietly traffic -c 1 ping:10.0.0.2 ping:fd00::2");
	listener = dccp_socket("peer", AF_INET6, 42);
	TRY(bind(listener, AT("::", 7000)));
	TRY(listen(listener, 4));
	four = dial("10.0.0.2", 2);
	six = dial("fd00::2", 2);
}

void use(void)
{
	exchange("IPv4", four, 20);
	exchange("IPv6", six, 20);
	TRY(send_with(four.client, 100, 0, NULL, 0,
		      CONTROLS(INT_CONTROL(SOL_DCCP, DCCP_SCM_PRIORITY, 3))));
	judge("peek", recv(four.server, inbox(), 100, MSG_PEEK));
	SHOW(int_ioctl(four.server, FIONREAD));
	SHOW(recv(four.server, inbox(), 10, MSG_TRUNC));
	SHOW(send(four.client, pattern(), 5000, 0));

	struct pair pair = dial("fd00::2", 3);

	exchange("rate control", pair, 3);
	GET(pair.client, SOL_DCCP, DCCP_SOCKOPT_TX_CCID);
	restore_options("DCCP", pair.client, SOL_DCCP, DCCP_SOCKOPT_GET_CUR_MPS, 17);
	restore_options("receiver", pair.server, SOL_DCCP, 128, 128);
	restore_options("sender", pair.client, SOL_DCCP, 192, 192);
	close(pair.server);
	SHOW(recv(pair.client, inbox(), 1, 0));
	close(pair.client);

	// The wrong service, and a port on which nobody listens.
	for (int i = 0; i < 4; i++) {
		const char *address = i % 2 ? "fd00::2" : "10.0.0.2";
		int fd = dccp_socket(NULL, family_of(address), 43);

		SET(fd, SOL_DCCP, DCCP_SOCKOPT_SEND_CSCOV, 2);
		SET(fd, SOL_DCCP, DCCP_SOCKOPT_RECV_CSCOV, 2);
		SHOW(connect(fd, AT(address, 7000 + i / 2)));
		close(fd);
	}
	sh("ss -Hdni state established | grep -c :7000");
}

void destroy(void)
{
	close_pair(four);
	close_pair(six);
	close(listener);
	sh("peer_down");
}
