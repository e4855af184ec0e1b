// The BPF verifier and JIT on arithmetic, branches, memory, calls, contexts and type information.
// options: BPF_SYSCALL
#include "ebpf.h"

static int array;

static void run_and_close(const char *title, int loaded)
{
	printf("%s: %#lx\n", title, run_once(loaded));
	close(loaded);
}

// Loads a number from memory, so that the verifier knows only the range that it is given.
static void unknown(long to, int index, int mask, int base)
{
	move(to, VALUE_OF(array));
	fetch(8, to, to, index * 8);
	if (mask)
		alu(AND, to, mask);
	if (base)
		alu(ADD, to, base);
}

static void mix(long operand)
{
	alu(MUL, R9, 31);
	alu(ADD, R9, operand);
}

static const int ranges[][2] = {{0, 0}, {0x1f, 1}, {0xff, -100}, {0x7fffffff, 0}, {-16, 3}};

static void arithmetic(int class)
{
	int operations[] = {BPF_ADD, BPF_SUB, BPF_MUL, BPF_DIV, BPF_OR, BPF_AND,
			    BPF_LSH, BPF_RSH, BPF_MOD, BPF_XOR, BPF_MOV, BPF_ARSH};

	EACH(operation, operations) {
		begin();
		move(R9, 1);
		EACH(range, ranges) {
			for (int form = 0; form < 4; form++) {
				unknown(R7, form, (*range)[0], (*range)[1]);
				if (form == 1)
					move(R8, 9);
				else
					unknown(R8, 5, form == 2 ? 15 : 0, 0);
				emit_with(class | *operation, R7, form ? R8 : 5);
				mix(R7);
			}
		}
		emit(class | BPF_NEG, R9, 0, 0, 0);
		emit(BPF_ALU | BPF_END | BPF_TO_BE, R9, 0, 0, 64);
		move(R7, R9);
		alu(RSH, R7, 32);
		alu(XOR, R9, R7);
		leave(R9);
		run_and_close(text("operation %#x", class | *operation), LOAD(SOCKET_FILTER));
	}
}

static void branches(int class)
{
	int tests[] = {BPF_JEQ, BPF_JNE, BPF_JGT, BPF_JGE, BPF_JLT, BPF_JLE,
		       BPF_JSGT, BPF_JSGE, BPF_JSLT, BPF_JSLE, BPF_JSET};

	EACH(test, tests) {
		int next = 1;
		begin();
		unknown(R9, 0, 0, 0);
		EACH(range, ranges) {
			for (int form = 0; form < 4; form++, next++) {
				unknown(R7, form, (*range)[0], (*range)[1]);
				move(R8, 20);
				if (form == 3)
					unknown(R8, 5, 63, 0);
				if (form == 2)
					branch(class | *test, R8, R7, next);
				else
					branch(class | *test, R7, form ? R8 : 1000, next);
				mix(next);
				label(next);
			}
		}
		leave(R9);
		run_and_close(text("test %#x", class | *test),
			      LOAD(SOCKET_FILTER, a.prog_flags = BPF_F_TEST_STATE_FREQ));
	}
}

static void memory(void)
{
	int atomics[] = {BPF_ADD, BPF_OR, BPF_XOR | BPF_FETCH, BPF_AND | BPF_FETCH,
			 BPF_ADD | BPF_FETCH, BPF_XCHG, BPF_CMPXCHG};

	// Spills of every width, and offsets into the stack and a map that are not constant.
	begin();
	clear_stack(64);
	move(R9, 1);
	for (int bytes = 1; bytes <= 8; bytes *= 2) {
		unknown(R7, 1, 0xff, 0);
		store(bytes, FRAME, -16, R7);
		fetch(bytes, R8, FRAME, -16);
		mix(R8);
		unknown(R8, bytes / 2, 24, 0);
		move(R1, STACK(-64));
		alu(ADD, R1, R8);
		store(bytes, R1, 0, R7);
		fetch(bytes, R2, R1, 0);
		mix(R2);
		move(R1, VALUE_OF(array));
		store(8, FRAME, -8, R1);
		fetch(8, R2, FRAME, -8);
		alu(ADD, R2, R8);
		fetch(bytes, R2, R2, 0);
		mix(R2);
	}
	EACH(atomic, atomics) {
		for (int bytes = 4; bytes <= 8; bytes += 4) {
			move(R0, 0);
			move(R7, 0x35);
			emit(BPF_STX | BPF_ATOMIC | width(bytes), FRAME, R7, -24, *atomic);
			mix(R7);
			mix(R0);
		}
	}
	leave(R9);
	run_and_close("stack", LOAD(SOCKET_FILTER, a.log_level = 2));

	// Each way of showing that a packet is long enough.
	int tests[] = {BPF_JGT, BPF_JGE, BPF_JLT, BPF_JLE};
	EACH(test, tests) {
		begin();
		get_field(R7, xdp_md, data);
		get_field(R8, xdp_md, data_end);
		unknown(R1, 2, 15, 0);
		alu(ADD, R7, R1);
		move(R2, R7);
		alu(ADD, R2, 16);
		if (*test == BPF_JGT || *test == BPF_JGE)
			branch(BPF_JMP | *test, R2, R8, OUT);
		else
			branch(BPF_JMP | *test, R8, R2, OUT);
		store(4, R7, 4, 2);
		fetch(4, R0, R7, 4);
		leave(R0);
		finish(0);
		run_and_close("packet", LOAD(XDP));
	}
	begin();
	move(R7, 2);
	emit(BPF_LD | BPF_ABS | BPF_H, 0, 0, 0, 12);
	emit(BPF_LD | BPF_IND | BPF_W, 0, R7, 0, 4);
	alu(ADD, R0, 3);
	leave(R0);
	run_and_close("classic loads", LOAD(SOCKET_FILTER));
}

static void calls(void)
{
	struct bpf_prog_info info = {0};
	struct bpf_func_info functions[8];
	static char translated[8192], compiled[8192];

	begin();
	clear_stack(64);
	move(R7, 0);
	label(1);
	move(R1, R7);
	move(R2, STACK(-8));
	call_function(2);
	alu(ADD, R7, 1);
	jump_if(R7, LT, 10, 1);
	call(loop, 5, FUNCTION(4), STACK(-8), 0);
	unknown(R8, 3, 7, 0);
	call(loop, R8, FUNCTION(4), STACK(-8), 0);
	fetch(8, R1, FRAME, -8);
	call_function(3);
	jump_if(R7, EQ, 10, 5);
	move(R0, 0);
	label(5);
	leave(R0);
	function(2, T_STATIC);
	fetch(8, R3, R2, 0);
	alu(ADD, R3, R1);
	store(8, R2, 0, R3);
	leave(0);
	function(3, T_GLOBAL);
	alu(MUL, R1, 3);
	leave(R1);
	function(4, T_STATIC);
	fetch(8, R3, R2, 0);
	alu(ADD, R3, 100);
	store(8, R2, 0, R3);
	leave(0);
	struct bpf_line_info lines[4];
	for (int i = 0; i < 4; i++)
		lines[i] = (struct bpf_line_info){program.functions[i].insn_off, 1, 1, (i + 1) << 10};
	int loaded = LOAD(SCHED_CLS, a.line_info = ADDRESS(lines), a.line_info_cnt = 4,
			  a.line_info_rec_size = sizeof *lines, a.log_level = 1 | 4);
	info.xlated_prog_insns = ADDRESS(translated), info.xlated_prog_len = sizeof translated;
	info.jited_prog_insns = ADDRESS(compiled), info.jited_prog_len = sizeof compiled;
	info.func_info = ADDRESS(functions), info.nr_func_info = 8, info.func_info_rec_size = 8;
	info.line_info = ADDRESS(lines), info.nr_line_info = 4, info.line_info_rec_size = 16;
	TRY(object_info(loaded, &info, sizeof info));
	printf("%u functions, %u lines, %u maps\n", info.nr_func_info, info.nr_line_info,
	       info.nr_map_ids);
	SHOW(BPF(PROG_BIND_MAP, a.prog_bind_map.prog_fd = loaded, a.prog_bind_map.map_fd = notes));
	run_and_close("calls", BPF(PROG_GET_FD_BY_ID, a.prog_id = info.id));
}

static void strings(void)
{
	char formats[64] = "%d %5u %llx %s %pI4 %c%%", printed[64];
	int constants = NEW_MAP(ARRAY, 4, 64, 1, a.map_flags = BPF_F_RDONLY_PROG);
	int output = NEW_MAP(ARRAY, 4, 64, 1);

	TRY(map_set(constants, INT(0), formats, BPF_ANY));
	TRY(BPF(MAP_FREEZE, a.map_fd = constants));
	begin();
	on_stack(-8, "-0x1f z", 8);
	store(8, FRAME, -16, 0);
	call(strtol, STACK(-8), 8, 0, STACK(-16));
	fetch(8, R7, FRAME, -16);
	note(0, R7);
	call(strtoul, STACK(-7), 7, 16, STACK(-16));
	note(1, R0);
	call(strncmp, STACK(-8), 4, VALUE_OF(constants));
	note(2, R0);
	long arguments[] = {-4, 17, 0xbeef, STACK(-8), STACK(-8), 'k'};
	for (int i = 0; i < 6; i++) {
		move(R1, arguments[i]);
		store(8, FRAME, -64 + 8 * i, R1);
	}
	call(snprintf, VALUE_OF(output), 48, VALUE_OF(constants), STACK(-64), 48);
	note(3, R0);
	call(dynptr_from_mem, VALUE_OF(output), 64, 0, STACK(-80));
	call(dynptr_write, STACK(-80), 60, STACK(-8), 8, 0);
	note(4, R0);
	call(dynptr_data, STACK(-80), 0, 8);
	jump_if(R0, EQ, 0, OUT);
	store(1, R0, 0, '+');
	finish(0);
	run_and_close("strings", LOAD(SCHED_CLS));
	show_notes("strings");
	TRY(map_get(output, INT(0), printed));
	printf("%.64s\n", printed);
}

// Which words of its context each type of program may read, read in part, and write.
static void contexts(void)
{
	static const struct {
		int type, hook, size;
	} kinds[] = {
#define KIND(type, hook, context) {BPF_PROG_TYPE_##type, hook, sizeof(struct context)}
		KIND(SOCKET_FILTER, 0, __sk_buff), KIND(SCHED_CLS, 0, __sk_buff),
		KIND(CGROUP_SKB, 0, __sk_buff), KIND(SK_SKB, 0, __sk_buff),
		KIND(LWT_XMIT, 0, __sk_buff), KIND(XDP, 0, xdp_md), KIND(SK_MSG, 0, sk_msg_md),
		KIND(CGROUP_SOCK, BPF_CGROUP_INET6_POST_BIND, bpf_sock),
		KIND(CGROUP_SOCK_ADDR, BPF_CGROUP_UDP6_SENDMSG, bpf_sock_addr),
		KIND(SOCK_OPS, 0, bpf_sock_ops), KIND(SK_REUSEPORT, 0, sk_reuseport_md),
		KIND(CGROUP_SOCKOPT, BPF_CGROUP_GETSOCKOPT, bpf_sockopt),
		KIND(SK_LOOKUP, BPF_SK_LOOKUP, bpf_sk_lookup), KIND(CGROUP_SYSCTL, 0, bpf_sysctl),
	};

	EACH(kind, kinds) {
		char rights[128] = "";
		for (int offset = 0; offset < kind->size; offset += 4) {
			rights[offset / 4] = '-';
			for (const char *way = "rbwq"; *way; way++) {
				if ((*way == 'q') != (rights[offset / 4] == '-') && *way != 'r')
					continue;
				begin();
				if (*way == 'w')
					move(R2, 0), store(4, CONTEXT, offset, R2);
				else
					fetch(*way == 'r' ? 4 : *way == 'b' ? 1 : 8, R2, CONTEXT, offset);
				leave(1);
				ATTRIBUTES(a);
				a.prog_type = kind->type, a.expected_attach_type = kind->hook;
				int loaded = load_with(&a);
				if (loaded >= 0)
					rights[offset / 4] = *way, close(loaded);
			}
		}
		printf("context of type %d: %s\n", kind->type, rights);
	}
}

// Mistakes that anyone makes, each of which must be refused.
static void mistakes(void)
{
	for (int mistake = 0; mistake < 9; mistake++) {
		begin();
		clear_stack(8);
		switch (mistake) {
		case 0: move(R0, R7); break;
		case 1: store(8, FRAME, -520, 0); break;
		case 2: call(map_lookup_elem, MAP(array), STACK(-4)); fetch(4, R0, R0, 0); break;
		case 3: move(R1, VALUE_OF(array)); fetch(8, R0, R1, 64); break;
		case 4: label(1); jump_if(CONTEXT, NE, 0, 1); break;
		case 5: get_field(R1, __sk_buff, data); fetch(1, R0, R1, 0); break;
		case 6: call(map_lookup_elem, 1, STACK(-4)); break;
		case 7: alu(MUL, CONTEXT, 2); break;
		case 8: clear_stack(16); call(sk_lookup_udp, CONTEXT, STACK(-16), 12, -1, 0); break;
		}
		leave(0);
		ATTRIBUTES(a);
		a.prog_type = BPF_PROG_TYPE_SCHED_CLS, a.log_level = 1;
		printf("mistake %d: %s\n", mistake, outcome(load_with(&a)));
	}
}

static void type_information(void)
{
	enum { ARRAY = T_LONG + 1, ENUM, UNION, CONSTANT, ALIAS, BITS, WIDE, REAL, POINTER, ALL, VARIABLE };
	struct bpf_btf_info info = {.btf = ADDRESS(verifier_log), .btf_size = 4096};
	int value[16] = {1, 2, 3, 1, 5, 0x75, 7, 0, 0, 0, 9};

	begin_types();
	TYPE("", ARRAY, 0, 0, T_INT, T_INT, 3);
	TYPE("colour", ENUM, 2, 4, type_name("RED"), 0, type_name("BLUE"), 1);
	TYPE("either", UNION, 2, 4, type_name("a"), T_INT, 0, type_name("b"), ENUM, 0);
	TYPE("", CONST, 0, UNION);
	TYPE("alias", TYPEDEF, 0, CONSTANT);
	TYPE("bits", STRUCT, 1u << 31 | 2, 4, type_name("low"), T_INT, 3 << 24, type_name("high"),
	     T_INT, 5 << 24 | 3);
	TYPE("wide", ENUM64, 1, 8, type_name("SEVEN"), 7, 0);
	TYPE("double", FLOAT, 0, 8);
	TYPE("", PTR, 0, ALL);
	TYPE("all", STRUCT, 6, 40, type_name("array"), ARRAY, 0, type_name("colour"), ENUM, 96,
	     type_name("alias"), ALIAS, 128, type_name("bits"), BITS, 160, type_name("wide"), WIDE,
	     192, type_name("next"), POINTER, 256);
	TYPE("variable", VAR, 0, ALL, BTF_VAR_GLOBAL_ALLOCATED);
	TYPE(".data", DATASEC, 1, 40, VARIABLE, 0, 40);
	TYPE("later", FWD, 0, 0);
	TYPE("marked", DECL_TAG, 0, ALL, 1);
	TYPE("user", TYPE_TAG, 0, T_INT);
	TYPE("reals", STRUCT, 1, 8, type_name("real"), REAL, 0);
	int btf = TRY(load_types());
	SHOW(strlen(verifier_log));
	TRY(object_info(btf, &info, sizeof info));
	SHOW(info.btf_size);
	TRY(BPF(BTF_GET_FD_BY_ID, a.btf_id = info.id));
	int map = NEW_MAP(ARRAY, 4, 40, 1, a.btf_fd = btf, a.btf_value_type_id = VARIABLE + 1);
	TRY(map_set(map, INT(0), value, BPF_ANY));
	TRY(mkdir("pins", 0700));
	TRY(mount("bpf", "pins", "bpf", 0, NULL));
	TRY(pin(map, "pins/data"));
	printf("%s", contents("pins/data"));
	TRY(umount("pins"));
	TYPE("short", STRUCT, 1, 2, type_name("too_long"), T_INT, 0);
	SHOW(load_types());
}

// Without CAP_PERFMON the verifier also guards against speculation and leaks of pointers.
static void with_fewer_capabilities(void)
{
	uint32_t header[2] = {0x20080522}, sets[6] = {[3] = 1 << (39 - 32), [4] = 1 << (39 - 32)};

	TRY(syscall(SYS_capset, header, sets));
	begin();
	clear_stack(16);
	call(map_lookup_elem, MAP(array), STACK(-4));
	jump_if(R0, EQ, 0, OUT);
	unknown(R7, 1, 24, 0);
	alu(ADD, R0, R7);
	alu(ADD, R0, 16);
	alu(SUB, R0, 8);
	store(8, FRAME, -16, R0);
	fetch(8, R1, FRAME, -16);
	fetch(4, R0, R1, 0);
	move(R2, 1);
	jump_if(R2, EQ, 0, OUT);
	leave(R0);
	finish(0);
	run_and_close("guarded", LOAD(SOCKET_FILTER));
	begin();
	leave(FRAME);
	LOAD(SOCKET_FILTER);
}

void use(void)
{
	char numbers[64];

	make_notes();
	common_types();
	array = NEW_MAP(ARRAY, 4, sizeof numbers, 1);
	fill(numbers, sizeof numbers, 1);
	TRY(map_set(array, INT(0), numbers, BPF_ANY));
	arithmetic(BPF_ALU64);
	arithmetic(BPF_ALU);
	branches(BPF_JMP);
	branches(BPF_JMP32);
	memory();
	calls();
	strings();
	contexts();
	mistakes();
	type_information();
	in_child(with_fewer_capabilities);
}
