// BPF iterators, and programs on tracepoints, function entry, security hooks and perf events.
// options: BPF_EVENTS DEBUG_INFO_BTF
#include "ebpf.h"
#include "endpoints.h"

#include <linux/perf_event.h>
#include <sys/un.h>

static struct iterator {
	const char *name;
	int field, counted, link;
} iterators[] = {
	{"task", 8, 1}, {"task_file", 8, 1}, {"task_vma", 8}, {"bpf_map", 8}, {"bpf_prog", 8},
	{"bpf_link", 8}, {"tcp", 8, 1}, {"udp", 8, 1}, {"unix", 8, 1}, {"netlink", 8},
	{"ipv6_route", 8, 1}, {"bpf_map_elem", 16, 1}, {"bpf_sk_storage_map", 16, 1},
	{"sockmap", 16, 1}, {"cgroup", 8},
};
static int links[16], link_count, stacks, of_tasks, of_sockets, table, sockets, events, servers[3];
static int runnable, sampler;
static pid_t sleeper;

static void begin_for_us(void)
{
	begin();
	call(get_current_pid_tgid);
	alu(RSH, R0, 32);
	jump_if(R0, NE, getpid(), OUT);
	clear_stack(64);
}

static void attach_by_type(int type, int hook, int id, int flags)
{
	int loaded = LOAD(UNSPEC + type, a.expected_attach_type = hook, a.attach_btf_id = id,
			  a.prog_flags = flags);

	links[link_count++] = TRY(link_to(0, loaded, hook));
	close(loaded);
}

static void make_iterator(struct iterator *iterator)
{
	union bpf_iter_link_info scope = {0};
	const char *name = iterator->name;
	int scoped = 1;

	begin();
	fetch(8, R7, CONTEXT, iterator->field);
	jump_if(R7, EQ, 0, OUT);
	fetch(8, R8, CONTEXT, 0);
	fetch(8, R8, R8, 0);
	on_stack(-8, "%c\0", 4);
	store(8, FRAME, -16, '.');
	call(seq_printf, R8, STACK(-8), 3, STACK(-16), 8);
	call(seq_write, R8, STACK(-16), 1);
	if (!strcmp(name, "task"))
		call(get_task_stack, R7, STACK(-128), 64, 0);
	finish(0);
	int loaded = LOAD(TRACING, FOR(TRACE_ITER),
			  a.attach_btf_id = kernel_type(BTF_KIND_FUNC, text("bpf_iter_%s", name)));
	if (!strncmp(name, "task", 4))
		scope.task.pid = sleeper;
	else if (iterator->field == 16)
		scope.map.map_fd = *name == 's' ? sockets : strstr(name, "sk_") ? of_sockets : table;
	else if (!strcmp(name, "cgroup"))
		scope.cgroup.order = BPF_CGROUP_ITER_DESCENDANTS_PRE;
	else
		scoped = 0;
	iterator->link = TRY(BPF(LINK_CREATE, a.link_create.prog_fd = loaded,
				 a.link_create.attach_type = BPF_TRACE_ITER,
				 a.link_create.iter_info = scoped ? ADDRESS(&scope) : 0,
				 a.link_create.iter_info_len = scoped * sizeof scope));
	close(loaded);
}

static void make_tracers(void)
{
	static const char greeting[] = "hello";
	int entered = kernel_type(BTF_KIND_FUNC, "__x64_sys_getpriority");

	begin_for_us();
	call(get_current_uid_gid);
	call(get_current_cgroup_id);
	call(get_current_comm, STACK(-16), 16);
	emit_wide(R7, 0, ADDRESS(greeting));
	call(probe_read_user_str, STACK(-32), 16, R7);
	note(0, R0);
	call(probe_read_kernel_str, STACK(-16), 4, STACK(-32));
	note(1, R0);
	call(probe_read_user, STACK(-16), 8, 0);
	note(2, R0);
	call(get_current_task);
	move(R7, R0);
	call(probe_read_kernel, STACK(-16), 8, R7);
	call(get_stackid, CONTEXT, MAP(stacks), BPF_F_REUSE_STACKID);
	note(3, R0);
	call(get_stack, CONTEXT, STACK(-64), 32, BPF_F_USER_STACK | BPF_F_USER_BUILD_ID);
	call(get_stack, CONTEXT, STACK(-64), 16, 1);
	note(4, R0);
	call(perf_event_output, CONTEXT, MAP(events), 0, STACK(-32), 8);
	note(5, R0);
	call(send_signal_thread, SIGURG);
	finish(0);
	int loaded = LOAD(RAW_TRACEPOINT);
	links[link_count++] = TRY(BPF(RAW_TRACEPOINT_OPEN, a.raw_tracepoint.prog_fd = loaded,
				      a.raw_tracepoint.name = ADDRESS("task_rename")));
	close(loaded);

	begin_for_us();
	fetch(8, R7, CONTEXT, 0);
	call(task_storage_get, MAP(of_tasks), R7, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	jump_if(R0, EQ, 0, OUT);
	store(4, R0, 0, 71);
	emit_wide(R8, 0, ADDRESS(greeting));
	call(find_vma, R7, R8, FUNCTION(1), 0, 0);
	note(6, R0);
	finish(0);
	function(1, T_STATIC);
	note(7, 1);
	leave(0);
	attach_by_type(BPF_PROG_TYPE_TRACING, BPF_TRACE_RAW_TP,
		       kernel_type(BTF_KIND_TYPEDEF, "btf_trace_task_rename"), 0);

	for (int after = 0; after < 2; after++) {
		begin_for_us();
		call(get_func_arg_cnt, CONTEXT);
		note(8, R0);
		call(get_func_ip, CONTEXT);
		call(get_func_ret, CONTEXT, STACK(-8));
		fetch(8, R1, FRAME, -8);
		note(9 + after, R1);
		finish(0);
		attach_by_type(BPF_PROG_TYPE_TRACING, BPF_TRACE_FENTRY + after, entered, 0);
	}
	begin_for_us();
	leave(-EXDEV);
	finish(0);
	attach_by_type(BPF_PROG_TYPE_LSM, BPF_LSM_MAC,
		       kernel_type(BTF_KIND_FUNC, "bpf_lsm_task_getsid"), 0);

	begin();
	fetch(8, R1, CONTEXT, 0);
	note(11, R1);
	leave(3);
	runnable = LOAD(RAW_TRACEPOINT);
	begin();
	call(perf_prog_read_value, CONTEXT, STACK(-24), 24);
	call(get_stack, CONTEXT, STACK(-64), 32, BPF_F_USER_STACK);
	call(get_attach_cookie, CONTEXT);
	note(12, R0);
	leave(0);
	sampler = LOAD(PERF_EVENT);
}

static void sleep_with_three_files(void)
{
	syscall(SYS_close_range, 0, ~0u, 0);
	for (int i = 0; i < 3; i++)
		open("/dev/null", O_RDONLY);
	raise(SIGSTOP);
	idle();
}

void make(void)
{
	sleeper = start_child(sleep_with_three_files);
	waitpid(sleeper, NULL, WUNTRACED);
	make_notes();
	stacks = NEW_MAP(STACK_TRACE, 4, 8 * 16, 64);
	events = NEW_MAP(PERF_EVENT_ARRAY, 4, 4, 1);
	of_tasks = NEW_MAP(TASK_STORAGE, 4, 4, 0, TYPED(T_INT), a.map_flags = BPF_F_NO_PREALLOC);
	of_sockets = NEW_MAP(SK_STORAGE, 4, 4, 0, TYPED(T_INT), a.map_flags = BPF_F_NO_PREALLOC);
	table = NEW_MAP(HASH, 4, 4, 32);
	sockets = NEW_MAP(SOCKHASH, 4, 4, 4);
	for (int key = 0; key < 20; key++)
		TRY(map_set(table, &key, &key, BPF_ANY));
	for (int i = 0; i < 3; i++) {
		servers[i] = server_at(i ? SOCK_STREAM : SOCK_DGRAM, "::", 5001 + i);
		TRY(map_set(of_sockets, &servers[i], &i, BPF_ANY));
		TRY(map_set(sockets, &i, &servers[i], BPF_ANY));
	}
	EACH(iterator, iterators)
		make_iterator(iterator);
	make_tracers();
}

static int open_event(int config)
{
	struct perf_event_attr event = {PERF_TYPE_SOFTWARE, sizeof event, config, {1}, PERF_SAMPLE_RAW};

	return TRY(syscall(SYS_perf_event_open, &event, 0, -1, -1, 0));
}

void use(void)
{
	char buffer[4096];
	int pair[2], value, self = TRY(syscall(SYS_pidfd_open, getpid(), 0));

	TRY(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	EACH(iterator, iterators) {
		struct bpf_link_info info = {.iter = {ADDRESS(buffer), 64}};
		int file = TRY(BPF(ITER_CREATE, a.iter_create.link_fd = iterator->link));
		long length = 0, got;
		while ((got = read(file, buffer, 6)) > 0)
			length += got;
		close(file);
		TRY(object_info(iterator->link, &info, sizeof info));
		printf("%s: %s\n", buffer, iterator->counted ? text("%ld", length / 2) : length ? "some" : "none");
	}

	TRY(prctl(PR_SET_NAME, "renamed"));
	int stack = noted(3);
	SHOW(map_get(stacks, &stack, buffer));
	SHOW(map_delete(stacks, &stack));
	long values[NOTE_COUNT];
	TRY(map_get(notes, INT(0), values));
	values[3] = 0;
	TRY(map_set(notes, INT(0), values, BPF_ANY));
	SHOW(map_get(of_tasks, &self, &value) ?: value);
	SHOW(map_delete(of_tasks, &self));
	SHOW(getpriority(PRIO_PROCESS, 0));
	SHOW(getsid(1));
	SHOW(BPF(PROG_TEST_RUN, a.test.prog_fd = runnable, a.test.ctx_in = ADDRESS(&(long){8}),
		 a.test.ctx_size_in = 8));
	int faults = open_event(PERF_COUNT_SW_PAGE_FAULTS), output = open_event(PERF_COUNT_SW_BPF_OUTPUT);
	int link = TRY(BPF(LINK_CREATE, a.link_create.prog_fd = sampler, a.link_create.target_fd = faults,
			   a.link_create.attach_type = BPF_PERF_EVENT,
			   a.link_create.perf_event.bpf_cookie = 123));
	char *page = anonymous(PAGE);
	*page = 1;
	munmap(page, PAGE);
	SHOW(map_set(events, INT(0), &output, BPF_ANY));
	SHOW(map_delete(events, INT(0)));
	int opened[] = {link, faults, output, self, pair[0], pair[1]};
	EACH(descriptor, opened)
		close(*descriptor);
	show_notes("tracers");
}

void destroy(void)
{
	int others[] = {stacks, of_tasks, of_sockets, table, sockets, events, runnable, sampler};

	EACH(iterator, iterators)
		TRY(close(iterator->link));
	while (link_count)
		TRY(close(links[--link_count]));
	SHOW(getsid(1) >= 0);
	EACH(server, servers)
		close(*server);
	EACH(object, others)
		TRY(close(*object));
	end_child(sleeper);
}
