/*
 * Loads one livepatch over another, and watches eventfds that are older than all of them.
 * tests/slow/test_replacing.py says what each module is.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define COUNT 400
#define NOISE 100
#define SLAB "/sys/kernel/slab/kmalloc-4k/"

#define require(truth) do { if (!(truth)) fail(__LINE__, #truth); } while (0)
#define await(truth) \
	for (int tries = 0; !(truth); usleep(200000)) if (++tries > 600) fail(__LINE__, #truth)

static int old[COUNT];

static void fail(int line, const char *what)
{
	printf("not so, in line %d: %s (errno %d)\n", line, what, errno);
	exit(1);
}

static long number_in(const char *path)
{
	FILE *file = fopen(path, "r");
	long found;

	require(file && fscanf(file, "%ld", &found) == 1 && !fclose(file));
	return found;
}

static void put(const char *path, const char *text)
{
	FILE *file = fopen(path, "w");

	require(file && fputs(text, file) >= 0 && !fclose(file));
}

static long blocks(void)
{
	put(SLAB "shrink", "1");
	return number_in(SLAB "objects");
}

static const char *named(const char *format, const char *name)
{
	static char text[100];

	snprintf(text, sizeof(text), format, name);
	return text;
}

static int load(const char *name)
{
	int fd = open(named("%s.ko", name), O_RDONLY);

	require(fd >= 0);
	if (syscall(SYS_finit_module, fd, "", 0))
		return errno;
	await(!number_in(named("/sys/kernel/livepatch/livepatch_%s/transition", name)));
	return 0;
}

static void removed(const char *name)
{
	await(!syscall(SYS_delete_module, named("livepatch_%s", name), O_NONBLOCK));
}

static int each_takes(int tried, int expected)
{
	for (int i = 0; i < COUNT; i++) {
		int taken = 0;

		while (taken < tried && !eventfd_write(old[i], 1))
			taken++;
		if (taken != expected)
			return 0;
	}
	return 1;
}

static int is_switched(void)
{
	return lseek(old[0], 0, SEEK_SET) == 42;
}

int main(int argc, char **argv)
{
	long before;

	require(!chdir(argv[1]));
	for (int i = 0; i < COUNT; i++)
		require((old[i] = eventfd(0, 0)) >= 0);
	before = blocks();
	require(!is_switched());

	require(!load("first") && is_switched() && each_takes(2, 2));
	require(blocks() >= before + COUNT - NOISE);
	require(load("other") == EINVAL);

	require(!load("again"));
	removed("first");
	require(is_switched() && each_takes(5, 1));
	puts("the same fix went on with the variables and the slot");

	require(!load("pending"));
	removed("again");
	require(!is_switched());
	await(labs(blocks() - before) <= NOISE);
	puts("another fix freed the variables and restored the slot");

	require(each_takes(5, 3) && blocks() >= before + COUNT - NOISE);
	require(!load("plain"));
	removed("pending");
	await(labs(blocks() - before) <= NOISE);
	require(each_takes(5, 5));
	puts("a fix without callbacks cancelled the work and freed the variables");

	require(!load("other"));
	removed("plain");
	puts("any livepatch may replace that one");
	return 0;
}
