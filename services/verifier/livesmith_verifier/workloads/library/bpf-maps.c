// BPF maps of every general type, used from system calls and from programs.
// options: BPF_SYSCALL
#include "ebpf.h"

enum { ENTRIES = 48, MOST_CPUS = 64 };

static struct table {
	const char *name;
	int type, flags, per_cpu, map, user;
} tables[] = {
	{"hash", BPF_MAP_TYPE_HASH},
	{"hash on demand", BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC},
	{"per-CPU hash", BPF_MAP_TYPE_PERCPU_HASH, 0, 1},
	{"per-CPU hash on demand", BPF_MAP_TYPE_PERCPU_HASH, BPF_F_NO_PREALLOC, 1},
	{"LRU hash", BPF_MAP_TYPE_LRU_HASH},
	{"per-CPU LRU hash", BPF_MAP_TYPE_LRU_PERCPU_HASH, 0, 1},
	{"array", BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE},
	{"per-CPU array", BPF_MAP_TYPE_PERCPU_ARRAY, 0, 1},
};
static int trie, queue, stack, bloom, ring, user_ring, outers[2], jumps, locked, timed;
static int lister, ringer, nester, jumper, target, locker, timer;

struct prefix {
	uint32_t length, address;
};

static int visit_all(int map)
{
	begin();
	clear_stack(16);
	store(4, FRAME, -4, 5);
	call(map_lookup_elem, MAP(map), STACK(-4));
	jump_if(R0, EQ, 0, OUT);
	fetch(8, R7, R0, 0);
	note(0, R7);
	store(4, FRAME, -4, 500);
	call(map_update_elem, MAP(map), STACK(-4), STACK(-16), BPF_NOEXIST);
	note(1, R0);
	call(map_update_elem, MAP(map), STACK(-4), STACK(-16), BPF_EXIST);
	note(2, R0);
	call(map_delete_elem, MAP(map), STACK(-4));
	note(3, R0);
	call(for_each_map_elem, MAP(map), FUNCTION(1), STACK(-16), 0);
	note(4, R0);
	fetch(8, R7, FRAME, -16);
	note(5, R7);
	finish(0);
	function(1, T_STATIC);
	fetch(8, R0, R3, 0);
	fetch(8, R1, R(4), 0);
	alu(ADD, R0, R1);
	store(8, R(4), 0, R0);
	leave(0);
	return LOAD(SCHED_CLS);
}

static void set_on_all_cpus(int map, int key, long value)
{
	long values[MOST_CPUS];

	EACH(each, values)
		*each = value;
	TRY(map_set(map, &key, values, BPF_ANY));
}

static void make_programs(void)
{
	begin();
	store(8, FRAME, -8, 77);
	call(map_push_elem, MAP(queue), STACK(-8), 0);
	call(map_push_elem, MAP(stack), STACK(-8), 0);
	call(map_peek_elem, MAP(bloom), STACK(-8));
	note(0, R0);
	call(map_pop_elem, MAP(stack), STACK(-8));
	call(map_pop_elem, MAP(queue), STACK(-8));
	fetch(8, R7, FRAME, -8);
	note(1, R7);
	on_stack(-8, &(struct prefix){32, htonl(0x0a050001)}, 8);
	call(map_lookup_elem, MAP(trie), STACK(-8));
	jump_if(R0, EQ, 0, OUT);
	fetch(4, R7, R0, 0);
	note(2, R7);
	finish(0);
	lister = LOAD(SCHED_CLS);

	begin();
	store(8, FRAME, -8, 11);
	call(ringbuf_output, MAP(ring), STACK(-8), 8, BPF_RB_FORCE_WAKEUP);
	call(ringbuf_reserve, MAP(ring), 1000, 0);
	jump_if(R0, EQ, 0, OUT);
	store(8, R0, 0, 22);
	call(ringbuf_submit, R0, 0);
	call(ringbuf_reserve, MAP(ring), 16, 0);
	jump_if(R0, EQ, 0, OUT);
	store(8, R0, 0, 33);
	call(ringbuf_discard, R0, BPF_RB_NO_WAKEUP);
	call(ringbuf_reserve_dynptr, MAP(ring), 24, 0, STACK(-32));
	call(dynptr_write, STACK(-32), 0, STACK(-8), 8, 0);
	call(ringbuf_submit_dynptr, STACK(-32), 0);
	call(ringbuf_output, MAP(ring), STACK(-8), 8, 99);
	note(0, R0);
	call(ringbuf_query, MAP(ring), BPF_RB_AVAIL_DATA);
	note(1, R0);
	call(user_ringbuf_drain, MAP(user_ring), FUNCTION(1), 0, 0);
	note(2, R0);
	finish(0);
	function(1, T_STATIC);
	move(R7, R1);
	clear_stack(8);
	call(dynptr_read, STACK(-8), 8, R7, 0, 0);
	fetch(8, R7, FRAME, -8);
	note(3, R7);
	leave(0);
	ringer = LOAD(SCHED_CLS);

	begin();
	store(4, FRAME, -4, 1);
	for (int i = 0; i < 2; i++) {
		call(map_lookup_elem, MAP(outers[i]), STACK(-4));
		jump_if(R0, EQ, 0, OUT);
		call(map_lookup_elem, R0, STACK(-4));
		jump_if(R0, EQ, 0, OUT);
		fetch(4, R7, R0, 0);
		note(i, R7);
	}
	finish(0);
	nester = LOAD(SCHED_CLS);

	begin();
	leave(42);
	target = LOAD(SCHED_CLS);
	begin();
	call(tail_call, CONTEXT, MAP(jumps), 1);
	leave(7);
	jumper = LOAD(SCHED_CLS);

	begin();
	store(4, FRAME, -4, 0);
	call(map_lookup_elem, MAP(locked), STACK(-4));
	jump_if(R0, EQ, 0, OUT);
	move(R7, R0);
	call(spin_lock, R7);
	fetch(4, R8, R7, 4);
	alu(ADD, R8, 1);
	store(4, R7, 4, R8);
	call(spin_unlock, R7);
	finish(0);
	locker = LOAD(SCHED_CLS);

	begin();
	for (int key = 0; key < 2; key++) {
		store(4, FRAME, -4, key);
		call(map_lookup_elem, MAP(timed), STACK(-4));
		jump_if(R0, EQ, 0, OUT);
		move(R7, R0);
		call(timer_init, R7, MAP(timed), CLOCK_MONOTONIC);
		note(key, R0);
		call(timer_set_callback, R7, FUNCTION(1));
		call(timer_start, R7, key ? 2000000000 : 1000, 0);
	}
	call(timer_cancel, R7);
	note(2, R0);
	finish(0);
	function(1, T_STATIC);
	note(3, 1);
	leave(0);
	timer = LOAD(SCHED_CLS);
}

void make(void)
{
	make_notes();
	TRY(mkdir("pins", 0700));
	TRY(mount("bpf", "pins", "bpf", 0, "mode=700"));
	EACH(table, tables) {
		int hashed = !strstr(table->name, "array");
		table->map = NEW_MAP(UNSPEC + table->type, 4, 8, hashed ? 1024 : ENTRIES,
				     a.map_flags = table->flags, TYPED(T_LONG));
		for (int key = 0; key < ENTRIES; key++)
			set_on_all_cpus(table->map, key, key * 3);
		table->user = visit_all(table->map);
		TRY(pin(table->map, text("pins/%s", table->name)));
	}
	trie = NEW_MAP(LPM_TRIE, 8, 4, 64, a.map_flags = BPF_F_NO_PREALLOC);
	for (int i = 0; i < 30; i++)
		TRY(map_set(trie, (&(struct prefix){8 + i % 3 * 8, htonl(10 << 24 | i / 3 << 16)}),
			    INT(i), BPF_ANY));
	queue = NEW_MAP(QUEUE, 0, 8, 4);
	stack = NEW_MAP(STACK, 0, 8, 4);
	bloom = NEW_MAP(BLOOM_FILTER, 0, 8, 1000, a.map_extra = 5, a.map_flags = BPF_F_ZERO_SEED);
	for (long value = 70; value < 90; value++)
		TRY(map_set(bloom, NULL, &value, BPF_ANY));
	ring = NEW_MAP(RINGBUF, 0, 0, PAGE);
	user_ring = NEW_MAP(USER_RINGBUF, 0, 0, PAGE);
	int inner = NEW_MAP(ARRAY, 4, 4, 2);
	outers[0] = NEW_MAP(ARRAY_OF_MAPS, 4, 4, 4, a.inner_map_fd = inner);
	outers[1] = NEW_MAP(HASH_OF_MAPS, 4, 4, 4, a.inner_map_fd = inner);
	close(inner);
	jumps = NEW_MAP(PROG_ARRAY, 4, 4, 4);
	locked = NEW_MAP(HASH, 4, 8, 2, TYPED(T_LOCKED));
	timed = NEW_MAP(HASH, 4, 24, 4, TYPED(T_TIMED));
	make_programs();
}

static void use_table(struct table *table)
{
	static long values[2 * ENTRIES * MOST_CPUS];
	int map = table->map, keys[2 * ENTRIES], key, count = 0, place;
	long sum = 0;

	for (int *last = NULL; count < 999 && !map_next(map, last, &key); last = &key, count++)
		sum += map_get(map, &key, values) ? -1 : values[0] * key;
	printf("%s: %d keys, sum %ld\n", table->name, count, sum);
	printf(" new %s,", outcome(map_set(map, INT(5), values, BPF_NOEXIST)));
	printf(" replace %s,", outcome(map_set(map, INT(99), values, BPF_EXIST)));
	printf(" add %s,", outcome(map_set(map, INT(99), values, BPF_ANY)));
	printf(" take %s,", outcome(map_take(map, INT(99), values)));
	printf(" delete %s,", outcome(map_delete(map, INT(99))));
	printf(" get %s\n", outcome(map_get(map, INT(99), values)));
	TRY(run_once(table->user));
	show_notes(" program");

	// Read everything in one batch, take it all out, and put it back.
	int commands[] = {BPF_MAP_LOOKUP_BATCH, BPF_MAP_DELETE_BATCH, BPF_MAP_UPDATE_BATCH,
			  BPF_MAP_LOOKUP_AND_DELETE_BATCH, BPF_MAP_UPDATE_BATCH};
	EACH(command, commands) {
		ATTRIBUTES(a);
		int reads = *command != BPF_MAP_DELETE_BATCH && *command != BPF_MAP_UPDATE_BATCH;
		a.batch.map_fd = map, a.batch.keys = ADDRESS(keys), a.batch.values = ADDRESS(values);
		a.batch.count = ENTRIES + reads, a.batch.out_batch = reads ? ADDRESS(&place) : 0;
		printf(" %s", outcome(bpf(*command, &a)));
		printf(" %u", a.batch.count);
	}
	printf(", %zu bytes as text\n", strlen(contents(text("pins/%s", table->name))));
}

static void use_lists(void)
{
	struct prefix key, extra = {20, htonl(0x0a051000)};
	int found, count = 0;
	long value;

	TRY(map_set(trie, &extra, INT(99), BPF_NOEXIST));
	SHOW(map_set(trie, &extra, INT(98), BPF_NOEXIST));
	for (int i = 0; i < 12; i++) {
		key = (struct prefix){32, htonl(0x0a000001 + i * 0x10000 + i % 2 * 0x1000)};
		printf("%d ", map_get(trie, &key, &found) ? -1 : found);
	}
	for (struct prefix *last = NULL; count < 99 && !map_next(trie, last, &key); last = &key)
		count++;
	printf("of %d prefixes\n", count);
	SHOW(map_delete(trie, &extra));
	SHOW(map_delete(trie, &extra));
	int lists[] = {queue, stack};
	EACH(list, lists) {
		for (value = 1; value < 7; value++)
			printf("%s ", outcome(map_set(*list, NULL, &value, value == 6 ? BPF_EXIST : 0)));
		for (int i = 0; i < 9 && !map_get(*list, NULL, &value); i++)
			printf("%ld ", map_take(*list, NULL, &value) ? -1 : value);
		printf("\n");
	}
	SHOW(map_get(bloom, NULL, &(long){75}));
	SHOW(map_get(bloom, NULL, &(long){5}));
	TRY(run_once(lister));
	show_notes("lists");
}

static void use_rings(void)
{
	int both = PROT_READ | PROT_WRITE;
	long *consumed = mmap(NULL, PAGE, both, MAP_SHARED, ring, 0);
	long *produced = mmap(NULL, 3 * PAGE, PROT_READ, MAP_SHARED, ring, PAGE);
	long *ours = mmap(NULL, 3 * PAGE, both, MAP_SHARED, user_ring, PAGE);

	SHOW((long)mmap(NULL, PAGE, both, MAP_SHARED, ring, PAGE));
	long *record = ours + (PAGE + *ours % PAGE) / 8;
	record[0] = 8, record[1] = 1234, *ours += 16;
	TRY(run_once(ringer));
	show_notes("rings");
	SHOW(readable(ring));
	while (*consumed < *produced) {
		record = produced + (PAGE + *consumed % PAGE) / 8;
		printf("record %#x holds %ld\n", (uint32_t)record[0], record[1]);
		*consumed += 8 + (record[0] & 0xffff);
	}
	long *array = mmap(NULL, PAGE, both, MAP_SHARED, tables[6].map, 0);
	SHOW(array[9]);
	SHOW(BPF(MAP_FREEZE, a.map_fd = tables[6].map));
}

static void use_special_values(void)
{
	int inner = NEW_MAP(ARRAY, 4, 4, 2), value[6] = {0, 5};

	TRY(map_set(inner, INT(1), INT(31), BPF_ANY));
	EACH(outer, outers) {
		TRY(map_set(*outer, INT(1), &inner, BPF_ANY));
		SHOW(map_set(*outer, INT(2), &queue, BPF_ANY));
		SHOW(map_get(*outer, INT(1), value + 2));
	}
	TRY(run_once(nester));
	show_notes("maps in maps");
	EACH(outer, outers)
		TRY(map_delete(*outer, INT(1)));
	SHOW(BPF(MAP_FREEZE, a.map_fd = inner));
	SHOW(map_set(inner, INT(1), INT(32), BPF_ANY));

	TRY(map_set(jumps, INT(1), &target, BPF_ANY));
	SHOW(run_once(jumper));
	TRY(map_delete(jumps, INT(1)));
	SHOW(run_once(jumper));

	TRY(map_set(locked, INT(0), value, BPF_F_LOCK));
	TRY(run_once(locker));
	TRY(element(BPF_MAP_LOOKUP_ELEM, locked, INT(0), value, BPF_F_LOCK));
	SHOW(value[1]);
	for (int key = 0; key < 2; key++)
		TRY(map_set(timed, &key, value, BPF_ANY));
	TRY(run_once(timer));
	UNTIL(noted(3));
	show_notes("timers");
	SHOW(map_delete(timed, INT(1)));
}

static void use_short_lived(void)
{
	int small = NEW_MAP(HASH, 4, 4, 4), lru = NEW_MAP(LRU_HASH, 4, 4, 8), value;
	struct bpf_map_info info = {0};

	// Each CPU has its own list of an LRU map's newest elements.
	stay_on_cpu(0);
	for (int key = 0; key < 6; key++)
		printf("%s ", outcome(map_set(small, &key, &key, BPF_ANY)));
	for (int key = 0; key < 40; key++)
		TRY(map_set(lru, &key, &key, BPF_ANY));
	SHOW(map_get(lru, INT(39), &value));
	SHOW(map_get(lru, INT(0), &value));
	TRY(object_info(small, &info, sizeof info));
	SHOW(info.max_entries);
	int reader = TRY(BPF(MAP_GET_FD_BY_ID, a.map_id = info.id, a.open_flags = BPF_F_RDONLY));
	SHOW(map_delete(reader, INT(1)));
	TRY(pin(small, "pins/small"));
	SHOW(map_delete(BPF(OBJ_GET, a.pathname = ADDRESS("pins/small")), INT(1)));
	TRY(unlink("pins/small"));
	SHOW(number_after("value_size:", text("/proc/self/fdinfo/%d", small)));
}

void use(void)
{
	EACH(table, tables)
		use_table(table);
	use_lists();
	in_child(use_rings);
	in_child(use_special_values);
	in_child(use_short_lived);
}

void destroy(void)
{
	int others[] = {lister, ringer, nester, jumper, target, locker, timer, trie, queue, stack,
			bloom, ring, user_ring, outers[0], outers[1], jumps, locked, timed, notes};

	EACH(table, tables) {
		int deleted = 0;
		for (int key = 0; key < ENTRIES; key++)
			deleted += !map_delete(table->map, &key);
		printf("%s: %d deleted\n", table->name, deleted);
		TRY(unlink(text("pins/%s", table->name)));
		close(table->user);
		close(table->map);
	}
	EACH(object, others)
		TRY(close(*object));
	SHOW(umount("pins"));
}
