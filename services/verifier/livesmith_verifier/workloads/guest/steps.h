// Small steps that many C workloads take: children, ordinary users, text files and test data.
#pragma once
#include "workload.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define EACH(item, array) \
	for (__typeof__(&(array)[0]) item = (array); item < (array) + LENGTH(array); item++)
#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))
// Limits and accounting go by user, so each instance has its own.
#define ORDINARY_USER (20000 + N)

// Waits until the condition holds, and says so if it does not within 20 s.
#define UNTIL(condition) \
	do { \
		time_t last_ = time(NULL) + 20; \
		int held_; \
		while (!(held_ = !!(condition)) && time(NULL) < last_) \
			usleep(2000); \
		if (!held_) \
			printf("never: %s\n", #condition); \
	} while (0)

// The result lasts for the next 15 calls.
__attribute__((format(printf, 1, 2))) static inline char *text(const char *format, ...)
{
	static char buffers[16][512];
	static unsigned next;
	char *buffer = buffers[next++ % 16];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(buffer, sizeof *buffers, format, arguments);
	va_end(arguments);
	return buffer;
}

// "ok", or the name of errno, for a call whose value would vary.
static inline const char *outcome(long result)
{
	if (result >= 0)
		return "ok";
	return strerrorname_np(errno) ?: text("error %d", errno);
}

// The start of a file, or the name of errno. The result lasts until the next call.
static inline const char *contents(const char *path)
{
	static char buffer[65536];
	long length = 0, got = 0;
	int file = open(path, O_RDONLY | O_NONBLOCK);

	if (file < 0)
		return text("%s\n", outcome(file));
	while ((got = read(file, buffer + length, sizeof buffer - 1 - length)) > 0)
		length += got;
	buffer[length] = 0;
	const char *result = got < 0 && !length ? text("%s\n", outcome(got)) : buffer;
	close(file);
	return result;
}

// The number that follows a label in a file, or -1.
static inline long number_after(const char *label, const char *path)
{
	const char *found = strstr(contents(path), label);

	return found ? strtol(found + strlen(label), NULL, 10) : -1;
}

static inline long write_text(const char *path, const char *what)
{
	int file = open(path, O_WRONLY);
	long result = file < 0 ? -1 : write(file, what, strlen(what));
	int error = errno;

	close(file);
	errno = error;
	return result < 0 ? -1 : 0;
}

static inline void fill(void *buffer, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++) {
		seed = seed * 1664525 + 1013904223;
		((uint8_t *)buffer)[i] = seed >> 24;
	}
}

static inline uint32_t digest(const void *buffer, long length)
{
	uint32_t sum = 2166136261;

	for (long i = 0; i < length; i++)
		sum = (sum ^ ((const uint8_t *)buffer)[i]) * 16777619;
	return sum;
}

static inline char *anonymous(size_t length)
{
	return mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static inline int readable(int descriptor)
{
	return poll(&(struct pollfd){descriptor, POLLIN}, 1, 10000) == 1;
}

// Reads until all has come, the stream ends, or nothing comes for 10 s.
static inline long read_fully(int descriptor, void *buffer, long length)
{
	long done = 0, got;

	while (done < length && readable(descriptor) &&
	       (got = read(descriptor, (char *)buffer + done, length - done)) > 0)
		done += got;
	return done;
}

// Waits for a child, and gives its wait status.
static inline int reap(pid_t child)
{
	int status = -1;

	while (waitpid(child, &status, __WALL) < 0 && errno == EINTR)
		continue;
	return status;
}

static inline pid_t start_child(void (*step)(void))
{
	pid_t child = fork();

	if (!child) {
		step();
		_exit(0);
	}
	return child;
}

// Whatever the step opens, maps or changes about its process is gone afterwards.
static inline void in_child(void (*step)(void))
{
	int status = reap(start_child(step));

	if (status)
		printf("the child's wait status is %#x\n", status);
}

static inline void idle(void)
{
	for (;;)
		pause();
}

static inline void end_child(pid_t child)
{
	if (child > 0) {
		kill(child, SIGKILL);
		reap(child);
	}
}

static inline void become_ordinary_user(void)
{
	TRY(setgroups(0, NULL));
	TRY(setresgid(ORDINARY_USER, ORDINARY_USER, ORDINARY_USER));
	TRY(setresuid(ORDINARY_USER, ORDINARY_USER, ORDINARY_USER));
	TRY(prctl(PR_SET_DUMPABLE, 1));
}

static inline void stay_on_cpu(int cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	TRY(sched_setaffinity(0, sizeof only, &only));
}

static inline void soft_limit(int resource, rlim_t value)
{
	struct rlimit limits;

	getrlimit(resource, &limits);
	limits.rlim_cur = value;
	TRY(setrlimit(resource, &limits));
}
