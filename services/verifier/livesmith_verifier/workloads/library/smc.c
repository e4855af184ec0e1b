// SMC sockets that fall back to TCP for want of an RDMA device, and SMC's tables of networks.
// options: SMC VETH
#include "netlink.h"

#include <linux/smc.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>

static int listener, listener6, plain_listener, control;
static struct pair four, six;

// The protocol is 0 for IPv4, and 1 for IPv6.
static int smc_socket(const char *namespace, const char *address)
{
	return socket_in(namespace, AF_SMC, SOCK_STREAM, family_of(address) == AF_INET6);
}

static int smc_listener(const char *address, int port)
{
	int fd = smc_socket("peer", address);

	SET(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	TRY(bind(fd, AT(address, port)));
	TRY(listen(fd, 4));
	return fd;
}

static void network_name(const char *label, int command, const char *name, const char *device)
{
	generic_start(generic_family(control, SMCR_GENL_FAMILY_NAME), command, name ? 0 : NLM_F_DUMP);
	// This answer ends as a dump does, so an acknowledgement would be left over.
	if (command == SMC_PNETID_GET)
		request.header.nlmsg_flags &= ~NLM_F_ACK;
	if (name)
		text_attribute(SMC_PNETID_NAME, name);
	if (device)
		text_attribute(SMC_PNETID_ETHNAME, device);
	tell(label, control);
}

static void connections(void)
{
	struct pair pair = join(smc_socket(NULL, "10.0.0.2"), plain_listener, "10.0.0.2", 81);

	both_ways("to a TCP server", pair, 5000);
	OPTION(pair.client, SOL_TCP, TCP_NODELAY, 1);
	OPTION(pair.client, SOL_TCP, TCP_CORK, 0);
	TRY(send(pair.server, pattern(), 100, 0));
	ready(pair.client, POLLIN);
	SHOW(int_ioctl(pair.client, SIOCINQ));
	splice_in("splice", pair.client, 100);
	splice_out(pair.client, 5000);
	expect("pages", pair.server, 5000);
	TRY(shutdown(pair.client, SHUT_WR));
	SHOW(recv(pair.server, inbox(), 1, 0));
	close_pair(pair);
	pair = stream_pair(0, listener, "10.0.0.2", 80);
	both_ways("from a TCP client", pair, 5000);
	TRY(shutdown(pair.server, SHUT_RDWR));
	close_pair(pair);

	// Without blocking; with Fast Open, which SMC leaves to TCP; and refused.
	int fd = smc_socket(NULL, "10.0.0.2");

	fcntl(fd, F_SETFL, O_NONBLOCK);
	SHOW(connect(fd, AT("10.0.0.2", 80)));
	pair = (struct pair){ fd, accepted(listener) };
	both_ways("without blocking", pair, 5000);
	close_pair(pair);
	fd = smc_socket(NULL, "10.0.0.2");
	SET(fd, SOL_TCP, TCP_FASTOPEN_NO_COOKIE, 0);
	pair = join(fd, listener, "10.0.0.2", 80);
	both_ways("early fallback", pair, 100);
	close_pair(pair);
	fd = smc_socket(NULL, "10.0.0.2");
	SHOW(int_ioctl(fd, SIOCOUTQ));
	OPTION(fd, SOL_SMC, SMC_LIMIT_HS, 0);
	SHOW(connect(fd, AT("10.0.0.2", 82)));
	close(fd);

	// A listener that closes on a connection that it has not accepted.
	int busy = smc_listener("10.0.0.2", 83);

	fd = connected(SOCK_STREAM, 0, "10.0.0.2", 83);
	SHOW(ready(busy, POLLIN));
	close(busy);
	close(fd);
}

void make(void)
{
	sh("modprobe smc; peer_up");
	control = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	network_name("name a network", SMC_PNETID_ADD, "FIRST", "veth0");
	listener = smc_listener("0.0.0.0", 80);
	listener6 = smc_listener("fd00::2", 84);
	plain_listener = listening("peer", 0, "0.0.0.0", 81);
	four = join(smc_socket(NULL, "10.0.0.2"), listener, "10.0.0.2", 80);
	six = join(smc_socket(NULL, "fd00::2"), listener6, "fd00::2", 84);
}

void use(void)
{
	both_ways("IPv4", four, 60000);
	both_ways("IPv6", six, 60000);
	connections();

	network_name("name another", SMC_PNETID_ADD, "SECOND", "brief");
	network_name("name a device twice", SMC_PNETID_ADD, "THIRD", "veth0");
	ip_batch(NULL, "link add brief up type dummy\nlink del brief");
	network_name("get", SMC_PNETID_GET, "FIRST", NULL);
	network_name("list", SMC_PNETID_GET, NULL, NULL);
	network_name("delete", SMC_PNETID_DEL, "SECOND", NULL);
	int family = generic_family(control, SMC_GENL_FAMILY_NAME);

	for (int table = SMC_NETLINK_GET_SYS_INFO; table <= SMC_NETLINK_DUMP_UEID; table++) {
		generic_start(family, table, NLM_F_DUMP);
		TRY(talk(control));
	}

	// The request of smc_diag.h: the family, two bytes of padding, the extensions, and an id.
	int diag = socket_in(NULL, AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);

	request_start(20, NLM_F_DUMP, (unsigned char[52]){ AF_SMC, 0, 0, 0xff }, 52);
	SHOW(talk(diag) >= 2);
	close(diag);
}

void destroy(void)
{
	close_pair(four);
	close_pair(six);
	close(listener);
	close(listener6);
	close(plain_listener);
	generic_start(generic_family(control, SMCR_GENL_FAMILY_NAME), SMC_PNETID_FLUSH, 0);
	tell("flush", control);
	network_name("list", SMC_PNETID_GET, NULL, NULL);
	close(control);
	sh("peer_down");
}
