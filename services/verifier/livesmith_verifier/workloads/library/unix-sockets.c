// Unix sockets of each type, with passed descriptors, credentials, urgent data and collection.
// options: UNIX
#include "network.h"

#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/un.h>

#define NAMED 40

static int listener, named[NAMED], parked[2];
static struct pair stream, packets;

// A leading @ stands for the abstract namespace.
static struct sockaddr *unix_address(const char *name)
{
	static struct sockaddr_un address;

	address = (struct sockaddr_un){ AF_UNIX };
	strcpy(address.sun_path, name);
	if (name[0] == '@')
		address.sun_path[0] = 0;
	return (void *)&address;
}

#define NAME(name) unix_address(name), sizeof(sa_family_t) + strlen(name)

static const char *numbered(int number)
{
	static char name[16];

	sprintf(name, number % 2 ? "@box%02d" : "box%02d", number);
	return name;
}

static struct pair unix_pair(int type)
{
	int ends[2];

	TRY(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends));
	return (struct pair){ patient(ends[0]), patient(ends[1]) };
}

static int dial(void)
{
	int fd = socket_in(NULL, AF_UNIX, SOCK_STREAM, 0);

	TRY(connect(fd, NAME("service")));
	return fd;
}

static void send_descriptor(int over, int fd)
{
	TRY(send_with(over, 1, 0, NULL, 0, CONTROLS(INT_CONTROL(SOL_SOCKET, SCM_RIGHTS, fd))));
}

static int receive_descriptor(int over, int flags)
{
	struct {
		struct cmsghdr header;
		int fd;
	} control = { .fd = -1 };
	struct msghdr message = { NULL, 0, &(struct iovec){ inbox(), 1 }, 1, &control, sizeof(control) };

	TRY(recvmsg(over, &message, flags | MSG_CMSG_CLOEXEC));
	return control.fd;
}

static void streams(void)
{
	int from = stream.client, to = stream.server;
	struct ucred credentials;

	both_ways("stream", stream, 250000);
	splice_out(from, 20000);
	splice_in("splice", to, 20000);
	SET(to, SOL_SOCKET, SO_PEEK_OFF, 0);
	TRY(send(from, pattern(), 100, 0));
	TRY(send(from, pattern() + 100, 100, 0));
	TRY(recv(to, inbox(), 120, MSG_PEEK));
	judge("peek with an offset", 120 + recv(to, inbox() + 120, 80, MSG_PEEK));
	SHOW(int_ioctl(to, SIOCINQ));
	SHOW(int_ioctl(from, SIOCOUTQ) > 0);
	expect("after the peek", to, 200);
	GET(to, SOL_SOCKET, SO_PEEK_OFF);
	SET(to, SOL_SOCKET, SO_PEEK_OFF, -1);
	GET_INTO(from, SOL_SOCKET, SO_PEERCRED, credentials);
	SHOW(credentials.pid == getpid());

	// Urgent data, read apart from the stream, replaced by newer, inline, and left at close.
	struct pair pair = unix_pair(SOCK_STREAM);

	SHOW(send(pair.client, "abc", 3, MSG_OOB));
	SHOW(ready(pair.server, POLLPRI));
	SHOW(int_ioctl(pair.server, SIOCATMARK));
	SHOW(recv(pair.server, inbox(), 10, MSG_DONTWAIT));
	SHOW(int_ioctl(pair.server, SIOCATMARK));
	SHOW(recv(pair.server, inbox(), 1, MSG_OOB | MSG_PEEK));
	SHOW(recv(pair.server, inbox(), 1, MSG_OOB));
	SHOW(recv(pair.server, inbox(), 1, MSG_OOB));
	close_pair(pair);
	pair = unix_pair(SOCK_STREAM);
	SHOW(send(pair.client, "de", 2, MSG_OOB));
	SHOW(send(pair.client, "fg", 2, MSG_OOB));
	SHOW(recv(pair.server, inbox(), 10, MSG_DONTWAIT | MSG_PEEK));
	SHOW(recv(pair.server, inbox(), 10, MSG_DONTWAIT));
	SET(pair.server, SOL_SOCKET, SO_OOBINLINE, 1);
	SHOW(recv(pair.server, inbox(), 10, MSG_DONTWAIT));
	SHOW(send(pair.client, "h", 1, MSG_OOB));
	TRY(shutdown(pair.client, SHUT_WR));
	SHOW(send(pair.client, "i", 1, 0));
	close(pair.server);
	SHOW(recv(pair.client, inbox(), 1, 0));
	close(pair.client);
}

static void datagrams(void)
{
	int sender = socket_in(NULL, AF_UNIX, SOCK_DGRAM, 0), arrived = 0, queued = 0;
	int watcher = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event event = { EPOLLOUT };
	struct ucred own = { getpid() };
	struct sockaddr_un name;

	// Asking for credentials binds the sender to a name that the kernel picks.
	SET(sender, SOL_SOCKET, SO_PASSCRED, 1);
	for (int i = 0; i < NAMED; i++) {
		TRY(sendto(sender, pattern(), 1 + i * 700, 0, NAME(numbered(i))));
		arrived += recv(named[i], inbox(), PATTERN_SIZE, 0) == 1 + i * 700;
	}
	SHOW(arrived);
	SHOW(sendto(sender, "", 1, 0, NAME("@nobody")));
	SHOW(connect(sender, NAME("service")));
	TRY(connect(sender, NAME("box00")));
	TRY(getpeername(sender, (void *)&name, &(socklen_t){ sizeof(name) }));
	puts(name.sun_path);
	SET(named[0], SOL_SOCKET, SO_PASSCRED, 1);
	SET(named[0], SOL_SOCKET, SO_TIMESTAMP, 1);
	TRY(send_with(sender, 50, 0, NULL, 0, CONTROLS(CONTROL(SOL_SOCKET, SCM_CREDENTIALS, own))));
	receive_with("credentials", named[0], 0);

	// A full queue blocks the sender, and reading wakes it.
	TRY(epoll_ctl(watcher, EPOLL_CTL_ADD, sender, &event));
	while (send(sender, "", 1, MSG_DONTWAIT) == 1)
		queued++;
	SHOW(queued);
	SHOW(epoll_wait(watcher, &event, 1, 0));
	while (recv(named[0], inbox(), 1, MSG_DONTWAIT) == 1)
		queued--;
	SHOW(queued);
	SHOW(epoll_wait(watcher, &event, 1, 0));
	TRY(connect(sender, NAME("@box01")));
	TRY(connect(sender, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)));
	SHOW(send(sender, "", 1, 0));
	close(watcher);
	close(sender);

	struct pair pair = unix_pair(SOCK_DGRAM);

	close(pair.server);
	SHOW(send(pair.client, "", 1, 0));
	close(pair.client);
	pass_message("sequenced", packets.client, packets.server, 40000);
	TRY(send(packets.server, pattern(), 100, 0));
	SHOW(recv(packets.client, inbox(), 10, MSG_TRUNC));
}

static void descriptors(void)
{
	// A socket that is held only by a queue stays alive through collections.
	int kept = receive_descriptor(parked[1], 0), ends[2];

	pass_message("through a parked socket", kept, packets.server, 10);
	send_descriptor(parked[0], kept);
	close(kept);
	close(receive_descriptor(parked[1], MSG_PEEK));

	// Sockets that hold only each other are collected, and with them the pipe that they carry.
	struct pair one = unix_pair(SOCK_STREAM), two = unix_pair(SOCK_DGRAM);

	TRY(pipe(ends));
	send_descriptor(one.client, two.server);
	send_descriptor(two.client, one.server);
	send_descriptor(two.client, ends[1]);
	close(ends[1]);
	char path[40];

	sprintf(path, "/proc/self/fdinfo/%d", two.server);
	SHOW(lines_with(path, "scm_fds: 2"));
	close_pair(one);
	close_pair(two);
	AWAIT((close_pair(unix_pair(SOCK_DGRAM)), poll(&(struct pollfd){ ends[0] }, 1, 0) == 1));
	close(ends[0]);

	// A descriptor that waits on a connection that is not yet accepted, and one that is dropped.
	int client = dial();

	send_descriptor(client, packets.client);
	send_descriptor(client, packets.client);
	close_pair(unix_pair(SOCK_DGRAM));
	sh("ss -Hxlpem src service | awk '{ print $1, $2, $3, $4, $5 }'; quietly ss -xaem");
	int server = accepted(listener), copy = receive_descriptor(server, 0);

	pass_message("through a passed socket", copy, packets.server, 10);
	SHOW(read(server, inbox(), 1));
	close(copy);
	close(client);
	close(server);
}

void make(void)
{
	listener = socket_in(NULL, AF_UNIX, SOCK_STREAM, 0);
	TRY(bind(listener, NAME("service")));
	TRY(listen(listener, 4));
	stream.client = dial();
	stream.server = accepted(listener);
	packets = unix_pair(SOCK_SEQPACKET);
	for (int i = 0; i < NAMED; i++) {
		named[i] = socket_in(NULL, AF_UNIX, SOCK_DGRAM, 0);
		TRY(bind(named[i], NAME(numbered(i))));
	}
	TRY(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, parked));
	send_descriptor(parked[0], packets.client);
}

void use(void)
{
	int fd = socket_in(NULL, AF_UNIX, SOCK_SEQPACKET, 0);

	SHOW(bind(fd, NAME("service")));
	SHOW(listen(fd, 1));
	TRY(bind(fd, NAME("@brief")));
	TRY(listen(fd, 1));
	int client = socket_in(NULL, AF_UNIX, SOCK_SEQPACKET, 0);

	TRY(connect(client, NAME("@brief")));
	close(fd);
	SHOW(recv(client, inbox(), 1, 0));
	restore_options("socket", client, SOL_SOCKET, 1, 75);
	close(client);
	streams();
	datagrams();
	descriptors();
	SHOW(lines_with("/proc/net/unix", "box"));
}

void destroy(void)
{
	for (int i = 0; i < NAMED; i++)
		close(named[i]);
	close(parked[0]);
	close(parked[1]);
	close_pair(stream);
	close_pair(packets);
	close(listener);
	SHOW(lines_with("/proc/net/unix", "box"));
}
