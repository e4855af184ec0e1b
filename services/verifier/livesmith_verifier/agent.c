/*
 * What the guest's shell cannot do.
 *
 *   agent load MODULE COMMAND...
 *                           Run COMMAND, which loads or disables MODULE, under a generic workload
 *                           with a worker on each of two CPUs. Print how many rounds each
 *                           finished meanwhile.
 *   agent log SEQUENCE      Print the kernel's records from that one on, even cleared ones.
 *   agent peek OBJECT NAME SIZE
 *                           Print a variable of vmlinux or of a module, in hexadecimal.
 *   agent follow            Print the kernel's records as they come.
 *   agent while FILE [CHARACTER]
 *                           Wait while the file exists, and starts with that character.
 *   agent resume            In our own VM, wait for the time, a random seed and the SSH keys.
 *   agent receive FILE SIZE...
 *                           In our own VM, copy files from the memory that the host shares.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define WORKERS 2
#define PAGE 4096
#define WINDOW "/sys/bus/pci/devices/0000:00:10.0"
/* A busy guest may be short of something for a moment. */
#define FAILURES_IN_A_ROW 3
/* An idle task changes sides only in the idle loop, so no CPU is kept busy all the time. */
#define REST_MICROSECONDS 15000
/*
 * Most of a load goes by before the module is linked, and most of a transition is a wait for the
 * kernel's next look at it, a second later. In those two phases, workers do this many rounds at
 * full pace at first and whenever their patch state changes, and then slow down.
 */
#define BRISK_ROUNDS 4
#define RESTS_WHEN_SLOW 16
#define POLL_MICROSECONDS 30000

struct worker {
	volatile long rounds;
	long brisk_until;
	pid_t pid;
};

static char block[PAGE], module_folder[128];

static int carried(int from, int to)
{
	char back[64];

	memset(back, 0, sizeof(back));
	return write(from, block, sizeof(back)) == sizeof(back) &&
	       read(to, back, sizeof(back)) == sizeof(back) && !memcmp(back, block, sizeof(back));
}

static int processes(void)
{
	int ends[2], status = -1, ok;
	pid_t child;

	if (pipe(ends))
		return 0;
	child = fork();
	if (!child)
		_exit(!carried(ends[1], ends[0]));
	ok = child > 0 && waitpid(child, &status, 0) == child && !status;
	close(ends[0]);
	close(ends[1]);
	return ok;
}

static int files(void)
{
	char name[32], other[32], back[PAGE];
	struct stat about;
	int file, ok;

	sprintf(name, "load-%d", getpid());
	sprintf(other, "load-%d-moved", getpid());
	file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
	ok = file >= 0 && write(file, block, PAGE) == PAGE && pread(file, back, PAGE, 0) == PAGE &&
	     !memcmp(back, block, PAGE) && !rename(name, other) && !stat(other, &about) &&
	     !unlink(other);
	close(file);
	return ok;
}

static int memory(void)
{
	size_t size = 16 * PAGE;
	char *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int ok;

	if (area == MAP_FAILED)
		return 0;
	memset(area, 1, size);
	ok = !mprotect(area, PAGE, PROT_READ) &&
	     (madvise(area, size, MADV_DONTNEED) ? errno == ENOSYS : !area[0]);
	return !munmap(area, size) && ok;
}

static int bound(int sock, struct sockaddr_in *at)
{
	socklen_t size = sizeof(*at);

	*at = (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	return !bind(sock, (void *)at, size) && !getsockname(sock, (void *)at, &size);
}

static int udp(void)
{
	struct sockaddr_in at;
	int sock = socket(AF_INET, SOCK_DGRAM, 0);
	int ok = bound(sock, &at) && !connect(sock, (void *)&at, sizeof(at)) && carried(sock, sock);

	close(sock);
	return ok;
}

static int tcp(void)
{
	struct linger no_time_wait = { 1, 0 };
	struct sockaddr_in at;
	int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
	int peer = -1;
	int ok = bound(server, &at) && !listen(server, 1) &&
		 !connect(client, (void *)&at, sizeof(at)) &&
		 (peer = accept(server, NULL, NULL)) >= 0 && carried(client, peer) &&
		 !setsockopt(client, SOL_SOCKET, SO_LINGER, &no_time_wait, sizeof(no_time_wait));

	close(client);
	close(peer);
	close(server);
	return ok;
}

static const struct {
	const char *name;
	int (*works)(void);
} parts[] = {
	{ "processes", processes }, { "files", files }, { "memory", memory },
	{ "UDP", udp }, { "TCP", tcp },
};

/* 'L' until the module is linked, or this task's side of a transition. Otherwise zero. */
static char waiting_phase(int state_file)
{
	char state;

	if (access(module_folder, F_OK))
		return 'L';
	return pread(state_file, &state, 1, 0) == 1 && state != '-' ? state : 0;
}

static void rest(struct worker *self, int state_file, char *phase)
{
	for (int rests = 0; rests < RESTS_WHEN_SLOW; rests++) {
		char before = *phase;

		usleep(REST_MICROSECONDS);
		if (!(*phase = waiting_phase(state_file)) || *phase != before)
			self->brisk_until = self->rounds + BRISK_ROUNDS;
		if (self->rounds < self->brisk_until)
			return;
	}
}

static void work(struct worker *self, int cpu)
{
	int state_file = open("/proc/self/patch_state", O_RDONLY);
	char phase = 0;
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || sched_setaffinity(0, sizeof(only), &only))
		_exit(1);
	for (;; self->rounds++, rest(self, state_file, &phase))
		for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++)
			for (int failures = 1; errno = 0, !parts[i].works(); failures++)
				if (failures == FAILURES_IN_A_ROW) {
					dprintf(1, "workload failed: %s: %s\n", parts[i].name,
						errno ? strerror(errno) : "wrong result");
					_exit(1);
				}
}

/* Waits until each worker has finished that many more rounds, or has ended. */
static void await_rounds(struct worker *workers, int count, long more)
{
	long goals[WORKERS];

	for (int i = 0; i < count; i++)
		goals[i] = workers[i].rounds + more;
	for (int i = 0; i < count; i++)
		while (workers[i].pid && workers[i].rounds < goals[i]) {
			if (waitpid(workers[i].pid, NULL, WNOHANG)) {
				dprintf(1, "workload failed: a worker ended\n");
				workers[i].pid = 0;
			}
			usleep(5000);
		}
}

static int load(const char *module, char **command)
{
	struct worker *workers = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	long before[WORKERS];
	int count = 0, status = -1;
	cpu_set_t allowed;
	pid_t child;

	if (workers == MAP_FAILED || sched_getaffinity(0, sizeof(allowed), &allowed))
		return 125;
	memset(block, 'x', PAGE);
	snprintf(module_folder, sizeof(module_folder), "/sys/module/%s", module);
	for (int cpu = 0; cpu < CPU_SETSIZE && count < WORKERS; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		if ((child = fork()) < 0)
			return 125;
		if (!child)
			work(&workers[count], cpu);
		workers[count++].pid = child;
	}
	await_rounds(workers, count, 1);
	for (int i = 0; i < count; i++)
		before[i] = workers[i].rounds;
	if (!(child = fork())) {
		execvp(command[0], command);
		_exit(127);
	}
	if (child > 0)
		waitpid(child, &status, 0);
	for (int i = 0; i < count; i++)
		dprintf(1, "workload rounds: %ld\n", workers[i].rounds - before[i]);
	/* The second of these starts after the command has ended. */
	await_rounds(workers, count, 2);
	for (int i = 0; i < count; i++)
		if (workers[i].pid && !kill(workers[i].pid, SIGKILL))
			waitpid(workers[i].pid, NULL, 0);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 125;
}

static int kernel_log(unsigned long long first, int follow)
{
	int log = open("/dev/kmsg", O_RDONLY | (follow ? 0 : O_NONBLOCK));
	unsigned long long sequence;
	char record[8192 + 1];
	ssize_t size;

	if (log < 0 || (follow && lseek(log, 0, SEEK_END) < 0)) {
		perror("/dev/kmsg");
		return 1;
	}
	/* EPIPE says that records were overwritten, which their numbers show too. */
	while ((size = read(log, record, sizeof(record) - 1)) > 0 || errno == EPIPE) {
		if (size <= 0)
			continue;
		record[size] = 0;
		if (sscanf(record, "%*u,%llu", &sequence) == 1 && sequence >= first)
			fputs(record, stdout);
		if (follow && fflush(stdout))
			return 1;
	}
	return errno != EAGAIN;
}

/* Zero unless the object has exactly one symbol of that name, and shows its address. */
static unsigned long address_of(const char *object, const char *name)
{
	FILE *symbols = fopen("/proc/kallsyms", "r");
	char line[1024], symbol[512], home[64];
	unsigned long address, found = 0;
	int matches = 0;

	while (symbols && fgets(line, sizeof(line), symbols)) {
		strcpy(home, "vmlinux");
		if (strstr(line, name) &&
		    sscanf(line, "%lx %*c %511s [%63[^]]", &address, symbol, home) >= 2 &&
		    !strcmp(symbol, name) && !strcmp(home, object) && !matches++)
			found = address;
	}
	return matches == 1 ? found : 0;
}

static int peek(unsigned long address, size_t size)
{
	int core = open("/proc/kcore", O_RDONLY);
	unsigned char *bytes = malloc(size);
	Elf64_Ehdr file;
	Elf64_Phdr part;

	if (!address || !bytes || read(core, &file, sizeof(file)) != sizeof(file))
		return 1;
	for (int i = 0; i < file.e_phnum; i++) {
		if (pread(core, &part, sizeof(part), file.e_phoff + i * sizeof(part)) != sizeof(part))
			return 1;
		if (part.p_type != PT_LOAD || address - part.p_vaddr >= part.p_memsz)
			continue;
		if (pread(core, bytes, size, part.p_offset + address - part.p_vaddr) != (ssize_t)size)
			return 1;
		for (size_t at = 0; at < size; at++)
			printf("%02x", bytes[at]);
		return puts("") < 0;
	}
	return 1;
}

static int holds(const char *path, const char *start)
{
	int file = open(path, O_RDONLY), found;
	char first;

	found = file >= 0 && (!start || (read(file, &first, 1) == 1 && first == *start));
	close(file);
	return found;
}

static int failed(const char *what)
{
	perror(what);
	return 1;
}

/* A line of hexadecimal from the console. Returns the number of bytes. */
static size_t typed(void *bytes, size_t most)
{
	char line[1024], pair[3] = "";
	size_t count = 0;

	if (!fgets(line, sizeof(line), stdin))
		return 0;
	for (; count < most && 2 * count + 2 < strlen(line); count++)
		((char *)bytes)[count] = strtoul(memcpy(pair, line + 2 * count, 2), NULL, 16);
	return count;
}

static int typed_into(const char *path)
{
	char bytes[512];
	ssize_t size = typed(bytes, sizeof(bytes));
	int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);

	return size && file >= 0 && write(file, bytes, size) == size && !close(file);
}

static int resume(void)
{
	struct {
		int bits, size;
		char bytes[32];
	} seed = { 8 * sizeof(seed.bytes), sizeof(seed.bytes), "" };
	int random = open("/dev/urandom", O_WRONLY);
	struct termios console;
	struct timespec now;

	/* An echo would put the keys in the console's log. */
	if (tcgetattr(0, &console))
		return failed("console");
	console.c_lflag &= ~ECHO;
	if (tcsetattr(0, TCSANOW, &console))
		return failed("console");
	dprintf(1, "livesmith: guest has booted\n");
	if (typed(&now, sizeof(now)) != sizeof(now) || clock_settime(CLOCK_REALTIME, &now))
		return failed("clock");
	if (typed(seed.bytes, seed.size) != sizeof(seed.bytes) ||
	    ioctl(random, RNDADDENTROPY, &seed) || ioctl(random, RNDRESEEDCRNG))
		return failed("random seed");
	if (!typed_into("/etc/host_key") || !typed_into("/root/.ssh/authorized_keys"))
		return failed("keys");
	return 0;
}

/* The memory of the ivshmem device, which a guest that was restored has yet to discover. */
static int open_window(void)
{
	if (access(WINDOW, F_OK) && write(open("/sys/bus/pci/rescan", O_WRONLY), "1", 1) != 1)
		return -1;
	if (access(WINDOW "/resource2", F_OK) || write(open(WINDOW "/enable", O_WRONLY), "1", 1) != 1)
		return -1;
	return open(WINDOW "/resource2", O_RDWR);
}

/* The files lie end to end in the window's first half, and are read back into its second. */
static int receive(char **words)
{
	int device = open_window(), file;
	struct stat about;
	char *window, *slash;
	ssize_t size;

	if (device < 0 || fstat(device, &about))
		return failed("window");
	window = mmap(NULL, about.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0);
	if (window == MAP_FAILED)
		return failed("window");
	for (; words[0] && words[1]; words += 2, window += size) {
		for (slash = words[0]; (slash = strchr(slash + 1, '/')); *slash = '/') {
			*slash = 0;
			mkdir(words[0], 0755);
		}
		size = atol(words[1]);
		file = open(words[0], O_RDWR | O_CREAT | O_TRUNC, 0755);
		if (file < 0 || write(file, window, size) != size ||
		    pread(file, window + about.st_size / 2, size, 0) != size || close(file))
			return failed(words[0]);
	}
	return 0;
}

int main(int argc, char **argv)
{
	if ((argc == 3 || argc == 4) && !strcmp(argv[1], "while")) {
		while (holds(argv[2], argv[3]))
			usleep(POLL_MICROSECONDS);
		return 0;
	}
	if (argc == 2 && !strcmp(argv[1], "resume"))
		return resume();
	if (argc > 2 && !strcmp(argv[1], "receive"))
		return receive(argv + 2);
	if (argc > 3 && !strcmp(argv[1], "load"))
		return load(argv[2], argv + 3);
	if (argc == 3 && !strcmp(argv[1], "log"))
		return kernel_log(strtoull(argv[2], NULL, 10), 0);
	if (argc == 5 && !strcmp(argv[1], "peek"))
		return peek(address_of(argv[2], argv[3]), strtoul(argv[4], NULL, 10));
	if (argc == 2 && !strcmp(argv[1], "follow"))
		return kernel_log(0, 1);
	return 125;
}
