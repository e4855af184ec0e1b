// Rings that do file, socket, poll and timeout requests, with registered files and buffers.
// options: IO_URING
#include "endpoints.h"

#include <linux/io_uring.h>
#include <linux/openat2.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

static struct ring {
	int flags, descriptor, queued;
	struct io_uring_params layout;
	char *memory;
	struct io_uring_sqe *entries;
} rings[] = {{0}, {IORING_SETUP_SQPOLL}, {IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN}},
  *ring;
enum { ENTRIES = 16, LISTED_GROUP = 1, RING_GROUP = 2 };
static int file, stream[2], standing[2], server;
static char data[4 * PAGE], back[4 * PAGE], *fixed;
static struct io_uring_buf_ring *provided;
static struct __kernel_timespec brief = {0, 2000000}, distant = {100000};

#define SHARED(field) (*(volatile unsigned *)(ring->memory + ring->layout.field))
#define REGISTER(what, argument, count) \
	syscall(SYS_io_uring_register, ring->descriptor, IORING_##what, argument, count)
#define QUEUE(operation, ...) queue((struct io_uring_sqe){IORING_OP_##operation, __VA_ARGS__})
#define ON(descriptor, buffer, length) .fd = descriptor, .addr = ADDRESS(buffer), .len = length
#define LINKED .flags = IOSQE_IO_LINK

static void open_ring(struct ring *which)
{
	ring = which;
	ring->layout = (struct io_uring_params){.flags = ring->flags, .sq_thread_idle = 1};
	ring->descriptor = TRY(syscall(SYS_io_uring_setup, ENTRIES, &ring->layout));
	ring->memory = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, ring->descriptor, 0);
	ring->entries = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, ring->descriptor,
			     IORING_OFF_SQES);
}

static void close_ring(void)
{
	munmap(ring->memory, PAGE);
	munmap(ring->entries, PAGE);
	TRY(close(ring->descriptor));
}

// Requests are numbered from 1 in each round, unless they bring a number of their own.
static void queue(struct io_uring_sqe entry)
{
	unsigned index = SHARED(sq_off.tail) % ENTRIES;

	ring->queued++;
	entry.user_data = entry.user_data ?: ring->queued;
	ring->entries[index] = entry;
	(&SHARED(sq_off.array))[index] = index;
	__sync_synchronize();
	SHARED(sq_off.tail)++;
}

static int by_request(const void *left, const void *right)
{
	const struct io_uring_cqe *a = left, *b = right;

	return a->user_data != b->user_data ? (int)(a->user_data - b->user_data) : b->res - a->res;
}

// Submits what is queued, waits for some completions, and prints them in the requests' order.
static void complete(const char *title, int expected)
{
	struct io_uring_getevents_arg limit = {.ts = ADDRESS(&(struct __kernel_timespec){1})};
	struct io_uring_cqe done[64], *slots = (void *)&SHARED(cq_off.cqes);
	char line[1024] = "";
	int count = 0;

	for (time_t last = time(NULL) + 8; time(NULL) < last;) {
		// The kernel goes on to wait only if it has submitted as many as it was told to.
		unsigned unsent = SHARED(sq_off.tail) - SHARED(sq_off.head);
		syscall(SYS_io_uring_enter, ring->descriptor, unsent, count < expected,
			IORING_ENTER_GETEVENTS | IORING_ENTER_SQ_WAKEUP | IORING_ENTER_EXT_ARG, &limit,
			sizeof limit);
		while (SHARED(cq_off.head) != SHARED(cq_off.tail) && count < expected)
			done[count++] = slots[SHARED(cq_off.head) % (2 * ENTRIES)], SHARED(cq_off.head)++;
		if (count == expected && SHARED(sq_off.head) == SHARED(sq_off.tail))
			break;
	}
	ring->queued = 0;
	qsort(done, count, sizeof *done, by_request);
	for (int i = 0; i < count; i++) {
		errno = -done[i].res;
		strcat(line, text(" %llu=%s%s", done[i].user_data,
				  done[i].res < 0 ? outcome(-1) : text("%d", done[i].res),
				  done[i].flags & IORING_CQE_F_MORE ? "+" : ""));
	}
	printf("%s:%s\n", title, line);
}

void make(void)
{
	fill(data, sizeof data, 1);
	file = TRY(open("data", O_RDWR | O_CREAT, 0600));
	server = server_at(SOCK_STREAM, "127.0.0.1", 5001);
	stream[0] = client_of(SOCK_STREAM, "127.0.0.1", 5001), stream[1] = accept_from(server);
	TRY(set_option(stream[0], IPPROTO_TCP, 1, 1));
	TRY(pipe(standing));
	fixed = anonymous(4 * PAGE);
	provided = (void *)anonymous(LENGTH(rings) * PAGE);
	EACH(each, rings) {
		int files[6] = {file, stream[0], -1, -1, -1, -1};
		struct io_uring_buf_reg group = {ADDRESS(provided) + (each - rings) * PAGE, 8, RING_GROUP};
		open_ring(each);
		TRY(REGISTER(REGISTER_FILES, files, 6));
		TRY(REGISTER(REGISTER_BUFFERS, (&(struct iovec){fixed, 4 * PAGE}), 1));
		TRY(REGISTER(REGISTER_PBUF_RING, &group, 1));
		// These stay pending until the end.
		QUEUE(POLL_ADD, .fd = standing[0], .poll32_events = POLLIN, .user_data = 100);
		QUEUE(READ, ON(standing[0], back, 1), .user_data = 101);
		QUEUE(TIMEOUT, ON(0, &distant, 1), .user_data = 102);
		QUEUE(NOP);
		complete("first", 1);
	}
}

static void read_and_write(void)
{
	struct iovec out[] = {{data, 100}, {data + 100, 2 * PAGE}}, in[12];

	for (int i = 0; i < 12; i++)
		in[i] = (struct iovec){back + 500 * i, 500};
	memset(back, 0, sizeof back);
	QUEUE(FALLOCATE, .fd = file, .addr = 4 * PAGE, LINKED);
	QUEUE(WRITEV, ON(file, out, 2), LINKED);
	QUEUE(FSYNC, .fd = 0, .flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK);
	QUEUE(READV, ON(file, in, 12), LINKED);
	QUEUE(READ_FIXED, ON(file, fixed + 10, 2 * PAGE), LINKED);
	QUEUE(WRITE_FIXED, ON(file, fixed + 10, 50), .off = 3 * PAGE, LINKED);
	QUEUE(READ, ON(file, back + 3 * PAGE, PAGE), .off = 4 * PAGE - 9, LINKED);
	QUEUE(NOP);
	complete("a chain that a short read ends", 8);
	SHOW(memcmp(data, back, 6000) || memcmp(data, fixed + 10, 2 * PAGE));
	QUEUE(SYNC_FILE_RANGE, .fd = file, .len = PAGE);
	QUEUE(FADVISE, .fd = file, .fadvise_advice = POSIX_FADV_WILLNEED);
	QUEUE(MADVISE, ON(0, fixed, PAGE), .fadvise_advice = MADV_WILLNEED);
	QUEUE(WRITE, ON(file, data, 10), .flags = IOSQE_ASYNC);
	QUEUE(READ, ON(999, back, 10));
	QUEUE(NOP, .flags = IOSQE_CQE_SKIP_SUCCESS);
	QUEUE(READ_FIXED, ON(file, back, 10));
	complete("unordered", 6);
}

static void paths(void)
{
	struct open_how how = {O_RDONLY, 0, RESOLVE_BENEATH};
	struct statx status;
	int pipes[4];

	QUEUE(MKDIRAT, ON(AT_FDCWD, "folder", 0700), LINKED);
	QUEUE(OPENAT, ON(AT_FDCWD, "folder/a", 0600), .open_flags = O_CREAT | O_RDWR, .file_index = 3,
	      LINKED);
	QUEUE(WRITE, ON(2, data, 77), .flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK);
	QUEUE(LINKAT, ON(AT_FDCWD, "folder/a", AT_FDCWD), .addr2 = ADDRESS("folder/b"), LINKED);
	QUEUE(RENAMEAT, ON(AT_FDCWD, "folder/b", AT_FDCWD), .addr2 = ADDRESS("folder/c"), LINKED);
	QUEUE(SYMLINKAT, .fd = AT_FDCWD, .addr = ADDRESS("c"), .addr2 = ADDRESS("folder/d"), LINKED);
	QUEUE(SETXATTR, ON(0, "trusted.a", 5), .addr2 = ADDRESS("value"),
	      .addr3 = ADDRESS("folder/a"), LINKED);
	QUEUE(GETXATTR, ON(0, "trusted.a", 9), .addr2 = ADDRESS(back), .addr3 = ADDRESS("folder/d"),
	      LINKED);
	QUEUE(FSETXATTR, ON(file, "trusted.a", 3), .addr2 = ADDRESS("abc"), LINKED);
	QUEUE(FGETXATTR, ON(file, "trusted.a", 9), .addr2 = ADDRESS(back), LINKED);
	QUEUE(STATX, ON(AT_FDCWD, "folder/d", STATX_BASIC_STATS), .addr2 = ADDRESS(&status), LINKED);
	QUEUE(OPENAT2, ON(AT_FDCWD, "folder/d", sizeof how), .addr2 = ADDRESS(&how), .file_index = 3,
	      LINKED);
	QUEUE(CLOSE, .file_index = 3);
	complete("paths", 13);
	printf("%llu bytes, %u links\n", status.stx_size, status.stx_nlink);
	TRY(pipe(pipes));
	TRY(pipe(pipes + 2));
	QUEUE(UNLINKAT, ON(AT_FDCWD, "folder/a", 0), LINKED);
	QUEUE(UNLINKAT, ON(AT_FDCWD, "folder/c", 0), LINKED);
	QUEUE(UNLINKAT, ON(AT_FDCWD, "folder/d", 0), LINKED);
	QUEUE(UNLINKAT, ON(AT_FDCWD, "folder", 0), .unlink_flags = AT_REMOVEDIR, LINKED);
	QUEUE(SPLICE, .fd = pipes[1], .off = -1, .len = 300, .splice_flags = SPLICE_F_FD_IN_FIXED,
	      LINKED);
	QUEUE(TEE, .fd = pipes[3], .splice_fd_in = pipes[0], .len = 300, LINKED);
	for (int i = 0; i < 4; i++)
		QUEUE(CLOSE, .fd = pipes[i], LINKED);
	QUEUE(OPENAT, ON(AT_FDCWD, "missing", 0));
	complete("removal and splicing", 11);
}

static void sockets(void)
{
	struct iovec out = {data, 600}, in = {back, 600};
	struct msghdr sending = {.msg_iov = &out, .msg_iovlen = 1};
	struct msghdr receiving = {.msg_iov = &in, .msg_iovlen = 1};

	QUEUE(RECVMSG, ON(stream[1], &receiving, 1), .msg_flags = MSG_WAITALL);
	QUEUE(SENDMSG, ON(stream[0], &sending, 1));
	complete("messages", 2);
	SHOW(memcmp(data, back, 600));
	QUEUE(RECV, ON(stream[1], back, 3600), .msg_flags = MSG_WAITALL);
	QUEUE(SEND, ON(1, data, 1000), .flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK);
	QUEUE(SEND_ZC, ON(stream[0], fixed, 2000), .ioprio = IORING_RECVSEND_FIXED_BUF, LINKED);
	QUEUE(SENDMSG_ZC, ON(stream[0], &sending, 1));
	complete("without copying", 6);

	QUEUE(ACCEPT, .fd = server, .file_index = 4);
	QUEUE(SOCKET, .fd = AF_INET, .off = SOCK_STREAM, .file_index = 5, LINKED);
	QUEUE(CONNECT, ON(4, endpoint("127.0.0.1", 5001), 0), .off = ENDPOINT_SIZE,
	      .flags = IOSQE_FIXED_FILE);
	complete("connection", 3);
	QUEUE(SHUTDOWN, .fd = 4, .len = SHUT_WR, .flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK);
	QUEUE(RECV, ON(3, back, 10), .flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK);
	QUEUE(FILES_UPDATE, ON(0, ((int[]){-1, -1}), 2), .off = 3);
	complete("end of stream", 3);
}

static void provided_buffers(void)
{
	struct io_uring_buf_ring *ours = (void *)((char *)provided + (ring - rings) * PAGE);
	struct msghdr header = {.msg_namelen = 16};
	struct iovec any = {NULL, 40};
	int pair[2];

	TRY(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
	for (int i = 0; i < 7; i++)
		TRY(write(pair[0], data, 30 + i));
	QUEUE(PROVIDE_BUFFERS, .fd = 6, .addr = ADDRESS(back), .len = 64, .buf_group = LISTED_GROUP);
	complete("provide", 1);
#define SELECTING(group) .flags = IOSQE_BUFFER_SELECT, .buf_group = group
	QUEUE(RECV, .fd = pair[1], SELECTING(LISTED_GROUP));
	QUEUE(READV, ON(pair[1], &any, 1), SELECTING(LISTED_GROUP));
	QUEUE(REMOVE_BUFFERS, .fd = 9, .buf_group = LISTED_GROUP);
	QUEUE(RECV, .fd = pair[1], SELECTING(LISTED_GROUP));
	complete("from a list", 4);
	for (int with_header = 0; with_header < 2; with_header++) {
		for (int i = 0; i < 2; i++) {
			struct io_uring_buf *slot = &ours->bufs[ours->tail % 8];
			slot->addr = ADDRESS(back + 128 * i), slot->len = 128, slot->bid = i;
			ours->tail++;
		}
		queue((struct io_uring_sqe){with_header ? IORING_OP_RECVMSG : IORING_OP_RECV,
			ON(pair[1], with_header ? &header : NULL, 0), .ioprio = IORING_RECV_MULTISHOT,
			SELECTING(RING_GROUP)});
		complete("from a ring", 3);
	}
	close(pair[0]), close(pair[1]);
}

static void polls_and_timeouts(void)
{
	struct io_uring_sync_cancel_reg cancel = {.addr = 52, .timeout = {-1, -1}};
	int event = TRY(eventfd(0, 0)), epoll = TRY(epoll_create1(0));

	QUEUE(POLL_ADD, .fd = event, .poll32_events = POLLIN, .len = IORING_POLL_ADD_MULTI,
	      .user_data = 50);
	QUEUE(EPOLL_CTL, ON(epoll, &(struct epoll_event){EPOLLIN}, EPOLL_CTL_ADD), .off = event);
	complete("epoll", 1);
	eventfd_write(event, 1);
	complete("poll", 1);
	QUEUE(POLL_REMOVE, .addr = 50);
	QUEUE(POLL_REMOVE, .addr = 100, .off = 100, .poll32_events = POLLIN,
	      .len = IORING_POLL_UPDATE_EVENTS | IORING_POLL_UPDATE_USER_DATA);
	QUEUE(TIMEOUT_REMOVE, .addr = 102, .addr2 = ADDRESS(&distant),
	      .timeout_flags = IORING_TIMEOUT_UPDATE);
	complete("updates", 4);
	QUEUE(RECV, ON(stream[1], back, 1), LINKED);
	QUEUE(LINK_TIMEOUT, ON(0, &brief, 1));
	QUEUE(TIMEOUT, ON(0, &brief, 1), .timeout_flags = IORING_TIMEOUT_BOOTTIME);
	complete("timeouts", 3);
	QUEUE(TIMEOUT, ON(0, &distant, 1), .off = 1);
	QUEUE(NOP, LINKED);
	QUEUE(LINK_TIMEOUT, ON(0, &distant, 1));
	complete("timeouts that are not needed", 3);
	QUEUE(TIMEOUT, ON(0, &distant, 1), .user_data = 51);
	QUEUE(ACCEPT, .fd = server, .ioprio = IORING_ACCEPT_MULTISHOT, .user_data = 52);
	QUEUE(RECV, ON(stream[1], back, 1), .user_data = 53);
	QUEUE(TIMEOUT_REMOVE, .addr = 51);
	QUEUE(ASYNC_CANCEL, .fd = stream[1],
	      .cancel_flags = IORING_ASYNC_CANCEL_FD | IORING_ASYNC_CANCEL_ALL);
	QUEUE(ASYNC_CANCEL, .addr = 999);
	complete("cancellations", 5);
	SHOW(REGISTER(REGISTER_SYNC_CANCEL, &cancel, 1));
	QUEUE(MSG_RING, .fd = ring->descriptor, .len = 7, .off = 60);
	complete("message", 3);
	close(event), close(epoll);
}

static void short_lived_ring(void)
{
	struct io_uring_restriction only[] = {{IORING_RESTRICTION_SQE_OP, {IORING_OP_NOP}}};
	uint64_t tags[2] = {0, 71}, probe[40] = {0};
	struct iovec buffers[2] = {{fixed, PAGE}, {back, PAGE}};
	struct io_uring_rsrc_register tagged = {2, .data = ADDRESS(buffers), .tags = ADDRESS(tags)};
	struct io_uring_rsrc_update2 update = {1, .data = ADDRESS(buffers), .nr = 1};
	struct io_uring_rsrc_update itself = {-1u};
	int event = TRY(eventfd(0, 0)), workers[2] = {4, 4};

	become_ordinary_user();
	open_ring(&(struct ring){IORING_SETUP_COOP_TASKRUN | IORING_SETUP_SUBMIT_ALL});
	SHOW(REGISTER(REGISTER_PROBE, probe, 30));
	SHOW(REGISTER(REGISTER_EVENTFD, &event, 1));
	SHOW(REGISTER(REGISTER_BUFFERS2, &tagged, sizeof tagged));
	SHOW(REGISTER(REGISTER_BUFFERS_UPDATE, &update, sizeof update));
	SHOW(REGISTER(UNREGISTER_BUFFERS, NULL, 0));
	complete("a replaced buffer's tag", 1);
	SHOW(readable(event));
	SHOW(REGISTER(UNREGISTER_EVENTFD, NULL, 0));
	SHOW(REGISTER(REGISTER_IOWQ_MAX_WORKERS, workers, 2));
	SHOW(REGISTER(REGISTER_IOWQ_AFF, &(long){1}, 8));
	SHOW(REGISTER(UNREGISTER_IOWQ_AFF, NULL, 0));
	itself.data = ring->descriptor;
	SHOW(REGISTER(REGISTER_RING_FDS, &itself, 1));
	int personality = SHOW(REGISTER(REGISTER_PERSONALITY, NULL, 0));
	QUEUE(WRITE, ON(file, data, 10), .flags = IOSQE_ASYNC, .personality = personality);
	QUEUE(NOP, .flags = IOSQE_IO_DRAIN);
	QUEUE(LAST + 50);
	complete("drained", 3);
	SHOW(REGISTER(UNREGISTER_PERSONALITY, NULL, personality));
	for (int i = 0; i < 40; i++) {
		QUEUE(NOP);
		syscall(SYS_io_uring_enter, ring->descriptor, 1, 0, 0, NULL, 0);
	}
	SHOW(SHARED(sq_off.flags) & IORING_SQ_CQ_OVERFLOW);
	SHOW(!strstr(contents(text("/proc/self/fdinfo/%d", ring->descriptor)), "UserBufs"));
	complete("overflow", 40);
	// The end of the process cancels this one.
	QUEUE(READ, ON(standing[0], back, 1));
	complete("left behind", 0);

	open_ring(&(struct ring){IORING_SETUP_R_DISABLED});
	SHOW(REGISTER(REGISTER_RESTRICTIONS, only, 1));
	SHOW(REGISTER(REGISTER_ENABLE_RINGS, NULL, 0));
	QUEUE(NOP);
	QUEUE(FSYNC, .fd = file);
	complete("restricted", 2);
	open_ring(&(struct ring){IORING_SETUP_IOPOLL});
	QUEUE(NOP);
	QUEUE(READ, ON(file, back, 1));
	complete("polled", 2);
}

void use(void)
{
	for (ring = rings; ring < rings + LENGTH(rings); ring++) {
		printf("ring with flags %#x\n", ring->flags);
		read_and_write();
		if (ring == rings)
			paths();
		sockets();
		provided_buffers();
		polls_and_timeouts();
		contents(text("/proc/self/fdinfo/%d", ring->descriptor));
	}
	in_child(short_lived_ring);
}

void destroy(void)
{
	for (ring = rings; ring < rings + LENGTH(rings); ring++) {
		QUEUE(ASYNC_CANCEL, .cancel_flags = IORING_ASYNC_CANCEL_ANY);
		complete("all that is pending", 4);
		SHOW(REGISTER(UNREGISTER_PBUF_RING, &(struct io_uring_buf_reg){.bgid = RING_GROUP}, 1));
		SHOW(REGISTER(UNREGISTER_BUFFERS, NULL, 0));
		SHOW(REGISTER(UNREGISTER_FILES, NULL, 0));
		close_ring();
	}
}
