// Waiting for events with epoll, poll, select and aio, and moving data through pipes and splice.
// options: EPOLL AIO EVENTFD TIMERFD SIGNALFD
#include "endpoints.h"

#include <linux/aio_abi.h>
#include <linux/close_range.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

enum { EVENTS = 40 };
static int outer, inner, events[EVENTS], timer, signals, pipes[2], file;
static aio_context_t context;
static char data[16 * PAGE], back[16 * PAGE];

static int watch(int epoll, int operation, int descriptor, int flags, int number)
{
	return epoll_ctl(epoll, operation, descriptor, &(struct epoll_event){flags, {.u64 = number}});
}

static void show_ready(const char *title, int epoll, int milliseconds)
{
	struct epoll_event ready[64];
	uint64_t numbers = 0;
	int count = TRY(epoll_wait(epoll, ready, 64, milliseconds)), kinds = 0;

	for (int i = 0; i < count; i++)
		numbers |= 1ul << ready[i].data.u64, kinds |= ready[i].events;
	printf("%s: %d ready, numbers %#lx, events %#x\n", title, count, numbers, kinds);
}

void make(void)
{
	const int modes[] = {0, EPOLLET, EPOLLONESHOT, EPOLLWAKEUP};
	sigset_t wanted;

	fill(data, sizeof data, 3);
	outer = TRY(epoll_create1(0)), inner = TRY(epoll_create1(EPOLL_CLOEXEC));
	for (int i = 0; i < EVENTS; i++) {
		events[i] = TRY(eventfd(0, EFD_NONBLOCK | (i % 2 ? EFD_SEMAPHORE : 0)));
		TRY(watch(inner, EPOLL_CTL_ADD, events[i], EPOLLIN | modes[i % 4], i));
	}
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGRTMIN);
	sigaddset(&wanted, SIGIO);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	signals = TRY(signalfd(-1, &wanted, SFD_NONBLOCK));
	timer = TRY(timerfd_create(CLOCK_MONOTONIC, 0));
	TRY(pipe2(pipes, O_NONBLOCK));
	int watched[] = {inner, signals, timer, pipes[0]};
	for (int i = 0; i < 4; i++)
		TRY(watch(outer, EPOLL_CTL_ADD, watched[i], EPOLLIN, i));
	file = TRY(open("data", O_RDWR | O_CREAT, 0600));
	TRY(write(file, data, sizeof data));
	TRY(syscall(SYS_io_setup, 200, &context));
}

static void waiting(void)
{
	struct signalfd_siginfo signal;
	struct itimerspec left;
	struct pollfd polled[EVENTS];
	eventfd_t value, sum = 0;
	fd_set set;

	FD_ZERO(&set);
	for (int i = 0; i < EVENTS; i++) {
		if (i % 3)
			eventfd_write(events[i], 2);
		polled[i] = (struct pollfd){events[i], POLLIN};
		FD_SET(events[i], &set);
	}
	show_ready("outer", outer, 0);
	show_ready("inner", inner, 0);
	show_ready("again", inner, 0);
	SHOW(ppoll(polled, EVENTS, &(struct timespec){0, 1000}, NULL));
	SHOW(select(FD_SETSIZE, &set, NULL, NULL, &(struct timeval){0, 1}));
	SHOW(number_after("eventfd-count:", text("/proc/self/fdinfo/%d", events[1])));
	SHOW(number_after("tfd:", text("/proc/self/fdinfo/%d", outer)) > 0);
	for (int i = 0; i < EVENTS; i++) {
		for (int n = 0; n < 9 && !eventfd_read(events[i], &value); n++)
			sum += value * i;
		if (i % 4 == 2)
			TRY(watch(inner, EPOLL_CTL_MOD, events[i], EPOLLIN | EPOLLONESHOT, i));
	}
	SHOW(sum);
	show_ready("drained", outer, 1);
	SHOW(watch(inner, EPOLL_CTL_ADD, outer, EPOLLIN, 0));
	SHOW(watch(inner, EPOLL_CTL_ADD, events[7], EPOLLIN, 0));
	SHOW(watch(inner, EPOLL_CTL_ADD, file, EPOLLIN, 0));
	SHOW(watch(outer, EPOLL_CTL_DEL, events[7], 0, 0));

	TRY(timerfd_settime(timer, 0, &(struct itimerspec){{1000}, {0, 1000000}}, NULL));
	show_ready("timer", outer, 10000);
	SHOW(read(timer, &value, 8) == 8 ? value : 0);
	SHOW(timerfd_gettime(timer, &left) ?: left.it_interval.tv_sec);
	SHOW(number_after("it_interval: (", text("/proc/self/fdinfo/%d", timer)));
	TRY(timerfd_settime(timer, 0, &(struct itimerspec){0}, NULL));
	TRY(sigqueue(getpid(), SIGRTMIN, (union sigval){17}));
	show_ready("signal", outer, 10000);
	SHOW(read(signals, &signal, sizeof signal) > 0 ? signal.ssi_int : 0);
}

static void short_lived_sets(void)
{
	int sets[4], pair[2], clocks[] = {CLOCK_REALTIME, CLOCK_BOOTTIME, CLOCK_BOOTTIME_ALARM};
	struct epoll_event ready;

	TRY(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	for (int i = 0; i < LENGTH(sets); i++) {
		sets[i] = TRY(epoll_create(1));
		printf("%s ", outcome(watch(sets[i], EPOLL_CTL_ADD, i ? sets[i - 1] : pair[0],
					    EPOLLIN | EPOLLRDHUP, i)));
	}
	SHOW(watch(epoll_create(1), EPOLL_CTL_ADD, pair[0], EPOLLIN | EPOLLEXCLUSIVE, 9));
	close(pair[1]);
	show_ready("nested", sets[3], 0);
	close(pair[0]);
	show_ready("closed", sets[3], 0);
	EACH(clock, clocks) {
		int other = TRY(timerfd_create(*clock, 0));
		TRY(watch(sets[0], EPOLL_CTL_ADD, other, EPOLLIN, 0));
		TRY(timerfd_settime(other, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET,
				    &(struct itimerspec){{0}, {0, 1}}, NULL));
		SHOW(epoll_pwait2(sets[0], &ready, 1, &(struct timespec){10}, NULL));
		close(other);
	}
	// The table of descriptors grows, is copied, and is cut down.
	SHOW(dup3(file, 700, O_CLOEXEC));
	SHOW(fcntl(file, F_DUPFD, 700));
	SHOW(close_range(701, 800, CLOSE_RANGE_CLOEXEC) ?: fcntl(701, F_GETFD));
	SHOW(close_range(100, ~0u, CLOSE_RANGE_UNSHARE) ?: fcntl(701, F_GETFD));
}

static void asynchronous_io(void)
{
	struct iovec parts[] = {{back + PAGE, 100}, {back + PAGE + 100, 200}};
	int done = TRY(eventfd(0, 0));
	struct iocb requests[] = {
#define REQUEST(number, command, descriptor, buffer, length) \
	.aio_data = number, .aio_lio_opcode = IOCB_CMD_##command, .aio_fildes = descriptor, \
	.aio_buf = ADDRESS(buffer), .aio_nbytes = length
		{REQUEST(0, PWRITE, file, data, PAGE)},
		{REQUEST(1, PREAD, file, back, PAGE), .aio_flags = IOCB_FLAG_RESFD, .aio_resfd = done},
		{REQUEST(2, PREADV, file, parts, 2), .aio_offset = PAGE},
		{REQUEST(3, FDSYNC, file, 0, 0)},
		{REQUEST(4, POLL, pipes[0], POLLIN, 0)},
		{REQUEST(5, POLL, timer, POLLIN, 0)},
	}, *list[6];
	struct io_event results[6];
	long by_number[6] = {0}, count = 0;
	aio_context_t brief = 0;

	memset(back, 0, 2 * PAGE);
	for (int i = 0; i < 6; i++)
		list[i] = &requests[i];
	SHOW(syscall(SYS_io_submit, context, 6, list));
	TRY(write(pipes[1], "x", 1));
	SHOW(syscall(SYS_io_cancel, context, list[5], results));
	UNTIL((count += syscall(SYS_io_getevents, context, 1, 6 - count, results + count,
				&(struct timespec){1})) >= 6);
	for (int i = 0; i < count; i++)
		by_number[results[i].data] = results[i].res;
	EACH(result, by_number)
		printf("%ld ", *result);
	SHOW(memcmp(data, back, PAGE + 300));
	TRY(read(pipes[0], back, 1));
	SHOW(readable(done));
	TRY(syscall(SYS_io_setup, 4, &brief));
	SHOW(syscall(SYS_io_submit, brief, 1, list + 5));
	char *moved = mremap((void *)brief, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, anonymous(PAGE));
	SHOW(syscall(SYS_io_destroy, moved));
	close(done);
}

static void splicing(void)
{
	int second[2], packets[2], pair[2], queued, copy = TRY(memfd_create("copy", 0));
	loff_t from = 100, to = 0;

	TRY(pipe(second));
	SHOW(write(pipes[1], data, 3 * PAGE + 5));
	SHOW(fcntl(pipes[1], F_SETPIPE_SZ, PAGE));
	SHOW(fcntl(pipes[1], F_SETPIPE_SZ, 4 * PAGE));
	SHOW(write(pipes[1], data, 2 * PAGE));
	SHOW(fcntl(pipes[1], F_SETPIPE_SZ, 16 * PAGE));
	SHOW(ioctl(pipes[0], FIONREAD, &queued) ?: queued);
	SHOW(tee(pipes[0], second[1], 5000, 0));
	SHOW(splice(pipes[0], NULL, second[1], NULL, 1 << 20, 0));
	SHOW(splice(second[0], NULL, copy, &to, 1 << 20, SPLICE_F_MOVE));
	SHOW(splice(file, &from, pipes[1], NULL, 3 * PAGE, 0));
	SHOW(vmsplice(pipes[1], &(struct iovec){data + 7, 2 * PAGE}, 1, 0));
	SHOW(write(pipes[1], "end", 3));
	SHOW(digest(back, vmsplice(pipes[0], &(struct iovec){back, 4 * PAGE}, 1, 0)));
	TRY(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	SHOW(splice(pipes[0], NULL, pair[0], NULL, 1 << 20, 0));
	SHOW(sendfile(pair[0], file, &from, 3000));
	SHOW(splice(pair[1], NULL, second[1], NULL, 1 << 20, 0));
	SHOW(splice(second[0], NULL, copy, &to, 1 << 20, 0));
	SHOW(copy_file_range(copy, &(loff_t){5}, copy, &to, 700, 0));
	SHOW(digest(back, pread(copy, back, sizeof back, 0)));
	SHOW(read(pipes[0], back, 1));

	TRY(pipe2(packets, O_DIRECT));
	TRY(fcntl(packets[0], F_SETOWN, getpid()));
	TRY(fcntl(packets[0], F_SETFL, O_ASYNC));
	TRY(write(packets[1], data, 10));
	TRY(write(packets[1], data, 20));
	SHOW(read(packets[0], back, 100));
	SHOW(read(signals, back, 128) > 0 ? *(int *)back : 0);
	close(packets[0]);
	SHOW(write(packets[1], data, 1));

	TRY(mkfifo("fifo", 0600));
	SHOW(open("fifo", O_WRONLY | O_NONBLOCK));
	pid_t writer = fork();
	if (!writer) {
		int fifo = open("fifo", O_WRONLY);
		_exit(write(fifo, data, sizeof data) + write(fifo, data, sizeof data) < 0);
	}
	int fifo = TRY(open("fifo", O_RDONLY));
	SHOW(read_fully(fifo, back, sizeof back) + read_fully(fifo, back, sizeof back));
	SHOW(memcmp(data, back, sizeof back));
	SHOW(reap(writer));
	TRY(unlink("fifo"));
	become_ordinary_user();
	TRY(pipe(second));
	SHOW(fcntl(second[0], F_SETPIPE_SZ, 1 << 20));
	SHOW(fcntl(second[0], F_SETPIPE_SZ, 1 << 24));
}

void use(void)
{
	waiting();
	in_child(short_lived_sets);
	asynchronous_io();
	in_child(splicing);
}

void destroy(void)
{
	int removed = 0;

	for (int i = 0; i < EVENTS; i++) {
		removed += i % 2 && !watch(inner, EPOLL_CTL_DEL, events[i], 0, 0);
		close(events[i]);
	}
	SHOW(removed);
	close(pipes[1]);
	show_ready("at the end", outer, 0);
	SHOW(close(outer) | close(inner) | close(timer) | close(signals) | close(pipes[0]));
	SHOW(syscall(SYS_io_destroy, context));
}
