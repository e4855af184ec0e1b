// blockops WORD...: uses block devices, and checks what they give back.
//
// A word with a slash is a device, and any other is a step for the last device named. `fill`
// writes data that stays to the first 256 kB, and `read` checks it. The other steps, which are
// listed at the end of this file, work on the 768 kB after that. Paths are not printed.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/blkzoned.h>
#include <linux/fs.h>
#include <linux/hdreg.h>
#include <linux/pr.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "storage.h"

#define KEPT (256 * K)
#define QUEUED 16

static const char *path;
static char pattern[2 * KEPT] ALIGNED, buffer[KEPT] ALIGNED, zeros[KEPT];
static int fd = -1;

static void verify(long offset, const char *expected, long size)
{
	memset(buffer, 0xff, size);
	if (TRY(pread(fd, buffer, size, offset)) != -1)
		printf("%s: %ld kB at %ld kB: %s\n", step, size / K, offset / K,
		       memcmp(buffer, expected, size) ? "different" : "as expected");
}

static void fill(void)
{
	TRY(pwrite(fd, pattern, KEPT, 0));
	TRY(fsync(fd));
}

static void read_kept(void)
{
	verify(0, pattern, KEPT);
}

static void read_zeros(void)
{
	verify(0, zeros, KEPT);
}

// Small and large direct writes, then a queue of them that can be merged and sorted.
static void direct(void)
{
	struct iocb requests[QUEUED] = { 0 }, *queue[QUEUED];
	struct io_event events[QUEUED];
	static aio_context_t context;
	long done;

	TRY(pwrite(fd, pattern + 4 * K, 4 * K, KEPT));
	TRY(pwrite(fd, pattern + 8 * K, 132 * K, KEPT + 4 * K));
	TRY(fdatasync(fd));
	verify(KEPT, pattern + 4 * K, 136 * K);
	if (!context)
		TRY(syscall(SYS_io_setup, QUEUED, &context));
	for (int i = 0; i < QUEUED; i++) {
		long offset = (i < QUEUED / 2 ? i : QUEUED * 3 / 2 - 1 - i) * 4 * K;

		queue[i] = &requests[i];
		requests[i].aio_fildes = fd;
		requests[i].aio_lio_opcode = IOCB_CMD_PWRITE;
		requests[i].aio_buf = (long)pattern + KEPT + offset;
		requests[i].aio_nbytes = 4 * K;
		requests[i].aio_offset = KEPT + offset;
	}
	done = TRY(syscall(SYS_io_submit, context, QUEUED, queue));
	if (done > 0)
		done = TRY(syscall(SYS_io_getevents, context, done, done, events, NULL));
	while (done-- > 0)
		if (events[done].res != 4 * K)
			printf("%s: a queued write gave %lld\n", step, events[done].res);
	verify(KEPT, pattern + KEPT, QUEUED * 4 * K);
}

static void buffered(void)
{
	int cached = TRY(open(path, O_RDWR));
	char *map;

	TRY(pwrite(cached, pattern, 20000, 2 * KEPT));
	TRY(pwrite(cached, pattern + 20000, 32 * K - 20000, 2 * KEPT + 20000));
	map = mmap(NULL, 4 * K, PROT_READ | PROT_WRITE, MAP_SHARED, cached, 2 * KEPT + 32 * K);
	if (TRY(map) != -1) {
		TRY(madvise(map, 4 * K, MADV_RANDOM));
		memcpy(map, pattern + 32 * K, 4 * K);
		munmap(map, 4 * K);
	}
	TRY(fsync(cached));
	TRY(ioctl(cached, BLKFLSBUF, 0));
	close(cached);
	verify(2 * KEPT, pattern, 36 * K);
}

static void discard(void)
{
	unsigned long range[] = { 3 * KEPT, 128 * K };

	TRY(pwrite(fd, pattern, 128 * K, 3 * KEPT));
	if (!TRY(ioctl(fd, BLKZEROOUT, range)))
		verify(3 * KEPT, zeros, 128 * K);
	TRY(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 3 * KEPT, 64 * K));
	TRY(ioctl(fd, BLKDISCARD, range));
	TRY(ioctl(fd, BLKSECDISCARD, range));
}

static void limits(void)
{
	struct hd_geometry geometry;
	unsigned long size = 0;
	int logical = 0, physical = 0, optimal = 0, read_only = 0;

	TRY(ioctl(fd, BLKGETSIZE64, &size));
	TRY(ioctl(fd, BLKSSZGET, &logical));
	TRY(ioctl(fd, BLKPBSZGET, &physical));
	TRY(ioctl(fd, BLKIOOPT, &optimal));
	TRY(ioctl(fd, BLKROGET, &read_only));
	TRY(ioctl(fd, HDIO_GETGEO, &geometry));
	printf("%s: %lu bytes, blocks of %d and %d, optimal %d, read-only %d\n", step, size,
	       logical, physical, optimal, read_only);
	SHOW(pread(fd, buffer, 4 * K, size));
	SHOW(pread(fd, buffer, 100, 0));
}

static void reserve(void)
{
	struct pr_registration first = { .new_key = 1 }, second = { .old_key = 1, .new_key = 2 };
	struct pr_reservation reservation = { .key = 2, .type = PR_WRITE_EXCLUSIVE };
	struct pr_preempt preempt = { .old_key = 2, .new_key = 2, .type = PR_EXCLUSIVE_ACCESS };
	struct pr_clear clear = { .key = 2 };

	if (SHOW(ioctl(fd, IOC_PR_REGISTER, &first)))
		return;
	SHOW(ioctl(fd, IOC_PR_REGISTER, &second));
	SHOW(ioctl(fd, IOC_PR_RESERVE, &reservation));
	SHOW(ioctl(fd, IOC_PR_RELEASE, &reservation));
	SHOW(ioctl(fd, IOC_PR_RESERVE, &reservation));
	SHOW(ioctl(fd, IOC_PR_PREEMPT, &preempt));
	SHOW(ioctl(fd, IOC_PR_CLEAR, &clear));
}

static void report_zone(unsigned long sector)
{
	struct { struct blk_zone_report head; struct blk_zone zone; } answer = {
		.head = { .sector = sector, .nr_zones = 1 }
	};

	if (!TRY(ioctl(fd, BLKREPORTZONE, &answer)))
		printf("%s: type %d, condition %d, %lld sectors written\n", step, answer.zone.type,
		       answer.zone.cond, answer.zone.wp - answer.zone.start);
}

// Takes the last zone through each of its conditions.
static void zones(void)
{
	unsigned count = 0, sectors = 0;
	struct blk_zone_range zone;

	TRY(ioctl(fd, BLKGETNRZONES, &count));
	TRY(ioctl(fd, BLKGETZONESZ, &sectors));
	if (!SHOW(count))
		return;
	zone = (struct blk_zone_range){ (count - 1UL) * sectors, sectors };
	TRY(pwrite(fd, pattern, 64 * K, zone.sector * 512));
	verify(zone.sector * 512, pattern, 64 * K);
	report_zone(zone.sector);
	TRY(ioctl(fd, BLKCLOSEZONE, &zone));
	report_zone(zone.sector);
	TRY(ioctl(fd, BLKOPENZONE, &zone));
	TRY(ioctl(fd, BLKFINISHZONE, &zone));
	report_zone(zone.sector);
	TRY(ioctl(fd, BLKRESETZONE, &zone));
	report_zone(zone.sector);
}

static const struct {
	const char *name;
	void (*run)(void);
	int in_all;
} steps[] = {
	{ "fill", fill }, { "zeros", read_zeros }, { "reserve", reserve }, { "zones", zones },
	{ "direct", direct, 1 }, { "buffered", buffered, 1 }, { "discard", discard, 1 },
	{ "limits", limits, 1 }, { "read", read_kept, 1 },
};

static int run(const char *word)
{
	int known = 0;

	for (unsigned i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		step = steps[i].name;
		if (strcmp(word, "all") ? !strcmp(word, step) : steps[i].in_all) {
			steps[i].run();
			known = 1;
		}
	}
	return known;
}

int main(int count, char **words)
{
	make_pattern(pattern, sizeof(pattern));
	for (char **word = words + 1; *word; word++) {
		if (strchr(*word, '/')) {
			if (path)
				close(fd);
			path = *word;
			fd = open(path, O_RDWR | O_DIRECT);
			if (fd == -1 && (errno == EROFS || errno == EACCES))
				fd = open(path, O_RDONLY | O_DIRECT);
			if (fd == -1) {
				perror("blockops: open");
				return 1;
			}
		} else if (!path || !run(*word)) {
			fprintf(stderr, "usage: blockops DEVICE STEP... [DEVICE STEP...]...\n");
			return 2;
		}
	}
	return 0;
}
