// Mappings that are split, merged, moved, locked, advised, shared and copied on write.
// options: MMU NUMA MEMFD_CREATE
#include "steps.h"

#include <linux/mempolicy.h>

enum { STRIPES = 200, SIZE = 64 * PAGE, BOTH = PROT_READ | PROT_WRITE };
static char *striped, *private, *shared, *of_file, *copied, *locked;
static int file;

static void mark(char *memory, long size, int seed)
{
	for (long offset = 0; offset < size; offset += PAGE)
		*(long *)(memory + offset) = seed + offset;
}

// One number for the first word of every page.
static uint32_t marks(const char *memory, long size)
{
	uint32_t sum = 0;

	for (long offset = 0; offset < size; offset += PAGE)
		sum = sum * 31 + *(long *)(memory + offset);
	return sum;
}

static int resident(char *memory, long size)
{
	unsigned char pages[1024];
	int count = 0;

	if (mincore(memory, size, pages) < 0)
		return -1;
	for (int i = 0; i < size / PAGE; i++)
		count += pages[i] & 1;
	return count;
}

static int areas_in(char *memory, long size)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	unsigned long start, end;
	int count = 0;

	while (fscanf(maps, "%lx-%lx%*[^\n]", &start, &end) == 2)
		count += end > ADDRESS(memory) && start < ADDRESS(memory) + size;
	fclose(maps);
	return count;
}

void make(void)
{
	striped = anonymous(STRIPES * PAGE);
	mark(striped, STRIPES * PAGE, 1);
	for (int i = 0; i < STRIPES; i += 2)
		TRY(mprotect(striped + i * PAGE, PAGE, PROT_READ));
	file = TRY(memfd_create("data", MFD_ALLOW_SEALING));
	TRY(ftruncate(file, SIZE));
	private = anonymous(SIZE), locked = anonymous(SIZE);
	shared = mmap(NULL, SIZE, BOTH, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	of_file = mmap(NULL, SIZE, BOTH, MAP_SHARED | MAP_POPULATE, file, 0);
	copied = mmap(NULL, SIZE, BOTH, MAP_PRIVATE, file, 0);
	mark(private, SIZE, 2), mark(shared, SIZE, 3), mark(of_file, SIZE, 4), mark(copied, SIZE / 2, 5);
	TRY(mlock(locked, SIZE));
	TRY(syscall(SYS_mbind, shared, SIZE / 2, MPOL_INTERLEAVE, &(long){1}, 64, 0));
}

static void reshape(void)
{
	char *memory = anonymous(4 * SIZE), *target = anonymous(4 << 20);

	mark(memory, SIZE, 6);
	SHOW(munmap(memory + SIZE, SIZE));
	SHOW(mremap(memory, SIZE, 2 * SIZE, 0) == memory);
	SHOW((long)mremap(memory, SIZE, 3 * SIZE, 0));
	SHOW((long)mmap(memory, PAGE, BOTH, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
	char *moved = mremap(memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, target + 3 * PAGE);
	SHOW(marks(moved, SIZE));
	char *again = mremap(moved, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
	SHOW(resident(moved, SIZE));
	SHOW(marks(mremap(again, SIZE, SIZE / 2, 0), SIZE / 2));
	SHOW(marks(mremap(shared, 0, SIZE, MREMAP_MAYMOVE), SIZE));

	SHOW(munmap(striped + 21 * PAGE, 90 * PAGE));
	SHOW(areas_in(striped, STRIPES * PAGE));
	SHOW(mprotect(striped, STRIPES * PAGE, BOTH));
	SHOW(mmap(striped + 10 * PAGE, 150 * PAGE, BOTH, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
		  0) != MAP_FAILED);
	SHOW(marks(striped, STRIPES * PAGE));
	char *heap = sbrk(SIZE);
	mark(heap, SIZE, 7);
	SHOW(brk(heap));
	char *stack = mmap((void *)0x200000000, PAGE, BOTH, MAP_PRIVATE | MAP_ANONYMOUS | MAP_GROWSDOWN,
			   -1, 0);
	stack[-5 * PAGE] = 1;
	SHOW(resident(stack - 5 * PAGE, 6 * PAGE));
	SHOW(ADDRESS(mmap(NULL, PAGE, BOTH, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0)) >> 31);
	soft_limit(RLIMIT_AS, 1 << 30);
	SHOW((long)anonymous(2l << 30));
}

static void advise(void)
{
	int advice[] = {MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTDUMP, MADV_DODUMP,
			MADV_COLD, MADV_PAGEOUT, MADV_NOHUGEPAGE, MADV_POPULATE_READ,
			MADV_POPULATE_WRITE, MADV_WIPEONFORK, MADV_DONTFORK, MADV_DOFORK, MADV_DONTNEED,
			MADV_REMOVE, MADV_FREE};
	int own = TRY(memfd_create("own", 0)), self = TRY(syscall(SYS_pidfd_open, getpid(), 0));

	TRY(ftruncate(own, SIZE));
	char *kinds[] = {private, mmap(NULL, SIZE, BOTH, MAP_SHARED, own, 0), copied};
	EACH(memory, kinds) {
		char line[512] = "";
		mark(*memory, SIZE, 8);
		EACH(each, advice)
			strcat(line, text("%s ", outcome(madvise(*memory + 8 * PAGE, 16 * PAGE, *each))));
		printf("%s%u\n", line, marks(*memory, SIZE));
	}
	SHOW(syscall(SYS_process_madvise, self, &(struct iovec){private, SIZE}, 1, MADV_COLD, 0));
	TRY(madvise(private, 4 * PAGE, MADV_WIPEONFORK));
	pid_t child = fork();
	if (!child)
		_exit(marks(private, 4 * PAGE) != 0);
	SHOW(reap(child));
	SHOW(msync(kinds[1], SIZE, MS_SYNC));
	SHOW(remap_file_pages(kinds[1], PAGE, 0, 40, 0) ?: *(long *)kinds[1]);
	SHOW(fallocate(own, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 30 * PAGE, 5000));
	SHOW(lseek(own, 25 * PAGE, SEEK_HOLE));
	SHOW(ftruncate(own, 50 * PAGE + 1) ?: marks(kinds[1], 51 * PAGE));

	// Pages of a file on a disk, through readahead and the page cache.
	int program = TRY(open("/bin/bash", O_RDONLY));
	char *code = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, program, 0), start[PAGE];
	SHOW(posix_fadvise(program, 0, 0, POSIX_FADV_DONTNEED) | readahead(program, 0, SIZE));
	SHOW(pread(program, start, PAGE, 9 * PAGE) == PAGE && !memcmp(start, code + 9 * PAGE, PAGE));
}

static void lock_and_seal(void)
{
	char *memory = anonymous(SIZE);

	become_ordinary_user();
	soft_limit(RLIMIT_MEMLOCK, SIZE / 2);
	SHOW(mlock(memory, SIZE));
	SHOW(mlock2(memory, 8 * PAGE, MLOCK_ONFAULT) ?: resident(memory, SIZE));
	SHOW(mlock(memory + 4 * PAGE, 20 * PAGE) ?: resident(memory, SIZE));
	SHOW(munlock(memory + 10 * PAGE, 2 * PAGE));
	SHOW(number_after("VmLck:", "/proc/self/status"));
	SHOW(mlockall(MCL_CURRENT));
	SHOW(mlockall(MCL_FUTURE) ?: resident(anonymous(4 * PAGE), 4 * PAGE));
	SHOW(munlockall() ?: number_after("VmLck:", "/proc/self/status"));

	SHOW(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE));
	int sealed = TRY(memfd_create("sealed", MFD_ALLOW_SEALING));
	TRY(write(sealed, memory, 2 * PAGE));
	SHOW(fcntl(sealed, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW));
	SHOW(ftruncate(sealed, 0));
	SHOW(pwrite(sealed, "x", 1, 0));
	SHOW((long)mmap(NULL, PAGE, BOTH, MAP_SHARED, sealed, 0));
}

static void policies(void)
{
	int modes[] = {MPOL_BIND | MPOL_F_STATIC_NODES, MPOL_INTERLEAVE | MPOL_F_RELATIVE_NODES,
		       MPOL_PREFERRED, MPOL_PREFERRED_MANY, MPOL_BIND}, mode, status[2];
	long nodes = 1, got[64];

	EACH(each, modes) {
		char *part = private + (each - modes) * 8 * PAGE;
		TRY(syscall(SYS_set_mempolicy, *each, &nodes, 64));
		TRY(syscall(SYS_mbind, part, 12 * PAGE, *each, &nodes, 64, MPOL_MF_MOVE_ALL));
		mark(part, 12 * PAGE, 10);
		TRY(syscall(SYS_get_mempolicy, &mode, got, 4096, part, MPOL_F_ADDR));
		printf("%#x ", mode);
	}
	SHOW(areas_in(private, SIZE));
	SHOW(syscall(SYS_set_mempolicy_home_node, private + 32 * PAGE, PAGE, 0, 0));
	SHOW(syscall(SYS_get_mempolicy, &mode, NULL, 0, shared, MPOL_F_ADDR) ?: mode);
	SHOW(syscall(SYS_move_pages, 0, 2, (void *[]){private, NULL}, (int[]){0, 0}, status, 0));
	printf("nodes %d %d\n", status[0], status[1]);
	SHOW(syscall(SYS_migrate_pages, 0, 64, &nodes, &nodes));
	SHOW(!strstr(contents("/proc/self/numa_maps"), "interleave"));
}

static void page_tables(void)
{
	int map = TRY(open("/proc/self/pagemap", O_RDONLY));
	int flags = TRY(open("/proc/kpageflags", O_RDONLY));
	uint64_t entries[3], bits;

	mark(private, 2 * PAGE, 11);
	put("/proc/self/clear_refs", "4");
	put("/proc/self/clear_refs", "1");
	mark(private, PAGE, 12);
	TRY(pread(map, entries, sizeof entries, ADDRESS(private) / PAGE * 8));
	EACH(entry, entries)
		printf("%#lx ", *entry >> 55);
	TRY(pread(flags, &bits, 8, (entries[0] & ((1ul << 55) - 1)) * 8));
	SHOW(bits >> 12 & 1);
	SHOW(number_after("Anonymous:", "/proc/self/smaps_rollup") > 0);
	SHOW(number_after("Rss:", "/proc/self/smaps") >= 0);
}

void use(void)
{
	void (*steps[])(void) = {reshape, advise, lock_and_seal, policies, page_tables};

	EACH(step, steps)
		in_child(*step);
	// None of that may show here.
	printf("%u %u %u %u %u\n", marks(striped, STRIPES * PAGE), marks(private, SIZE),
	       marks(shared, SIZE), marks(of_file, SIZE), marks(copied, SIZE));
	TRY(mprotect(striped, STRIPES * PAGE, PROT_READ));
	SHOW(areas_in(striped, STRIPES * PAGE));
	for (int i = 1; i < STRIPES; i += 2)
		TRY(mprotect(striped + i * PAGE, PAGE, BOTH));
	SHOW(areas_in(striped, STRIPES * PAGE));
	mark(private, SIZE, 2);
	SHOW(number_after("VmLck:", "/proc/self/status"));
}

void destroy(void)
{
	char *others[] = {private, shared, of_file, copied, locked};

	for (int i = 0; i < STRIPES; i++)
		TRY(munmap(striped + i * 7 % STRIPES * PAGE, PAGE));
	SHOW(resident(striped, PAGE));
	EACH(memory, others)
		TRY(munmap(*memory, SIZE));
	SHOW(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE));
	close(file);
	SHOW(number_after("VmLck:", "/proc/self/status"));
}
