// Software, tracepoint, breakpoint and uprobe events that count and sample, alone and in groups.
// options: PERF_EVENTS EVENT_TRACING
#include "steps.h"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>

enum { RING = 8 * PAGE };
static int leader, member, sampler, sideband, inherited;
static struct perf_event_mmap_page *ring;
static volatile long watched;
static long getppid_calls;

#define EVENT(kind, which, ...) \
	&(struct perf_event_attr){PERF_TYPE_##kind, sizeof(struct perf_event_attr), which, __VA_ARGS__}
#define CONTROL(event, what, argument) ioctl(event, PERF_EVENT_IOC_##what, argument)

static int open_event(struct perf_event_attr *event, int group)
{
	return TRY(syscall(SYS_perf_event_open, event, 0, -1, group, PERF_FLAG_FD_CLOEXEC));
}

static long count_of(int event)
{
	long count;

	return read(event, &count, 8) == 8 ? count : -1;
}

static void call_getppid(int times)
{
	while (times--)
		syscall(SYS_getppid);
}

static void touch_pages(int count)
{
	char *memory = anonymous(count * PAGE);

	for (int i = 0; i < count; i++)
		memory[i * PAGE] = 1;
	munmap(memory, count * PAGE);
}

void make(void)
{
	long all = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR |
		   PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_ID | PERF_SAMPLE_CPU |
		   PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
		   PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_CGROUP |
		   PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE | PERF_SAMPLE_IDENTIFIER;

	getppid_calls = number_after("", "/sys/kernel/tracing/events/syscalls/sys_enter_getppid/id");
	leader = open_event(EVENT(TRACEPOINT, getppid_calls, .disabled = 1,
				  .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID |
						 PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_LOST), -1);
	member = open_event(EVENT(SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS), leader);
	inherited = open_event(EVENT(TRACEPOINT, getppid_calls, .inherit = 1, .inherit_stat = 1), -1);
	sampler = open_event(EVENT(TRACEPOINT, getppid_calls, .sample_period = 1, .sample_type = all,
				   .sample_regs_user = 0xff, .sample_regs_intr = 0xff,
				   .sample_stack_user = 64, .wakeup_events = 1, .disabled = 1), -1);
	sideband = open_event(EVENT(SOFTWARE, PERF_COUNT_SW_DUMMY, .mmap = 1, .mmap2 = 1, .comm = 1,
				    .task = 1, .build_id = 1, .namespaces = 1, .sample_id_all = 1,
				    .sample_type = PERF_SAMPLE_TID, .disabled = 1), -1);
	ring = mmap(NULL, PAGE + RING, PROT_READ | PROT_WRITE, MAP_SHARED, sampler, 0);
	TRY(CONTROL(sideband, SET_OUTPUT, sampler));
}

static void show_records(void)
{
	int counts[PERF_RECORD_MAX] = {0};

	while (ring->data_tail < ring->data_head) {
		struct perf_event_header *record = (void *)((char *)ring + PAGE + ring->data_tail % RING);
		counts[record->type % PERF_RECORD_MAX]++;
		ring->data_tail += record->size ?: RING;
	}
	for (int type = 0; type < PERF_RECORD_MAX; type++)
		if (counts[type])
			printf("%d records of type %d\n", counts[type], type);
}

static void call_five_times(void)
{
	call_getppid(5);
}

static void counting_and_sampling(void)
{
	long values[8], before = count_of(inherited);

	TRY(CONTROL(leader, RESET, PERF_IOC_FLAG_GROUP));
	TRY(CONTROL(leader, ENABLE, PERF_IOC_FLAG_GROUP));
	TRY(CONTROL(sampler, ENABLE, 0) | CONTROL(sideband, ENABLE, 0));
	call_getppid(7);
	touch_pages(10);
	TRY(prctl(PR_SET_NAME, "sampled"));
	int program = TRY(open("/bin/true", O_RDONLY));
	munmap(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, program, 0), PAGE);
	close(program);
	in_child(call_five_times);
	TRY(CONTROL(leader, DISABLE, PERF_IOC_FLAG_GROUP));
	TRY(CONTROL(sampler, PERIOD, &(long){1}));
	TRY(CONTROL(sampler, DISABLE, 0) | CONTROL(sideband, DISABLE, 0));
	SHOW(read(leader, values, sizeof values));
	printf("%ld events, %ld calls, enough faults: %d\n", values[0], values[2], values[5] >= 10);
	SHOW(count_of(inherited) - before);
	SHOW(readable(sampler));
	show_records();
	SHOW(read(leader, values, 8));
}

static __attribute__((noinline)) long probed(long value)
{
	return watched + value;
}

static void short_lived_events(void)
{
	extern char __executable_start[];
	long renames = number_after("", "/sys/kernel/tracing/events/task/task_rename/id");
	struct perf_event_attr *point = EVENT(BREAKPOINT, 0, .bp_type = HW_BREAKPOINT_W,
					      .bp_addr = ADDRESS(&watched), .bp_len = 8,
					      .exclude_kernel = 1);

	// A breakpoint is reserved and moved, but stays disabled: emulators differ in meeting it.
	point->disabled = 1;
	int breakpoint = open_event(point, -1);
	point->bp_addr = ADDRESS(&getppid_calls);
	SHOW(CONTROL(breakpoint, MODIFY_ATTRIBUTES, point));
	int filtered = open_event(EVENT(TRACEPOINT, renames), -1);
	SHOW(CONTROL(filtered, SET_FILTER, "newcomm ~ \"wan*\" && oom_score_adj < 5"));
	prctl(PR_SET_NAME, "wanted"), prctl(PR_SET_NAME, "other");
	SHOW(count_of(filtered));

	struct perf_event_attr *probe = EVENT(SOFTWARE, 0, .config1 = ADDRESS("/proc/self/exe"),
					      .config2 = (char *)probed - __executable_start);
	probe->type = number_after("", "/sys/bus/event_source/devices/uprobe/type");
	for (probe->config = 0; probe->config < 2; probe->config++) {
		int hits = open_event(probe, -1);
		watched = probed(probed(probed(1)));
		SHOW(count_of(hits));
	}

	int clock = open_event(EVENT(SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, .sample_freq = 200, .freq = 1,
				     .write_backward = 1, .use_clockid = 1, .clockid = CLOCK_MONOTONIC,
				     .context_switch = 1), -1);
	struct perf_event_mmap_page *own = mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, clock, 0);
	UNTIL(*(volatile __u64 *)&own->data_head && count_of(clock) > 6000000);
	SHOW(CONTROL(clock, PAUSE_OUTPUT, 1));
	SHOW(CONTROL(clock, SET_OUTPUT, sampler));
	SHOW((long)mmap(NULL, 4 * PAGE, PROT_READ, MAP_SHARED, clock, 0));
	SHOW(munmap(own, 2 * PAGE));
	int limited = open_event(EVENT(TRACEPOINT, getppid_calls, .sample_period = 2, .disabled = 1), -1);
	SHOW(CONTROL(limited, REFRESH, 100));
	call_getppid(3);
	TRY(prctl(PR_TASK_PERF_EVENTS_DISABLE));
	call_getppid(3);
	SHOW(count_of(limited));

	struct perf_event_attr *of_cpu = EVENT(SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, .pinned = 1);
	int whole = TRY(syscall(SYS_perf_event_open, of_cpu, -1, 0, -1, 0));
	SHOW(count_of(whole) > 0);
	printf("for a cgroup: %s\n", outcome(syscall(SYS_perf_event_open, of_cpu,
		open("/sys/fs/cgroup", O_RDONLY), 1, -1, PERF_FLAG_PID_CGROUP)));
	open_event(EVENT(SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES, .remove_on_exec = 1), -1);
	open_event(EVENT(SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS, .disabled = 1, .enable_on_exec = 1), -1);
	execl("/bin/true", "true", NULL);
}

void use(void)
{
	counting_and_sampling();
	in_child(short_lived_events);
}

void destroy(void)
{
	SHOW(close(leader));
	SHOW(count_of(member) >= 0);
	SHOW(munmap(ring, PAGE + RING));
	SHOW(close(member) | close(sampler) | close(sideband) | close(inherited));
}
