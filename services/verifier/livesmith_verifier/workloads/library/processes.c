// Processes that are cloned, traced, filtered, executed, dumped and accounted, and their /proc files.
// options: SECCOMP_FILTER ELF_CORE
#include "steps.h"

#include <dirent.h>
#include <elf.h>
#include <linux/filter.h>
#include <linux/kcmp.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/user.h>

static pid_t traced, filtered;
static int pidfd, listener, requests[2], answers[2];
static volatile long watched = 5;

static int filter_call(int number, int action, int flags)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	return TRY(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags,
			   &(struct sock_fprog){LENGTH(code), code}));
}

static void stop_and_work(void)
{
	TRY(ptrace(PTRACE_TRACEME, 0, 0, 0));
	raise(SIGSTOP);
	for (;;) {
		syscall(SYS_getppid);
		watched++;
	}
}

// Asks its supervisor what getppid() should give, whenever it is told to.
static void ask_supervisor(void)
{
	long value;

	filter_call(SYS_getpgid, SECCOMP_RET_ERRNO | EXDEV, 0);
	value = filter_call(SYS_getppid, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	while (write(answers[1], &value, 8) == 8 && read(requests[0], &value, 1) == 1)
		value = syscall(SYS_getppid) + (getpgid(0) < 0 ? errno : 0);
}

static int resume(pid_t process, int how)
{
	TRY(ptrace(how, process, 0, 0));
	return reap(process) >> 8;
}

static void run_to_end_of_getppid(void)
{
	struct __ptrace_syscall_info call = {0};

	for (int i = 0; i < 9 && call.op != PTRACE_SYSCALL_INFO_EXIT; i++) {
		resume(traced, PTRACE_SYSCALL);
		TRY(ptrace(PTRACE_GET_SYSCALL_INFO, traced, sizeof call, &call));
	}
}

void make(void)
{
	long number = -1;

	TRY(pipe(requests));
	TRY(pipe(answers));
	filtered = start_child(ask_supervisor);
	read_fully(answers[0], &number, 8);
	pidfd = TRY(syscall(SYS_pidfd_open, filtered, 0));
	listener = TRY(syscall(SYS_pidfd_getfd, pidfd, number, 0));
	traced = start_child(stop_and_work);
	waitpid(traced, NULL, WUNTRACED);
	TRY(ptrace(PTRACE_SETOPTIONS, traced, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL));
	run_to_end_of_getppid();
	put("script", "#!/bin/echo interpreted\n");
	TRY(chmod("script", 0755));
}

static void tracing(void)
{
	int sets[] = {NT_PRSTATUS, NT_PRFPREG, NT_X86_XSTATE};
	struct __ptrace_syscall_info call;
	struct user_regs_struct registers;
	char buffer[16384];
	long value = 100;
	siginfo_t signal;

	for (int i = 0; i < 2; i++) {
		SHOW(resume(traced, PTRACE_SYSCALL));
		TRY(ptrace(PTRACE_GET_SYSCALL_INFO, traced, sizeof call, &call));
	}
	TRY(ptrace(PTRACE_GETREGS, traced, 0, &registers));
	SHOW(registers.orig_rax);
	TRY(ptrace(PTRACE_SETREGS, traced, 0, &registers));
	EACH(set, sets) {
		struct iovec space = {buffer, sizeof buffer};
		if (!ptrace(PTRACE_GETREGSET, traced, *set, &space))
			TRY(ptrace(PTRACE_SETREGSET, traced, *set, &space));
	}
	TRY(ptrace(PTRACE_POKEDATA, traced, &watched, 40));
	SHOW(ptrace(PTRACE_PEEKDATA, traced, &watched, 0));
	SHOW(process_vm_writev(traced, &(struct iovec){&value, 8}, 1,
			       &(struct iovec){(void *)&watched, 8}, 1, 0));
	int memory = TRY(open(text("/proc/%d/mem", traced), O_RDWR));
	SHOW(pread(memory, &value, 8, ADDRESS(&watched)) == 8 ? value : 0);
	close(memory);
	SHOW(resume(traced, PTRACE_SINGLESTEP));
	SHOW(ptrace(PTRACE_GETSIGINFO, traced, 0, &signal) ?: signal.si_signo);
	// A watchpoint that is set and cleared, but not met.
	TRY(ptrace(PTRACE_POKEUSER, traced, offsetof(struct user, u_debugreg[0]), &traced));
	TRY(ptrace(PTRACE_POKEUSER, traced, offsetof(struct user, u_debugreg[7]), 0xd0001));
	SHOW(ptrace(PTRACE_PEEKUSER, traced, offsetof(struct user, u_debugreg[7]), 0));
	TRY(ptrace(PTRACE_POKEUSER, traced, offsetof(struct user, u_debugreg[7]), 0));
	run_to_end_of_getppid();
	SHOW(syscall(SYS_kcmp, getpid(), traced, KCMP_FILE, requests[0], requests[0]));
	SHOW(syscall(SYS_kcmp, getpid(), traced, KCMP_VM, 0, 0) > 0);
}

static void *execute_from_thread(void *unused)
{
	execl("./script", "script", "from a thread", NULL);
	return NULL;
}

static void have_a_life(void)
{
	TRY(ptrace(PTRACE_TRACEME, 0, 0, 0));
	raise(SIGSTOP);
	filter_call(SYS_getppid, SECCOMP_RET_TRACE | 7, SECCOMP_FILTER_FLAG_TSYNC);
	getppid();
	if (!vfork())
		_exit(0);
	wait(NULL);
	_exit(3);
}

static void execute_in_a_thread(void)
{
	pthread_t thread;

	TRY(personality(ADDR_NO_RANDOMIZE));
	pthread_create(&thread, NULL, execute_from_thread, NULL);
	idle();
}

static void events_of_a_life(void)
{
	pid_t child = start_child(have_a_life);
	struct sock_filter code[8];
	long message;
	int status = reap(child) >> 8;

	TRY(ptrace(PTRACE_SETOPTIONS, child, 0,
		   PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEVFORKDONE | PTRACE_O_TRACEEXIT));
	SHOW(resume(child, PTRACE_CONT));
	SHOW(ptrace(PTRACE_GETEVENTMSG, child, 0, &message) ?: message);
	SHOW(ptrace(PTRACE_SECCOMP_GET_FILTER, child, 0, code));
	for (int i = 0; i < 6 && status >> 8 != PTRACE_EVENT_EXIT; i++)
		if ((status = resume(child, PTRACE_CONT)) != SIGCHLD)
			printf("event %d\n", status >> 8);
	SHOW(resume(child, PTRACE_DETACH));

	SHOW(ptrace(PTRACE_SEIZE, filtered, 0, 0));
	SHOW(resume(filtered, PTRACE_INTERRUPT));
	SHOW(ptrace(PTRACE_DETACH, filtered, 0, 0));
}

static void supervise(void)
{
	struct seccomp_notif asked = {0};
	long value = 0;

	TRY(write(requests[1], "?", 1));
	if (!readable(listener))
		return;
	TRY(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &asked));
	SHOW(asked.data.nr);
	SHOW(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &asked.id));
	struct seccomp_notif_addfd gift = {asked.id, SECCOMP_ADDFD_FLAG_SETFD, requests[0], 90};
	SHOW(ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift));
	TRY(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){asked.id, 1000}));
	read_fully(answers[0], &value, 8);
	SHOW(value);
	SHOW(syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0));
	SHOW(number_after("Pid:", text("/proc/self/fdinfo/%d", pidfd)) == filtered);
}

static void *sleep_in_thread(void *unused)
{
	idle();
	return NULL;
}

static void dump_core(void)
{
	pthread_t thread;

	TRY(setrlimit(RLIMIT_CORE, &(struct rlimit){1 << 19, 1 << 19}));
	put("/proc/self/coredump_filter", "0x10");
	pthread_create(&thread, NULL, sleep_in_thread, NULL);
	abort();
}

static void in_strict_mode(void)
{
	TRY(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
	getppid();
}

static void set_own_properties(void)
{
	uint32_t header[2] = {0x20080522}, sets[6];
	gid_t groups[] = {30, 10, 20};
	char name[16];
	int value;

	SHOW(prctl(PR_SET_NAME, "a name that is too long") ?: prctl(PR_GET_NAME, name));
	printf("%s\n", name);
	SHOW(prctl(PR_SET_PDEATHSIG, SIGHUP) ?: prctl(PR_GET_PDEATHSIG, &value) ?: value);
	SHOW(prctl(PR_SET_CHILD_SUBREAPER, 1));
	SHOW(prctl(PR_SET_TIMERSLACK, 777) ?: prctl(PR_GET_TIMERSLACK));
	SHOW(prctl(PR_CAPBSET_DROP, 13) ?: prctl(PR_CAPBSET_READ, 13));
	TRY(syscall(SYS_capget, header, sets));
	sets[2] = 1 << 10;
	TRY(syscall(SYS_capset, header, sets));
	SHOW(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, 10, 0, 0));
	SHOW(setgroups(3, groups) ?: getgroups(3, groups) + groups[0]);
	SHOW(setregid(5, 6) | setreuid(0, ORDINARY_USER) | setuid(0));
	SHOW(write_text("/proc/self/oom_score_adj", "300") ?: number_after("", "/proc/self/oom_adj"));
	become_ordinary_user();
	soft_limit(RLIMIT_NPROC, 2);
	pid_t first = start_child(idle), second = start_child(idle);
	printf("second child: %s\n", outcome(second));
	end_child(first);
	end_child(second);
	SHOW(ptrace(PTRACE_ATTACH, filtered, 0, 0));
}

static void short_lives(void)
{
	int own = -1;
	struct clone_args how = {CLONE_PIDFD | CLONE_CLEAR_SIGHAND, ADDRESS(&own), .exit_signal = SIGCHLD};
	Elf64_Ehdr header = {0};
	siginfo_t ending;
	struct stat log;

	close(TRY(creat("accounts", 0600)));
	if (!syscall(SYS_clone3, &how, sizeof how)) {
		syscall(SYS_execveat, open("/bin/true", O_PATH), "", (char *[]){"true", NULL}, NULL,
			AT_EMPTY_PATH);
		_exit(9);
	}
	SHOW(readable(own));
	SHOW(waitid(P_PIDFD, own, &ending, WEXITED) ?: ending.si_status);
	close(own);
	SHOW(execl("accounts", "accounts", NULL));
	in_child(execute_in_a_thread);
	in_child(in_strict_mode);
	in_child(set_own_properties);
	in_child(dump_core);
	int core = open("core", O_RDONLY);
	SHOW(read(core, &header, sizeof header) > 0 ? header.e_type : 0);
	close(core);
	unlink("core");

	// Accounting belongs to a PID namespace.
	TRY(unshare(CLONE_NEWPID));
	pid_t first = fork();
	if (!first) {
		TRY(acct("accounts"));
		end_child(start_child(idle));
		_exit(acct(NULL));
	}
	SHOW(reap(first));
	SHOW(stat("accounts", &log) ?: log.st_size);
}

static void read_proc_files(void)
{
	DIR *folder = opendir(text("/proc/%d", filtered));
	int readable_files = 0;

	for (struct dirent *entry; (entry = readdir(folder));) {
		char buffer[4096];
		int file = openat(dirfd(folder), entry->d_name, O_RDONLY);
		readable_files += read(file, buffer, sizeof buffer) >= 0 ||
				  syscall(SYS_getdents64, file, buffer, sizeof buffer) > 0;
		close(file);
	}
	closedir(folder);
	SHOW(readable_files);
	SHOW(number_after("Seccomp_filters:", text("/proc/%d/status", filtered)));
	SHOW(number_after("TracerPid:", text("/proc/%d/status", traced)) == getpid());
}

void use(void)
{
	tracing();
	events_of_a_life();
	supervise();
	in_child(short_lives);
	read_proc_files();
}

void destroy(void)
{
	SHOW(syscall(SYS_pidfd_send_signal, pidfd, SIGTERM, NULL, 0));
	SHOW(reap(filtered));
	SHOW(syscall(SYS_pidfd_send_signal, pidfd, SIGTERM, NULL, 0));
	SHOW(close(listener) | close(pidfd));
	TRY(kill(traced, SIGKILL));
	SHOW(reap(traced));
}
