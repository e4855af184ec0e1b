// Futexes, signals, POSIX timers and scheduling classes, among threads that sleep between phases.
// options: FUTEX POSIX_TIMERS
#include "steps.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/time.h>
#include <sys/timex.h>

enum { THREADS = 4, STANDING_TIMERS = 16 };
static pthread_t threads[THREADS];
static volatile int round_number, arrived, parking, lock, condition, handled, *shared;
static timer_t standing[STANDING_TIMERS];
static pthread_mutex_t robust, inheriting;
static sigset_t waited;
static sigjmp_buf recovery;

static long futex(volatile int *word, int operation, int value, long limit, volatile int *other,
		  int extra)
{
	return syscall(SYS_futex, word, operation, value, limit, other, extra);
}

static void *worker(void *unused)
{
	for (int seen = 0;; seen++) {
		while (round_number == seen)
			futex(&round_number, FUTEX_WAIT_PRIVATE, seen, 0, NULL, 0);
		if (round_number < 0)
			return NULL;
		pthread_mutex_lock(&inheriting);
		arrived++;
		pthread_mutex_unlock(&inheriting);
	}
}

void make(void)
{
	pthread_mutexattr_t kind;

	sigemptyset(&waited);
	int numbers[] = {SIGRTMIN, SIGRTMIN + 1, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU};
	EACH(number, numbers)
		sigaddset(&waited, *number);
	sigprocmask(SIG_BLOCK, &waited, NULL);
	pthread_mutexattr_init(&kind);
	pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
	pthread_mutex_init(&inheriting, &kind);
	pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&robust, &kind);
	shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	EACH(thread, threads)
		pthread_create(thread, NULL, worker, NULL);
	int clocks[] = {CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_PROCESS_CPUTIME_ID, CLOCK_BOOTTIME};
	for (int i = 0; i < STANDING_TIMERS; i++) {
		TRY(timer_create(clocks[i % 4], &(struct sigevent){{i}, SIGRTMIN + 1}, &standing[i]));
		TRY(timer_settime(standing[i], 0, &(struct itimerspec){{i}, {100000 + i}}, NULL));
	}
}

static void *die_holding(void *unused)
{
	pthread_mutex_lock(&robust);
	condition = 1;
	while (!(robust.__data.__lock & FUTEX_WAITERS))
		usleep(1000);
	return NULL;
}

static void *wait_for_requeue(void *unused)
{
	long result = futex(&condition, FUTEX_WAIT_REQUEUE_PI_PRIVATE, 0, 0, &lock, 0);

	return (void *)(result ?: futex(&lock, FUTEX_UNLOCK_PI_PRIVATE, 0, 0, NULL, 0));
}

static void futexes(void)
{
	struct timespec brief = {0, 1000000}, past = {1};
	pthread_t others[2];
	void *result;
	int moved = 0;

	// The workers are woken in two steps, and then queue for a lock that passes on priority.
	arrived = 0;
	pthread_mutex_lock(&inheriting);
	round_number++;
	TRY(futex(&round_number, FUTEX_CMP_REQUEUE_PRIVATE, 1, THREADS, &parking, round_number));
	TRY(futex(&parking, FUTEX_WAKE_OP_PRIVATE, THREADS, 1, &condition,
		  FUTEX_OP(FUTEX_OP_SET, 0, FUTEX_OP_CMP_GT, 5)));
	UNTIL(inheriting.__data.__lock & FUTEX_WAITERS);
	pthread_mutex_unlock(&inheriting);
	UNTIL(arrived == THREADS);

	SHOW(futex(&lock, FUTEX_WAIT, 1, 0, NULL, 0));
	SHOW(futex(&lock, FUTEX_WAIT, 0, (long)&brief, NULL, 0));
	SHOW(futex(shared, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 0, (long)&past, NULL, 1));
	SHOW(futex(&lock, FUTEX_TRYLOCK_PI_PRIVATE, 0, 0, NULL, 0));
	SHOW(futex(&lock, FUTEX_LOCK_PI_PRIVATE, 0, 0, NULL, 0));
	SHOW(futex(&lock, FUTEX_UNLOCK_PI_PRIVATE, 0, 0, NULL, 0));
	SHOW(futex(&lock, FUTEX_UNLOCK_PI_PRIVATE, 0, 0, NULL, 0));
	EACH(other, others)
		pthread_create(other, NULL, wait_for_requeue, NULL);
	UNTIL((moved += futex(&condition, FUTEX_CMP_REQUEUE_PI_PRIVATE, 1, 9, &lock, 0)) >= 2);
	EACH(other, others)
		SHOW(pthread_join(*other, &result) ?: (long)result);

	pthread_create(others, NULL, die_holding, NULL);
	UNTIL(condition);
	SHOW(pthread_mutex_lock(&robust));
	pthread_mutex_consistent(&robust);
	pthread_mutex_unlock(&robust);
	pthread_join(*others, NULL);
	condition = 0;

	pid_t child = fork();
	if (!child) {
		struct futex_waitv both[] = {{0, ADDRESS(shared), FUTEX_32},
					     {0, ADDRESS(shared + 1), FUTEX_32}};
		_exit(syscall(SYS_futex_waitv, both, 2, 0, NULL, 0));
	}
	UNTIL(futex(shared + 1, FUTEX_WAKE, 1, 0, NULL, 0) == 1);
	SHOW(reap(child) >> 8);
}

static void on_signal(int number, siginfo_t *details, void *context)
{
	stack_t stack;

	sigaltstack(NULL, &stack);
	handled = details->si_code * 10 + stack.ss_flags;
	if (number != SIGUSR1)
		siglongjmp(recovery, number);
}

static int next_signal(siginfo_t *details)
{
	return sigtimedwait(&waited, details, &(struct timespec){10});
}

static void signals(void)
{
	struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
	int numbers[] = {SIGUSR1, SIGSEGV, SIGBUS, SIGILL, SIGTRAP}, status;
	char *beyond = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
	siginfo_t details;
	sigset_t set;

	TRY(sigaltstack(&(stack_t){anonymous(16 * PAGE), 0, 16 * PAGE}, NULL));
	EACH(number, numbers)
		sigaction(*number, &action, NULL);
	for (volatile int kind = 0; kind < 4; kind++) {
		int number = sigsetjmp(recovery, 1);
		if (number)
			printf("signal %d, code and stack %d\n", number, handled);
		else if (kind == 0)
			*(volatile char *)beyond = 1;
		else if (kind == 1)
			handled = *(volatile char *)beyond;
		else if (kind == 2)
			__builtin_trap();
		else
			raise(SIGTRAP);
	}
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	TRY(kill(getpid(), SIGUSR1));
	SHOW(sigpending(&set) ?: sigismember(&set, SIGUSR1));
	SHOW(sigsuspend(&waited));

	pid_t child = start_child(idle);
	TRY(setpgid(child, child));
	TRY(kill(-child, SIGSTOP));
	SHOW(waitpid(child, &status, WUNTRACED) > 0 ? status : 0);
	TRY(kill(child, SIGCONT));
	SHOW(waitid(P_PGID, child, &details, WCONTINUED) ?: details.si_code);
	TRY(kill(child, SIGTERM));
	SHOW(reap(child));

	// Queued signals and timers are charged to the user.
	become_ordinary_user();
	SHOW(kill(getppid(), 0));
	soft_limit(RLIMIT_SIGPENDING, 4);
	for (int round = 0; round < 2; round++) {
		timer_t timer;
		int sent = 0;
		while (sent < 9 && !sigqueue(getpid(), SIGRTMIN, (union sigval){sent}))
			sent++;
		SHOW(timer_create(CLOCK_MONOTONIC, NULL, &timer));
		while (sent--)
			printf("%d ", next_signal(&details) > 0 ? details.si_int : -1);
	}
	SHOW(number_after("SigQ:", "/proc/self/status"));
}

static int spin_until_signal(siginfo_t *details)
{
	int number = -1;

	for (time_t last = time(NULL) + 20; number < 0 && time(NULL) < last;) {
		for (volatile int i = 0; i < 20000; i++)
			continue;
		number = sigtimedwait(&waited, details, &(struct timespec){0});
	}
	return number;
}

static void timers(void)
{
	int clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI,
			CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID, CLOCK_BOOTTIME_ALARM};
	struct itimerspec soon = {{1000}, {0, 1000000}}, left;
	struct timespec now;
	siginfo_t details;
	timer_t timer;

	EACH(clock, clocks) {
		printf("clock %d: %s", *clock, outcome(syscall(SYS_clock_gettime, *clock, &now)));
		printf(" %s", outcome(syscall(SYS_clock_getres, *clock, &now)));
		if (timer_create(*clock, &(struct sigevent){{*clock}, SIGRTMIN}, &timer) < 0) {
			printf(" %s\n", outcome(-1));
			continue;
		}
		TRY(timer_settime(timer, 0, &soon, NULL));
		printf(" signal %d", spin_until_signal(&details));
		TRY(timer_gettime(timer, &left));
		printf(" from %d, overruns %d, next in %ld00 s", details.si_int, timer_getoverrun(timer),
		       (left.it_value.tv_sec + 50) / 100);
		TRY(timer_delete(timer));
		printf(", sleep %d\n", clock_nanosleep(*clock, TIMER_ABSTIME, &(struct timespec){0, 1}, NULL));
	}
	for (int which = ITIMER_REAL; which <= ITIMER_PROF; which++) {
		struct itimerval old;
		TRY(setitimer(which, &(struct itimerval){{500}, {0, 1000}}, NULL));
		SHOW(spin_until_signal(&details));
		SHOW(getitimer(which, &old) ?: old.it_interval.tv_sec);
	}
	soft_limit(RLIMIT_CPU, 1000);
	SHOW(alarm(0) > 400);
	SHOW(adjtimex(&(struct timex){0}) >= 0);
	// The end of the process deletes this one.
	TRY(timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer));
	TRY(timer_settime(timer, 0, &(struct itimerspec){{0}, {1000}}, NULL));
}

static void scheduling(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice, priority;
		uint64_t runtime, deadline, period;
	} got, classes[] = {
		{48, SCHED_BATCH, 0, 5}, {48, SCHED_IDLE}, {48, SCHED_FIFO, 0, 0, 10},
		{48, SCHED_RR, 1, 0, 20}, {48, SCHED_DEADLINE, 0, 0, 0, 1000000, 10000000, 10000000},
		{48, SCHED_DEADLINE, 2, 0, 0, 500000, 5000000, 10000000}, {48, SCHED_OTHER, 0, -3},
	};
	struct timespec slice;
	unsigned cpu;

	EACH(class, classes) {
		TRY(syscall(SYS_sched_setattr, 0, class, 0));
		sched_yield();
		usleep(500);
		TRY(syscall(SYS_sched_getattr, 0, &got, sizeof got, 0));
		TRY(sched_rr_get_interval(0, &slice));
		printf("policy %u, nice %d, priority %d, runtime %lu\n", got.policy, got.nice,
		       got.priority, got.runtime);
	}
	for (int i = 0; i < 2; i++) {
		stay_on_cpu(i);
		SHOW(syscall(SYS_getcpu, &cpu, NULL, NULL) ?: cpu);
	}
	SHOW(setsid() > 0);
	SHOW(write_text("/proc/self/autogroup", "3"));
	SHOW(number_after("policy                                       :", "/proc/self/sched"));
	int barriers[] = {MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
			  MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_GLOBAL_EXPEDITED};
	EACH(barrier, barriers)
		SHOW(syscall(SYS_membarrier, *barrier, 0, 0));
	become_ordinary_user();
	SHOW(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){5}));
	SHOW(setpriority(PRIO_USER, 0, 4));
	SHOW(setpriority(PRIO_PROCESS, 0, 0));
}

void use(void)
{
	struct itimerspec left;
	long intervals = 0;

	futexes();
	in_child(signals);
	in_child(timers);
	in_child(scheduling);
	EACH(timer, standing) {
		TRY(timer_gettime(*timer, &left));
		TRY(timer_settime(*timer, 0, &left, NULL));
		intervals += left.it_interval.tv_sec;
	}
	SHOW(intervals);
	SHOW(number_after("ID:", "/proc/self/timers"));
}

void destroy(void)
{
	round_number = -1;
	TRY(futex(&round_number, FUTEX_WAKE_PRIVATE, THREADS, 0, NULL, 0));
	EACH(thread, threads)
		SHOW(pthread_join(*thread, NULL));
	EACH(timer, standing)
		TRY(timer_delete(*timer));
	SHOW(strlen(contents("/proc/self/timers")));
}
