/* The frame of a workload in C. docs/workloads.md describes it. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void make(void) __attribute__((weak));
void use(void);
void destroy(void) __attribute__((weak));

static const char *ID;
static int N, workload_net;

static inline void workload_error(const char *text)
{
	int error = errno;
	const char *name = strerrorname_np(error);

	if (name)
		printf("%s: %s\n", text, name);
	else
		printf("%s: error %d\n", text, error);
	errno = error;
}

static inline long workload_tried(const char *text, long value)
{
	if (value < 0)
		workload_error(text);
	return value;
}

static inline long workload_shown(const char *text, long value)
{
	if (value == -1)
		workload_error(text);
	else
		printf("%s: %ld\n", text, value);
	return value;
}

#define TRY(...) workload_tried(#__VA_ARGS__, (long)(__VA_ARGS__))
#define SHOW(...) workload_shown(#__VA_ARGS__, (long)(__VA_ARGS__))

static inline __attribute__((format(printf, 1, 2))) int sh(const char *format, ...)
{
	char *command;
	int status = -1;
	va_list rest;
	pid_t child;

	va_start(rest, format);
	if (vasprintf(&command, format, rest) < 0)
		abort();
	va_end(rest);
	if (!(child = fork())) {
		signal(SIGPIPE, SIG_DFL);
		setenv("BASH_ENV", "/livesmith/prelude.sh", 1);
		execlp("bash", "bash", "--norc", "-c", command, NULL);
		_exit(127);
	}
	while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
		;
	status = WIFEXITED(status) ? WEXITSTATUS(status) : 128;
	if (status)
		printf("%.*s: status %d\n", (int)strcspn(format, "\n"), format, status);
	free(command);
	return status;
}

static inline __attribute__((format(printf, 2, 3))) int put(const char *path, const char *format,
							    ...)
{
	int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644), written = -1;
	va_list rest;

	va_start(rest, format);
	if (file < 0 || (written = vdprintf(file, format, rest)) < 0)
		workload_error(path);
	va_end(rest);
	close(file);
	return written;
}

static inline void enter_net(const char *name)
{
	char path[128];
	int net;

	snprintf(path, sizeof(path), "/run/netns/%s", name ?: "");
	net = name ? open(path, O_RDONLY) : dup(workload_net);
	TRY(setns(net, CLONE_NEWNET));
	close(net);
}

int main(void)
{
	FILE *orders = fdopen(fcntl(0, F_DUPFD_CLOEXEC, 3), "r");
	char mark[64], phase[16];

	ID = getenv("ID");
	N = atoi(getenv("N"));
	workload_net = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	setvbuf(stdout, NULL, _IONBF, 0);
	signal(SIGPIPE, SIG_IGN);
	if (!orders || !freopen("/dev/null", "r", stdin))
		return 125;
	for (;;) {
		if (fscanf(orders, "%63s %15s", mark, phase) != 2) {
			if (feof(orders) || errno != EINTR)
				return 0;
			clearerr(orders);
			continue;
		}
		(!strcmp(phase, "make") ? make : !strcmp(phase, "use") ? use : destroy)();
		printf("%s 0\n", mark);
	}
}
