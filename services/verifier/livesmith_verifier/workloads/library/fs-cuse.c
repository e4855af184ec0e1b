// A character device in user space, whose reads, writes, polls and ioctls a thread answers.
// options: CUSE
#include "workload.h"
#include <linux/fuse.h>
#include <pthread.h>
#include <sys/uio.h>

#define GET_TEXT _IOR('t', 1, char[16])

static int channel, device;
static char stored[16], path[32];
static uint64_t poll_handle, unanswered;

static void reply(uint64_t unique, int error, void *head, int size, void *data, int count)
{
	struct fuse_out_header out = { sizeof(out) + size + count, error, unique };
	struct iovec parts[] = { { &out, sizeof(out) }, { head, size }, { data, count } };

	TRY(writev(channel, parts, 3));
}
#define REPLY(type, ...) reply(in->unique, 0, &(type){ __VA_ARGS__ }, sizeof(type), NULL, 0)

// The kernel does not know where an ioctl's data is, so it is told, and asks again.
static void control(struct fuse_in_header *in, struct fuse_ioctl_in *call)
{
	struct fuse_ioctl_out retry = { .flags = FUSE_IOCTL_RETRY, .out_iovs = 1 }, done = { 7 };
	struct fuse_ioctl_iovec place = { call->arg, sizeof(stored) };

	if (call->cmd != GET_TEXT)
		reply(in->unique, -ENOTTY, NULL, 0, NULL, 0);
	else if (call->out_size)
		reply(in->unique, 0, &done, sizeof(done), stored, sizeof(stored));
	else
		reply(in->unique, 0, &retry, sizeof(retry), &place, sizeof(place));
}

static void *serve(void *unused)
{
	static char buffer[FUSE_MIN_READ_BUFFER + 4096] __attribute__((aligned(8)));
	struct fuse_in_header *in = (void *)buffer;
	void *body = in + 1;
	char name[32];

	while (read(channel, buffer, sizeof(buffer)) > 0) {
		struct cuse_init_out start = { 7, 31, 0, CUSE_UNRESTRICTED_IOCTL, 4096, 4096 };

		switch (in->opcode) {
		case CUSE_INIT:
			reply(in->unique, 0, &start, sizeof(start), name,
			      sprintf(name, "DEVNAME=%s", ID) + 1);
			break;
		case FUSE_OPEN:
			REPLY(struct fuse_open_out, .fh = 1);
			break;
		case FUSE_WRITE:
			memcpy(stored, (struct fuse_write_in *)body + 1, sizeof(stored));
			if (poll_handle)
				reply(0, FUSE_NOTIFY_POLL, &poll_handle, 8, NULL, 0);
			REPLY(struct fuse_write_out, .size = sizeof(stored));
			break;
		case FUSE_READ:
			if (stored[0])
				reply(in->unique, 0, stored, sizeof(stored), NULL, 0);
			else
				kill(getpid(), SIGUSR1);
			unanswered = in->unique;
			stored[0] = 0;
			break;
		case FUSE_INTERRUPT:
			reply(unanswered, -EINTR, NULL, 0, NULL, 0);
			break;
		case FUSE_POLL:
			poll_handle = ((struct fuse_poll_in *)body)->kh;
			REPLY(struct fuse_poll_out, .revents = stored[0] ? POLLIN : 0);
			break;
		case FUSE_IOCTL:
			control(in, body);
			break;
		default:
			reply(in->unique, 0, NULL, 0, NULL, 0);
		}
	}
	return NULL;
}

static void interrupted(int signal)
{
}

static pthread_t server;

void make(void)
{
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = interrupted }, NULL);
	channel = TRY(open("/dev/cuse", O_RDWR | O_CLOEXEC));
	pthread_create(&server, NULL, serve, NULL);
	sprintf(path, "/dev/%s", ID);
	sh("await test -e %s", path);
	device = TRY(open(path, O_RDWR | O_CLOEXEC));
}

void use(void)
{
	struct pollfd readable = { device, POLLIN };
	char text[16] = "";
	int brief = TRY(open(path, O_RDWR));

	SHOW(poll(&readable, 1, 1));
	SHOW(write(brief, "fifteen letters", 16));
	SHOW(poll(&readable, 1, 1));
	SHOW(ioctl(device, GET_TEXT, text));
	SHOW(ioctl(device, _IO('t', 2)));
	puts(text);
	SHOW(read(device, text, sizeof(text)));
	// There is nothing more, so this read waits until a signal ends it.
	SHOW(read(device, text, sizeof(text)));
	close(brief);
	sh("cat /sys/class/cuse/$ID/waiting >/dev/null");
}

void destroy(void)
{
	sh("echo 1 >/sys/class/cuse/$ID/abort");
	pthread_join(server, NULL);
	SHOW(write(device, "too late", 8));
	close(device);
	close(channel);
}
