// Stream and packet connections of vsock, over its loopback transport and seen by its monitor.
// options: VSOCKETS VSOCKETS_LOOPBACK
#include "network.h"

#include <linux/vm_sockets.h>

// Ports are global to the kernel, so each instance has ten of its own.
#define PORT(number) (void *)&(struct sockaddr_vm){ AF_VSOCK, 0, 5000 + 10 * N + number, \
	VMADDR_CID_LOCAL }, sizeof(struct sockaddr_vm)

static int stream_listener, packet_listener;
static struct pair stream, packets;

static int listen_on(int type, int port, int backlog)
{
	int fd = socket_in(NULL, AF_VSOCK, type, 0);

	TRY(bind(fd, PORT(port)));
	TRY(listen(fd, backlog));
	return fd;
}

static int client_socket(int type)
{
	struct timeval limit = { 20 };
	int fd = socket_in(NULL, AF_VSOCK, type, 0);

	SET_TO(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, limit);
	return fd;
}

static struct pair dial(int type, int listener, int port)
{
	int fd = client_socket(type);

	TRY(connect(fd, PORT(port)));
	return (struct pair){ fd, accepted(listener) };
}

static void buffers(void)
{
	struct pair pair = dial(SOCK_STREAM, stream_listener, 0);
	uint64_t least = 256, most = 65536, size = 4096;
	struct sockaddr_vm peer;

	// A small window makes the sender wait for credit.
	SET_TO(pair.server, AF_VSOCK, SO_VM_SOCKETS_BUFFER_MIN_SIZE, least);
	SET_TO(pair.server, AF_VSOCK, SO_VM_SOCKETS_BUFFER_MAX_SIZE, most);
	SET_TO(pair.server, AF_VSOCK, SO_VM_SOCKETS_BUFFER_SIZE, size);
	GET_INTO(pair.server, AF_VSOCK, SO_VM_SOCKETS_BUFFER_SIZE, size);
	SHOW(size);
	transfer("towards the client", pair.server, pair.client, 100);
	transfer("small window", pair.client, pair.server, 40000);
	for (int i = 0; i < 10; i++)
		TRY(send(pair.client, pattern() + i * 10, 10, 0));
	OPTION(pair.server, SOL_SOCKET, SO_RCVLOWAT, 100);
	SHOW(ready(pair.server, POLLIN));
	judge("peek", recv(pair.server, inbox(), 100, MSG_PEEK));
	expect("small writes", pair.server, 100);
	SHOW(recv(pair.server, inbox(), 1, MSG_DONTWAIT));
	TRY(getpeername(pair.client, (void *)&peer, &(socklen_t){ sizeof(peer) }));
	SHOW(peer.svm_cid);
	restore_options("vsock", pair.client, AF_VSOCK, 0, 8);
	TRY(shutdown(pair.client, SHUT_WR));
	SHOW(recv(pair.server, inbox(), 1, 0));
	transfer("half closed", pair.server, pair.client, 100);
	SET_TO(pair.client, SOL_SOCKET, SO_LINGER, ((struct linger){ 1, 1 }));
	close_pair(pair);
}

static void refusals(void)
{
	int fd = client_socket(SOCK_STREAM);

	SHOW(bind(fd, PORT(0)));
	SHOW(listen(fd, 1));
	SHOW(send(fd, "", 1, 0));
	SHOW(shutdown(fd, SHUT_RDWR));
	SHOW(connect(fd, PORT(9)));
	close(fd);

	// A connection that is never accepted ends with its listener.
	int listener = listen_on(SOCK_STREAM, 2, 1);

	fd = client_socket(SOCK_STREAM | SOCK_NONBLOCK);
	SHOW(connect(fd, PORT(2)));
	SHOW(ready(fd, POLLOUT) && ready(listener, POLLIN));
	SHOW(connect(fd, PORT(2)));
	close(listener);
	SHOW(ready(fd, POLLRDHUP));
	close(fd);
}

void make(void)
{
	sh("modprobe vsock_loopback; ip link add monitor up type vsockmon");
	stream_listener = listen_on(SOCK_STREAM, 0, 4);
	packet_listener = listen_on(SOCK_SEQPACKET, 1, 4);
	stream = dial(SOCK_STREAM, stream_listener, 0);
	packets = dial(SOCK_SEQPACKET, packet_listener, 1);
}

void use(void)
{
	both_ways("stream", stream, 200000);
	pass_message("large packet", packets.client, packets.server, 100000);
	TRY(send(packets.server, pattern(), 300, MSG_EOR));
	receive_with("end of a record", packets.client, 0);
	TRY(send(packets.server, pattern(), 300, 0));
	SHOW(recv(packets.client, inbox(), 10, MSG_TRUNC));
	close_pair(dial(SOCK_SEQPACKET, packet_listener, 1));
	buffers();
	refusals();
	sh("ss -Hl --vsock | grep -c ':%d.\\b'", 500 + N);
}

void destroy(void)
{
	TRY(send(stream.client, pattern(), 100, 0));
	close_pair(stream);
	close_pair(packets);
	close(stream_listener);
	close(packet_listener);
	sh("ip link del monitor");
}
