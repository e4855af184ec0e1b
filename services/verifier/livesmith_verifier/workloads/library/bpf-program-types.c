// BPF programs that make system calls, call the kernel, replace functions, sleep, or send frames.
// options: BPF_EVENTS DEBUG_INFO_BTF BPF_LSM UPROBE_EVENTS TUN
#include "ebpf.h"
#include "endpoints.h"

#include <net/if.h>
#include <linux/if_tun.h>
#include <linux/perf_event.h>

static char frame[80] = "\2\0\0\0\0\1\2\0\0\0\0\2\x08\0\x45\0\0\x42";

static long run_with_context(int loaded, void *context, int size)
{
	ATTRIBUTES(a);

	a.test.prog_fd = loaded, a.test.ctx_in = ADDRESS(context), a.test.ctx_size_in = size;
	return bpf(BPF_PROG_TEST_RUN, &a) < 0 ? -1 : (long)a.test.retval;
}

static void describe(int link)
{
	struct bpf_link_info info = {0};

	TRY(object_info(link, &info, sizeof info));
	int again = TRY(BPF(LINK_GET_FD_BY_ID, a.link_id = info.id));
	printf("link of type %u, to its program: %d\n", info.type,
	       number_after("prog_id:", text("/proc/self/fdinfo/%d", again)) == info.prog_id);
	close(again);
}

static void begin_for_us(void)
{
	begin();
	call(get_current_pid_tgid);
	alu(RSH, R0, 32);
	jump_if(R0, NE, getpid(), OUT);
	clear_stack(64);
}

static void system_calls(void)
{
	uint32_t map[4] = {BPF_MAP_TYPE_ARRAY, 4, 8, 3};

	begin();
	on_stack(-16, map, sizeof map);
	call(sys_bpf, BPF_MAP_CREATE, STACK(-16), sizeof map);
	call(sys_close, R0);
	alu(ADD, R0, 1);
	note(0, R0);
	on_stack(-8, "sock\0\0\0", 8);
	call(btf_find_by_name_kind, STACK(-8), 5, BTF_KIND_STRUCT, 0);
	leave(R0);
	int loaded = LOAD(SYSCALL, a.prog_flags = BPF_F_SLEEPABLE);
	SHOW(run_with_context(loaded, NULL, 0) == kernel_type(BTF_KIND_STRUCT, "sock"));
	show_notes("system calls");
}

static void call_kernel(const char *name)
{
	emit(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_KFUNC_CALL, 0, kernel_type(BTF_KIND_FUNC, name));
}

// The kernel's functions for tests, one of whose objects is kept in a map between two runs.
static void kernel_functions(void)
{
	enum { OBJECT = T_LONG + 1, TAGGED, POINTER, HOLDER };

	begin_types();
	TYPE("prog_test_ref_kfunc", STRUCT, 1, 4, type_name("a"), T_INT, 0);
	TYPE("kptr_ref", TYPE_TAG, 0, OBJECT);
	TYPE("", PTR, 0, TAGGED);
	TYPE("holder", STRUCT, 1, 8, type_name("object"), POINTER, 0);
	int btf = TRY(load_types());
	int map = NEW_MAP(HASH, 4, 8, 1, a.btf_fd = btf, a.btf_key_type_id = T_INT,
			  a.btf_value_type_id = HOLDER);
	TRY(map_set(map, INT(0), &(long){0}, BPF_ANY));
	begin();
	clear_stack(16);
	call(map_lookup_elem, MAP(map), STACK(-4));
	jump_if(R0, EQ, 0, OUT);
	move(R8, R0);
	move(R1, STACK(-16));
	call_kernel("bpf_kfunc_call_test_acquire");
	jump_if(R0, EQ, 0, OUT);
	fetch(4, R9, R0, 0);
	call(kptr_xchg, R8, R0);
	jump_if(R0, EQ, 0, OUT);
	move(R1, R0);
	call_kernel("bpf_kfunc_call_test_release");
	leave(R9);
	finish(0);
	int keeper = LOAD(SCHED_CLS);
	SHOW(run_once(keeper));
	SHOW(run_once(keeper));
	SHOW(map_delete(map, INT(0)));
}

static void replacement(void)
{
	begin();
	move(R1, 5);
	call_function(1);
	leave(R0);
	function(1, T_GLOBAL);
	leave(R1);
	int target = LOAD(SCHED_CLS);
	begin();
	alu(MUL, R1, 3);
	leave(R1);
	struct bpf_func_info itself = {0, T_GLOBAL};
	int other = LOAD(EXT, a.attach_prog_fd = target, a.attach_btf_id = T_GLOBAL,
			 a.prog_btf_fd = common_types(), a.func_info = ADDRESS(&itself),
			 a.func_info_cnt = 1, a.func_info_rec_size = sizeof itself);
	int link = TRY(BPF(RAW_TRACEPOINT_OPEN, a.raw_tracepoint.prog_fd = other));
	SHOW(run_once(target));
	describe(link);
	close(link);
	SHOW(run_once(target));

	begin();
	fetch(8, R7, CONTEXT, 8);
	note(0, R7);
	leave(0);
	int entry = LOAD(TRACING, FOR(TRACE_FENTRY),
			 a.attach_btf_id = kernel_type(BTF_KIND_FUNC, "bpf_fentry_test2"));
	TRY(link_to(0, entry, BPF_TRACE_FENTRY));
	SHOW(run_with_context(entry, NULL, 0));
	show_notes("entry");
}

// When this process asks a file its length, a hook that may sleep reads its memory.
static void sleeping_hook(void)
{
	static const long ours = 77;
	int marks = NEW_MAP(INODE_STORAGE, 4, 4, 0, TYPED(T_INT), a.map_flags = BPF_F_NO_PREALLOC);
	int value = 0, file = TRY(open("marked", O_RDWR | O_CREAT, 0600));

	begin_for_us();
	emit_wide(R7, 0, ADDRESS(&ours));
	call(copy_from_user, STACK(-8), 8, R7);
	fetch(8, R7, FRAME, -8);
	note(0, R7);
	finish(0);
	int loaded = LOAD(LSM, FOR(LSM_MAC), a.prog_flags = BPF_F_SLEEPABLE,
			  a.attach_btf_id = kernel_type(BTF_KIND_FUNC, "bpf_lsm_file_ioctl"));
	int link = TRY(link_to(0, loaded, BPF_LSM_MAC));
	TRY(ioctl(file, FIONREAD, &value));
	close(link);
	SHOW(map_set(marks, &file, INT(8), BPF_NOEXIST));
	SHOW(map_get(marks, &file, &value) ?: value);
	SHOW(map_delete(marks, &file));
	show_notes("sleeping hook");
}

static __attribute__((noipa)) long probed(long value)
{
	return value + 1;
}

static void trace_with(int loaded, struct perf_event_attr *which)
{
	uint32_t listed[4] = {2};
	char name[64] = "";
	int event = TRY(syscall(SYS_perf_event_open, which, 0, -1, -1, 0));

	TRY(ioctl(event, PERF_EVENT_IOC_SET_BPF, loaded));
	if (which->type == PERF_TYPE_TRACEPOINT)
		SHOW(ioctl(event, PERF_EVENT_IOC_QUERY_BPF, listed) ?: listed[1]);
	SHOW(BPF(TASK_FD_QUERY, a.task_fd_query.pid = getpid(), a.task_fd_query.fd = event,
		 a.task_fd_query.buf = ADDRESS(name), a.task_fd_query.buf_len = sizeof name));
	printf("%s\n", name);
}

static void on_perf_events(void)
{
	enum { FIRST_ARGUMENT = 14 * 8, AFTER_CALL_NUMBER = 16 };
	extern char __executable_start[];
	int stacks = NEW_MAP(STACK_TRACE, 4, 8 * 8, 8);
	struct perf_event_attr point = {PERF_TYPE_TRACEPOINT, sizeof point,
		number_after("", "/sys/kernel/tracing/events/syscalls/sys_enter_getpgid/id")};
	struct perf_event_attr probe = {
		number_after("", "/sys/bus/event_source/devices/uprobe/type"), sizeof probe,
		.config1 = ADDRESS("/proc/self/exe"), .config2 = (char *)probed - __executable_start};

	for (int probing = 0; probing < 2; probing++) {
		begin_for_us();
		fetch(8, R7, CONTEXT, probing ? FIRST_ARGUMENT : AFTER_CALL_NUMBER);
		note(probing, R7);
		call(get_stackid, CONTEXT, MAP(stacks), BPF_F_USER_STACK);
		call(get_stack, CONTEXT, STACK(-64), 8, BPF_F_USER_STACK);
		note(2 + probing, R0);
		finish(1);
		trace_with(probing ? LOAD(KPROBE) : LOAD(TRACEPOINT), probing ? &probe : &point);
	}
	getpgid(1);
	SHOW(probed(6));
	show_notes("perf events");
}

static void sockets_and_frames(void)
{
	struct ifreq request = {.ifr_name = "tun0", .ifr_flags = IFF_TUN | IFF_NO_PI};
	struct bpf_sk_lookup asked = {.family = AF_INET, .protocol = IPPROTO_UDP, .local_port = 7};
	struct xdp_md metadata = {.data = 4, .data_end = sizeof frame};
	int server = server_at(SOCK_DGRAM, "127.0.0.1", 5001), sockets = NEW_MAP(SOCKMAP, 4, 8, 2);
	int tun = TRY(open("/dev/net/tun", O_RDWR));
	char got[256];

	TRY(map_set(sockets, INT(0), &(long){server}, BPF_ANY));
	begin();
	store(4, FRAME, -4, 0);
	call(map_lookup_elem, MAP(sockets), STACK(-4));
	jump_if(R0, EQ, 0, OUT);
	move(R7, R0);
	call(sk_assign, CONTEXT, R7, BPF_SK_LOOKUP_F_NO_REUSEPORT);
	call(sk_release, R7);
	leave(SK_PASS);
	finish(SK_DROP);
	SHOW(run_with_context(LOAD(SK_LOOKUP, FOR(SK_LOOKUP)), &asked, sizeof asked));
	begin();
	store(4, FRAME, -4, 0);
	call(map_lookup_elem, MAP(sockets), STACK(-4));
	jump_if(R0, EQ, 0, OUT);
	move(R7, R0);
	store(4, FRAME, -4, 1);
	call(map_update_elem, MAP(sockets), STACK(-4), R7, BPF_ANY);
	move(R8, R0);
	call(sk_release, R7);
	leave(R8);
	finish(1);
	SHOW(run_once(LOAD(SCHED_CLS)));
	SHOW(map_delete(sockets, INT(1)));

	// A frame that goes to a device without link headers loses its own.
	TRY(ioctl(tun, TUNSETIFF, &request));
	put("/proc/sys/net/ipv6/conf/tun0/disable_ipv6", "1");
	request.ifr_flags = IFF_UP;
	TRY(ioctl(server, SIOCSIFFLAGS, &request));
	begin();
	call(clone_redirect, CONTEXT, if_nametoindex("tun0"), BPF_F_INGRESS);
	call(clone_redirect, CONTEXT, if_nametoindex("tun0"), 0);
	leave(R0);
	int loaded = LOAD(SCHED_CLS);
#define ON_FRAME \
	a.test.prog_fd = loaded, a.test.data_in = ADDRESS(frame), a.test.data_size_in = sizeof frame
	TRY(BPF(PROG_TEST_RUN, ON_FRAME));
	SHOW(readable(tun) ? read(tun, got, sizeof got) : 0);

	begin();
	move(R1, VALUE_OF(notes));
	move(R2, 1);
	emit(BPF_STX | BPF_ATOMIC | BPF_DW, R1, R2, 0, BPF_ADD);
	leave(XDP_PASS);
	loaded = LOAD(XDP);
	int statistics = TRY(BPF(ENABLE_STATS));
	SHOW(BPF(PROG_TEST_RUN, ON_FRAME, a.test.ctx_in = a.test.ctx_out = ADDRESS(&metadata),
		 a.test.ctx_size_in = a.test.ctx_size_out = sizeof metadata));
	close(statistics);
	SHOW(BPF(PROG_TEST_RUN, ON_FRAME, a.test.flags = BPF_F_TEST_XDP_LIVE_FRAMES, a.test.repeat = 20,
		 a.test.batch_size = 8));
	SHOW(number_after("run_cnt:", text("/proc/self/fdinfo/%d", loaded)));
	SHOW(BPF(PROG_GET_NEXT_ID) | BPF(MAP_GET_NEXT_ID));
	show_notes("frames");
}

void use(void)
{
	void (*steps[])(void) = {system_calls, kernel_functions, replacement, sleeping_hook,
				 on_perf_events, sockets_and_frames};

	make_notes();
	common_types();
	SHOW(kernel_type(BTF_KIND_INT, "int") > 0);
	EACH(step, steps)
		in_child(*step);
}
