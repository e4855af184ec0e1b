// Builds arrays of BPF instructions, and wraps the bpf() system call.
//
// An operand is a 32-bit number, a register, MAP(fd), VALUE_OF(fd), STACK(offset) or
// FUNCTION(label). Labels are small numbers. begin() keeps the context in CONTEXT, which is R6.
#pragma once
#include "steps.h"

#include <arpa/inet.h>
#include <linux/bpf.h>
#include <linux/btf.h>

// An initialiser leaves the rest of a union undefined, and the kernel wants zeros there.
#define ATTRIBUTES(name) \
	union bpf_attr name; \
	memset(&name, 0, sizeof name)
// The arguments are assignments to the attributes, which are called `a`.
#define BPF(command, ...) \
	({ \
		ATTRIBUTES(a); \
		__VA_ARGS__; \
		bpf(BPF_##command, &a); \
	})

static inline int bpf(int command, union bpf_attr *attributes)
{
	return syscall(SYS_bpf, command, attributes, sizeof *attributes);
}

// Maps

#define NEW_MAP(type, key, value, entries, ...) \
	TRY(BPF(MAP_CREATE, a.map_type = BPF_MAP_TYPE_##type, a.key_size = key, \
		a.value_size = value, a.max_entries = entries, ##__VA_ARGS__))

static inline int element(int command, int map, const void *key, const void *value, int flags)
{
	ATTRIBUTES(a);
	a.map_fd = map, a.key = ADDRESS(key), a.value = ADDRESS(value), a.flags = flags;
	return bpf(command, &a);
}

#define map_set(map, key, value, flags) element(BPF_MAP_UPDATE_ELEM, map, key, value, flags)
#define map_get(map, key, value) element(BPF_MAP_LOOKUP_ELEM, map, key, value, 0)
#define map_take(map, key, value) element(BPF_MAP_LOOKUP_AND_DELETE_ELEM, map, key, value, 0)
#define map_delete(map, key) element(BPF_MAP_DELETE_ELEM, map, key, NULL, 0)
#define map_next(map, key, next) element(BPF_MAP_GET_NEXT_KEY, map, key, next, 0)
#define INT(value) (&(int){value})

static inline int object_info(int object, void *info, int length)
{
	return BPF(OBJ_GET_INFO_BY_FD, a.info.bpf_fd = object, a.info.info = ADDRESS(info),
		   a.info.info_len = length);
}

// Types

enum { T_INT = 1, T_LOCK, T_LOCKED, T_TIMER, T_TIMED, T_PROTOTYPE, T_STATIC, T_GLOBAL, T_LONG };

static struct {
	uint32_t words[512];
	char names[1024];
	int word_count, names_length;
} types;

static inline uint32_t type_name(const char *name)
{
	int start = types.names_length;

	if (!*name)
		return 0;
	types.names_length += sprintf(types.names + start, "%s", name) + 1;
	return start;
}

static inline void add_words(const uint32_t *words, int size)
{
	memcpy(types.words + types.word_count, words, size);
	types.word_count += size / 4;
}

// After the count of members come the size or the type, and then the members' words.
#define TYPE(name, kind, count, ...) \
	do { \
		uint32_t words_[] = {type_name(name), BTF_KIND_##kind << 24 | (count), __VA_ARGS__}; \
		add_words(words_, sizeof words_); \
	} while (0)

static inline void begin_types(void)
{
	types.word_count = 0, types.names_length = 1;
	TYPE("int", INT, 0, 4, BTF_INT_SIGNED << 24 | 32);
	TYPE("bpf_spin_lock", STRUCT, 1, 4, type_name("val"), T_INT, 0);
	TYPE("locked", STRUCT, 2, 8, type_name("lock"), T_LOCK, 0, type_name("count"), T_INT, 32);
	TYPE("bpf_timer", STRUCT, 2, 16, 0, T_LONG, 0, 0, T_LONG, 64);
	TYPE("timed", STRUCT, 2, 24, type_name("timer"), T_TIMER, 0, type_name("n"), T_LONG, 128);
	TYPE("", FUNC_PROTO, 1, T_INT, type_name("argument"), T_INT);
	TYPE("local", FUNC, BTF_FUNC_STATIC, T_PROTOTYPE);
	TYPE("global", FUNC, BTF_FUNC_GLOBAL, T_PROTOTYPE);
	TYPE("long", INT, 0, 8, 64);
}

static char verifier_log[1 << 18];

static inline int load_types(void)
{
	static char blob[sizeof(struct btf_header) + sizeof types];
	int size = types.word_count * 4;
	struct btf_header header = {BTF_MAGIC, BTF_VERSION, 0, sizeof header, 0, size, size,
				    types.names_length};

	memcpy(mempcpy(mempcpy(blob, &header, sizeof header), types.words, size), types.names,
	       types.names_length);
	return BPF(BTF_LOAD, a.btf = ADDRESS(blob), a.btf_size = sizeof header + size + header.str_len,
		   a.btf_log_buf = ADDRESS(verifier_log), a.btf_log_size = sizeof verifier_log,
		   a.btf_log_level = 1);
}

// The types from T_INT to T_LONG.
static inline int common_types(void)
{
	static int descriptor;

	if (!descriptor) {
		begin_types();
		descriptor = TRY(load_types());
	}
	return descriptor;
}

#define TYPED(value) \
	a.btf_fd = common_types(), a.btf_key_type_id = T_INT, a.btf_value_type_id = value

// The number of one of the kernel's own types, or 0.
static inline int kernel_type(int kind, const char *name)
{
	static const uint8_t fixed[32] = {[BTF_KIND_INT] = 4, [BTF_KIND_ARRAY] = 12,
					  [BTF_KIND_VAR] = 4, [BTF_KIND_DECL_TAG] = 4};
	static const uint8_t each[32] = {[BTF_KIND_STRUCT] = 12, [BTF_KIND_UNION] = 12,
					 [BTF_KIND_ENUM] = 8, [BTF_KIND_FUNC_PROTO] = 8,
					 [BTF_KIND_DATASEC] = 12, [BTF_KIND_ENUM64] = 12};
	static struct btf_header *header;

	if (!header) {
		int file = TRY(open("/sys/kernel/btf/vmlinux", O_RDONLY));
		header = (void *)anonymous(16 << 20);
		for (long done = 0, got; (got = read(file, (char *)header + done, 1 << 20)) > 0;)
			done += got;
		close(file);
	}
	char *data = (char *)header + header->hdr_len, *at = data + header->type_off;
	for (int id = 1; at < data + header->type_off + header->type_len; id++) {
		struct btf_type *type = (void *)at;
		int its = BTF_INFO_KIND(type->info);
		if (its == kind && !strcmp(data + header->str_off + type->name_off, name))
			return id;
		at += sizeof *type + fixed[its] + each[its] * BTF_INFO_VLEN(type->info);
	}
	return 0;
}

// Instructions

enum { IS_REGISTER = 1, IS_MAP, IS_VALUE, IS_STACK, IS_FUNCTION };
#define OPERAND(kind, number) ((long)(kind) << 40 | (uint32_t)(number))
#define R(number) OPERAND(IS_REGISTER, number)
#define R0 R(0)
#define R1 R(1)
#define R2 R(2)
#define R3 R(3)
#define R7 R(7)
#define R8 R(8)
#define R9 R(9)
#define CONTEXT R(6)
#define FRAME R(10)
#define MAP(map) OPERAND(IS_MAP, map)
#define VALUE_OF(array) OPERAND(IS_VALUE, array)
#define STACK(offset) OPERAND(IS_STACK, offset)
#define FUNCTION(label) OPERAND(IS_FUNCTION, label)
// The last label, which finish() places.
#define OUT 31

static struct {
	struct bpf_insn code[2048];
	uint8_t goes_to[2048];
	struct bpf_func_info functions[8];
	int length, labels[OUT + 1], function_count;
} program;

static inline void emit(int code, long to, long from, int offset, int number)
{
	program.goes_to[program.length] = 0;
	program.code[program.length++] = (struct bpf_insn){code, to & 15, from & 15, offset, number};
}

static inline void emit_wide(long to, int kind, uint64_t number)
{
	emit(BPF_LD | BPF_DW | BPF_IMM, to, kind, 0, number);
	emit(0, 0, 0, 0, number >> 32);
}

static inline void emit_with(int code, long to, long operand)
{
	if (operand >> 40 == IS_REGISTER)
		emit(code | BPF_X, to, operand, 0, 0);
	else
		emit(code | BPF_K, to, 0, 0, operand);
}

#define alu(operation, to, operand) emit_with(BPF_ALU64 | BPF_##operation, to, operand)

static inline void move(long to, long operand)
{
	switch (operand >> 40) {
	case IS_MAP:
		return emit_wide(to, BPF_PSEUDO_MAP_FD, (uint32_t)operand);
	case IS_VALUE:
		return emit_wide(to, BPF_PSEUDO_MAP_VALUE, (uint32_t)operand);
	case IS_STACK:
		alu(MOV, to, FRAME);
		return alu(ADD, to, (int)operand);
	case IS_FUNCTION:
		emit_wide(to, BPF_PSEUDO_FUNC, 0);
		program.goes_to[program.length - 2] = operand;
		return;
	}
	alu(MOV, to, operand);
}

static inline int width(int bytes)
{
	return bytes == 1 ? BPF_B : bytes == 2 ? BPF_H : bytes == 4 ? BPF_W : BPF_DW;
}

static inline void fetch(int bytes, long to, long base, int offset)
{
	emit(BPF_LDX | BPF_MEM | width(bytes), to, base, offset, 0);
}

static inline void store(int bytes, long base, int offset, long operand)
{
	if (operand >> 40 == IS_REGISTER)
		emit(BPF_STX | BPF_MEM | width(bytes), base, operand, offset, 0);
	else
		emit(BPF_ST | BPF_MEM | width(bytes), base, 0, offset, operand);
}

#define get_field(to, type, field) \
	fetch(sizeof((struct type *)0)->field, to, CONTEXT, offsetof(struct type, field))
#define set_field(type, field, operand) \
	(move(R1, operand), \
	 store(sizeof((struct type *)0)->field, CONTEXT, offsetof(struct type, field), R1))

// Copies an object to the program's stack. The offset is a multiple of four.
static inline void on_stack(int offset, const void *object, int size)
{
	for (int done = 0; done < size; done += 4) {
		int word = 0;
		memcpy(&word, (const char *)object + done, size - done < 4 ? size - done : 4);
		store(4, FRAME, offset + done, word);
	}
}

static inline void clear_stack(int bytes)
{
	for (int offset = -bytes; offset < 0; offset += 8)
		store(8, FRAME, offset, 0);
}

static inline void label(int name)
{
	program.labels[name] = program.length;
}

static inline void branch(int code, long left, long right, int target)
{
	emit_with(code, left, right);
	program.goes_to[program.length - 1] = target;
}

#define jump_if(left, test, right, target) branch(BPF_JMP | BPF_J##test, left, right, target)
#define jump(target) branch(BPF_JMP | BPF_JA, 0, 0, target)

static inline void call_with(int helper, const long *arguments, int count)
{
	for (int i = 0; i < count; i++)
		move(R(i + 1), arguments[i]);
	emit(BPF_JMP | BPF_CALL, 0, 0, 0, helper);
}

// Arguments go to R1 and up in turn, so none may be a register that an earlier one has replaced.
#define call(helper, ...) \
	do { \
		long arguments_[] = {0, ##__VA_ARGS__}; \
		call_with(BPF_FUNC_##helper, arguments_ + 1, LENGTH(arguments_) - 1); \
	} while (0)

static inline void call_function(int target)
{
	emit(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, 0);
	program.goes_to[program.length - 1] = target;
}

static inline void function(int name, int type)
{
	label(name);
	program.functions[program.function_count++] = (struct bpf_func_info){program.length, type};
}

static inline void leave(long result)
{
	move(R0, result);
	emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

static inline void finish(long result)
{
	label(OUT);
	leave(result);
}

static inline void begin(void)
{
	program.length = program.function_count = 0;
	function(0, T_STATIC);
	move(CONTEXT, R1);
}

static inline int load_with(union bpf_attr *a)
{
	for (int i = 0; i < program.length; i++) {
		struct bpf_insn *instruction = &program.code[i];
		int distance = program.labels[program.goes_to[i]] - i - 1;
		if (!program.goes_to[i])
			continue;
		if (instruction->code == (BPF_JMP | BPF_CALL) || BPF_CLASS(instruction->code) == BPF_LD)
			instruction->imm = distance;
		else
			instruction->off = distance;
	}
	a->insns = ADDRESS(program.code), a->insn_cnt = program.length, a->license = ADDRESS("GPL");
	if (program.function_count > 1) {
		a->prog_btf_fd = common_types(), a->func_info = ADDRESS(program.functions);
		a->func_info_cnt = program.function_count;
		a->func_info_rec_size = sizeof *program.functions;
	}
	if (a->log_level)
		a->log_buf = ADDRESS(verifier_log), a->log_size = sizeof verifier_log;
	int result;
	// The verifier gives up when a signal is pending, as one is during a livepatch transition.
	while ((result = bpf(BPF_PROG_LOAD, a)) < 0 && errno == EAGAIN)
		continue;
	return result;
}

// Prints the verifier's reason if it refuses.
static inline int load_or_explain(union bpf_attr *a, int line)
{
	int result = load_with(a);

	if (result >= 0)
		return result;
	printf("the program at line %d is refused: %s", line, outcome(result));
	a->log_level = 1;
	load_with(a);
	char *end = strstr(verifier_log, "\nprocessed ");
	if (end) {
		*end = 0;
		printf(": %s", (strrchr(verifier_log, '\n') ?: verifier_log - 1) + 1);
	}
	printf("\n");
	return -1;
}

#define LOAD(type, ...) \
	({ \
		ATTRIBUTES(a); \
		a.prog_type = BPF_PROG_TYPE_##type, ##__VA_ARGS__; \
		load_or_explain(&a, __LINE__); \
	})
#define FOR(hook) a.expected_attach_type = BPF_##hook

// Notes: an array of numbers in which programs leave what they saw, for the workload to print.

enum { NOTE_COUNT = 64 };
static int notes;

static inline void make_notes(void)
{
	notes = NEW_MAP(ARRAY, 4, NOTE_COUNT * 8, 1);
}

static inline void note(int index, long operand)
{
	move(R(5), VALUE_OF(notes));
	store(8, R(5), index * 8, operand);
}

static inline long noted(int index)
{
	long values[NOTE_COUNT] = {0};

	TRY(map_get(notes, INT(0), values));
	return values[index];
}

// Prints the notes that are not zero, and clears them.
static inline void show_notes(const char *title)
{
	long values[NOTE_COUNT] = {0};
	char line[2048], *end = line;

	TRY(map_get(notes, INT(0), values));
	*end = 0;
	for (int i = 0; i < NOTE_COUNT; i++)
		if (values[i])
			end += sprintf(end, " %d=%ld", i, values[i]);
	printf("%s:%s\n", title, line);
	memset(values, 0, sizeof values);
	TRY(map_set(notes, INT(0), values, BPF_ANY));
}

// Runs a program once on an empty frame, and gives what it returns.
static inline long run_once(int loaded)
{
	char frame[64] = {0};
	ATTRIBUTES(a);

	a.test.prog_fd = loaded, a.test.data_in = ADDRESS(frame), a.test.data_size_in = sizeof frame;
	return bpf(BPF_PROG_TEST_RUN, &a) < 0 ? -1 : (long)a.test.retval;
}

static inline int link_to(int target, int loaded, int hook)
{
	return BPF(LINK_CREATE, a.link_create.prog_fd = loaded, a.link_create.target_fd = target,
		   a.link_create.attach_type = hook);
}

static inline int attach_to(int target, int loaded, int hook, int flags)
{
	return BPF(PROG_ATTACH, a.target_fd = target, a.attach_bpf_fd = loaded, a.attach_type = hook,
		   a.attach_flags = flags);
}

static inline int detach_from(int target, int loaded, int hook)
{
	return BPF(PROG_DETACH, a.target_fd = target, a.attach_bpf_fd = loaded, a.attach_type = hook);
}

static inline int pin(int object, const char *path)
{
	return BPF(OBJ_PIN, a.bpf_fd = object, a.pathname = ADDRESS(path));
}
