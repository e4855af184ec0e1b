// System V and POSIX queues, semaphores and shared memory, and what they charge to their owner.
// options: SYSVIPC POSIX_MQUEUE
#include "steps.h"

#include <mqueue.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

enum { OBJECTS = 12 };
static int queues[OBJECTS], semaphores[OBJECTS], segments[OBJECTS], anchor;
static mqd_t posix_queues[OBJECTS];
static long *attached[OBJECTS], queue_cost;
static struct {
	long type;
	char body[8000];
} message;

// The saved user stays root, for the way back.
static void act_as(uid_t user)
{
	TRY(setresuid(user, user, 0));
}

static mqd_t new_queue(const char *name, int messages, int size)
{
	return mq_open(name, O_RDWR | O_CREAT | O_EXCL | O_NONBLOCK, 0600,
		       &(struct mq_attr){0, messages, size});
}

static int queue_fits(void)
{
	mqd_t queue = new_queue("/probe", 1, 1);

	return queue >= 0 && !mq_close(queue) && !mq_unlink("/probe");
}

static int segment_fits(void)
{
	int segment = shmget(IPC_PRIVATE, PAGE, 0600), fits = !shmctl(segment, SHM_LOCK, NULL);

	shmctl(segment, IPC_RMID, NULL);
	return fits;
}

// The lowest limit under which one more object fits, which shows what the user is charged.
static long lowest_limit(int resource, int (*fits)(void), long unit)
{
	struct rlimit before;
	long low = 0, high = (1 << 19) / unit;

	getrlimit(resource, &before);
	while (low < high) {
		long middle = (low + high) / 2;
		soft_limit(resource, middle * unit);
		if (fits())
			high = middle;
		else
			low = middle + 1;
	}
	setrlimit(resource, &before);
	return low;
}

void make(void)
{
	act_as(ORDINARY_USER);
	// The kernel forgets a user's charges when nothing refers to the user. This file does.
	anchor = TRY(open("/dev/null", O_RDONLY));
	queue_cost = lowest_limit(RLIMIT_MSGQUEUE, queue_fits, 1);
	for (int i = 0; i < OBJECTS; i++) {
		queues[i] = TRY(msgget(100 + i, IPC_CREAT | 0600));
		semaphores[i] = TRY(semget(200 + i, 1 + i, IPC_CREAT | 0600));
		segments[i] = TRY(shmget(300 + i, (1 + i) * PAGE, IPC_CREAT | 0600));
		attached[i] = shmat(segments[i], NULL, 0);
		*attached[i] = i;
		if (i % 3 == 0)
			TRY(shmctl(segments[i], SHM_LOCK, NULL));
		posix_queues[i] = TRY(new_queue(text("/queue%d", i), 10 - i % 3, 64 << i % 4));
		for (int j = 1; j <= 5; j++) {
			message.type = j * 3 % 7;
			TRY(msgsnd(queues[i], &message, j, 0));
			TRY(mq_send(posix_queues[i], "abcde", j, j * 3 % 7));
		}
	}
	act_as(0);
}

static void system_v_queues(void)
{
	const int picks[][2] = {{5, 0}, {-4, 0}, {3, MSG_EXCEPT}, {0, 0}, {0, 0}, {0, 0}};
	struct msqid_ds state;
	struct msginfo totals;

	for (int i = 0; i < OBJECTS; i += 5) {
		int queue = TRY(msgget(100 + i, 0));
		SHOW(msgrcv(queue, &message, 100, 2, MSG_COPY | IPC_NOWAIT));
		EACH(pick, picks) {
			long length = msgrcv(queue, &message, 100, (*pick)[0], (*pick)[1] | IPC_NOWAIT);
			printf("%s ", length < 0 ? outcome(length) : text("%ld:%ld", message.type, length));
		}
		printf("\n");
		for (int j = 1; j <= 5; j++)
			message.type = j * 3 % 7, TRY(msgsnd(queue, &message, j, 0));
	}
	int brief = TRY(msgget(IPC_PRIVATE, 0600));
	pid_t receiver = fork();
	if (!receiver)
		_exit(msgrcv(brief, &message, sizeof message.body, 9, 0) != 8000 ||
		      msgrcv(brief, &message, 1, 99, 0) != -1);
	message.type = 9;
	fill(message.body, sizeof message.body, 1);
	SHOW(msgsnd(brief, &message, 8000, 0));
	UNTIL(!msgctl(brief, IPC_STAT, &state) && !state.msg_qnum);
	state.msg_qbytes = 9000;
	SHOW(msgctl(brief, IPC_SET, &state));
	SHOW(msgsnd(brief, &message, 8000, IPC_NOWAIT));
	SHOW(msgsnd(brief, &message, 8000, IPC_NOWAIT));
	SHOW(msgrcv(brief, &message, 10, 0, 0));
	SHOW(digest(message.body, msgrcv(brief, &message, 5000, 0, MSG_NOERROR)));
	SHOW(msgctl(brief, IPC_RMID, NULL));
	SHOW(reap(receiver));
	TRY(msgctl(0, MSG_INFO, (void *)&totals));
	printf("%d queues, %d messages, %d bytes\n", totals.msgpool, totals.msgmap, totals.msgtql);
	SHOW(msgget(100, IPC_CREAT | IPC_EXCL));
}

static void system_v_semaphores(void)
{
	unsigned short values[OBJECTS] = {0, 1, 2, 3};
	int set = semaphores[OBJECTS - 1];
	struct semid_ds state;
	pid_t waiters[3];

	TRY(semctl(set, 0, SETALL, values));
	struct sembuf wishes[][2] = {{{0, -1, SEM_UNDO}}, {{1, 0}}, {{2, -3}, {3, -1, SEM_UNDO}}};
	for (int i = 0; i < 3; i++)
		if (!(waiters[i] = fork()))
			_exit(semop(set, wishes[i], 1 + i / 2));
	UNTIL(semctl(set, 0, GETNCNT) + semctl(set, 1, GETZCNT) + semctl(set, 2, GETNCNT) == 3);
	SHOW(semop(set, &(struct sembuf){4, -1, IPC_NOWAIT}, 1));
	SHOW(semtimedop(set, &(struct sembuf){4, -1}, 1, &(struct timespec){0, 1000000}));
	SHOW(semop(set, (struct sembuf[]){{0, 1}, {1, -1}}, 2));
	SHOW(semctl(set, 2, SETVAL, 5));
	EACH(waiter, waiters)
		SHOW(reap(*waiter));
	TRY(semctl(set, 0, GETALL, values));
	printf("values %d %d %d %d\n", values[0], values[1], values[2], values[3]);
	SHOW(semctl(set, 0, IPC_STAT, &state) ?: state.sem_nsems);
	SHOW(semctl(set, 0, IPC_SET, &state));
	int brief = TRY(semget(IPC_PRIVATE, 300, 0600));
	SHOW(semop(brief, &(struct sembuf){299, 32767, SEM_UNDO}, 1));
	SHOW(semop(brief, &(struct sembuf){299, 1}, 1));
	SHOW(semctl(brief, 0, IPC_RMID));
}

static void system_v_memory(void)
{
	struct shmid_ds state;
	struct shm_info totals;
	long sum = 0;

	for (int i = 0; i < OBJECTS; i++) {
		long *again = shmat(shmget(300 + i, 0, 0), NULL, SHM_RDONLY);
		TRY(shmctl(segments[i], IPC_STAT, &state));
		sum += *again * state.shm_segsz + state.shm_nattch;
		TRY(shmdt(again));
	}
	SHOW(sum);
	int brief = TRY(shmget(IPC_PRIVATE, 8 * PAGE, 0600));
	char *memory = shmat(brief, NULL, 0);
	SHOW(shmctl(brief, SHM_LOCK, NULL) | shmctl(brief, SHM_UNLOCK, NULL));
	SHOW(shmctl(brief, IPC_RMID, NULL));
	SHOW(mprotect(memory + PAGE, PAGE, PROT_READ));
	SHOW(remap_file_pages(memory + 4 * PAGE, PAGE, 0, 0, 0));
	SHOW(shmctl(brief, IPC_STAT, &state) ?: state.shm_perm.mode);
	SHOW(shmdt(memory));
	munmap(memory, 8 * PAGE);
	TRY(shmctl(0, SHM_INFO, (void *)&totals));
	printf("%d segments, %lu pages\n", totals.used_ids, totals.shm_tot);
	SHOW(lowest_limit(RLIMIT_MEMLOCK, segment_fits, PAGE));
}

static void posix_messages(void)
{
	struct timespec past = {1};
	struct mq_attr attributes;
	siginfo_t signal;
	sigset_t wanted;
	unsigned priority;
	long length;

	for (int i = 0; i < OBJECTS; i += 5) {
		mqd_t queue = TRY(mq_open(text("/queue%d", i), O_RDWR | O_NONBLOCK));
		TRY(mq_send(queue, "new", 3, 4));
		while ((length = mq_receive(queue, message.body, 8000, &priority)) >= 0)
			printf("%u:%ld ", priority, length);
		for (int j = 1; j <= 5; j++)
			TRY(mq_send(queue, "abcde", j, j * 3 % 7));
		SHOW(mq_getattr(queue, &attributes) ?: attributes.mq_curmsgs);
		SHOW(number_after("QSIZE:", text("/dev/mqueue/queue%d", i)));
		mq_close(queue);
	}
	long before = lowest_limit(RLIMIT_MSGQUEUE, queue_fits, 1);
	mqd_t brief = TRY(new_queue("/brief", 1, 8000));
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGUSR1);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	SHOW(mq_notify(brief, &(struct sigevent){{5}, SIGUSR1, SIGEV_SIGNAL}));
	SHOW(mq_notify(brief, &(struct sigevent){{5}, SIGUSR1, SIGEV_SIGNAL}));
	TRY(mq_setattr(brief, &(struct mq_attr){0}, NULL));
	SHOW(mq_send(brief, message.body, 8000, 1));
	SHOW(sigtimedwait(&wanted, &signal, &(struct timespec){10}) > 0 ? signal.si_int : 0);
	SHOW(readable(brief));
	SHOW(mq_timedsend(brief, "x", 1, 0, &past));
	pid_t sender = fork();
	if (!sender)
		_exit(mq_send(brief, "xy", 2, 0) | mq_send(brief, "xyz", 3, 0));
	for (int i = 0; i < 3; i++)
		SHOW(mq_timedreceive(brief, message.body, 8000, NULL, &(struct timespec){time(0) + 10}));
	SHOW(reap(sender));
	SHOW(mq_unlink("/brief") | mq_close(brief));
	printf("still charged for it: %ld\n", lowest_limit(RLIMIT_MSGQUEUE, queue_fits, 1) - before);
	SHOW(new_queue("/too-long", 1000, 1));
}

static void in_a_namespace_of_its_own(void)
{
	TRY(unshare(CLONE_NEWIPC));
	put("/proc/sys/kernel/shm_rmid_forced", "1");
	put("/proc/sys/kernel/msg_next_id", "32770");
	put("/proc/sys/kernel/sem", "250 500 32 2");
	put("/proc/sys/fs/mqueue/msg_default", "3");
	SHOW(msgget(100, IPC_CREAT | 0600));
	SHOW(shmget(300, PAGE, IPC_CREAT | 0600));
	for (int i = 0; i < 3; i++)
		SHOW(semget(IPC_PRIVATE, 1, 0600));
	SHOW(mq_open("/queue0", O_RDWR | O_CREAT | O_EXCL, 0600, NULL) >= 0);
}

static void count_listed(void)
{
	const char *kinds[] = {"msg", "sem", "shm"};

	EACH(kind, kinds) {
		int lines = -1;
		for (const char *at = contents(text("/proc/sysvipc/%s", *kind)); *at; at++)
			lines += *at == '\n';
		printf("%s: %d listed\n", *kind, lines);
	}
}

void use(void)
{
	act_as(ORDINARY_USER);
	system_v_queues();
	system_v_semaphores();
	system_v_memory();
	posix_messages();
	act_as(0);
	in_child(in_a_namespace_of_its_own);
	count_listed();
}

void destroy(void)
{
	act_as(ORDINARY_USER);
	for (int i = 0; i < OBJECTS; i++) {
		TRY(msgctl(queues[i], IPC_RMID, NULL));
		TRY(semctl(semaphores[i], 0, IPC_RMID));
		TRY(shmctl(segments[i], IPC_RMID, NULL));
		TRY(shmdt(attached[i]));
		TRY(mq_unlink(text("/queue%d", i)));
		TRY(mq_close(posix_queues[i]));
	}
	printf("still charged: %ld bytes of queues, %ld locked pages\n",
	       lowest_limit(RLIMIT_MSGQUEUE, queue_fits, 1) - queue_cost,
	       lowest_limit(RLIMIT_MEMLOCK, segment_fits, PAGE) - 1);
	act_as(0);
	close(anchor);
	count_listed();
}
