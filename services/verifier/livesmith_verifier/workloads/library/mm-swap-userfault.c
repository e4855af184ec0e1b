// Pages that are swapped out, merged by KSM, moved by compaction, or supplied by userfaultfd.
// options: SWAP USERFAULTFD KSM BLK_DEV_LOOP
#include "steps.h"

#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/swap.h>

enum { PAGES = 48, SIZE = PAGES * PAGE, BOTH = PROT_READ | PROT_WRITE };
static char *private, *shared, *mergeable, *supplied, device[64], source[PAGE];
static int faults;
static volatile int seen[32];
static pthread_t supplier;

static void mark(char *memory, int seed, int kinds)
{
	for (int page = 0; page < PAGES; page++)
		memset(memory + page * PAGE, seed + page % kinds, 64);
}

static uint32_t marks(const char *memory)
{
	uint32_t sum = 0;

	for (int page = 0; page < PAGES; page++)
		sum = sum * 31 + memory[page * PAGE + 9];
	return sum;
}

static int watch(char *memory, long size, int mode)
{
	return ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){{ADDRESS(memory), size}, mode});
}

static void protect(char *memory, long size, int mode)
{
	TRY(ioctl(faults, UFFDIO_WRITEPROTECT,
		  &(struct uffdio_writeprotect){{ADDRESS(memory), size}, mode}));
}

// Counts events by their number, and faults by their flags.
static void *supply(void *unused)
{
	for (struct uffd_msg event; read(faults, &event, sizeof event) > 0;) {
		uint64_t page = event.arg.pagefault.address & -PAGE, flags = event.arg.pagefault.flags;
		struct uffdio_range range = {page, PAGE};
		seen[event.event == UFFD_EVENT_PAGEFAULT ? flags : event.event]++;
		if (event.event != UFFD_EVENT_PAGEFAULT)
			continue;
		if (flags & UFFD_PAGEFAULT_FLAG_WP)
			protect((char *)page, PAGE, 0);
		else if (flags & UFFD_PAGEFAULT_FLAG_MINOR)
			TRY(ioctl(faults, UFFDIO_CONTINUE, &(struct uffdio_continue){range}));
		else if (flags & UFFD_PAGEFAULT_FLAG_WRITE)
			TRY(ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){range}));
		else
			TRY(ioctl(faults, UFFDIO_COPY, &(struct uffdio_copy){page, ADDRESS(source), PAGE}));
	}
	return NULL;
}

static void show_seen(const char *title)
{
	printf("%s:", title);
	for (int i = 0; i < LENGTH(seen); i++)
		if (seen[i])
			printf(" %#x", i), seen[i] = 0;
	printf("\n");
}

void make(void)
{
	struct uffdio_api api = {UFFD_API, UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE |
					   UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_THREAD_ID};

	sh("loop_device 8 >device; mkswap -q $(<device)");
	sscanf(contents("device"), "%63s", device);
	TRY(swapon(device, SWAP_FLAG_PREFER | 5 | SWAP_FLAG_DISCARD));
	private = anonymous(SIZE), mergeable = anonymous(SIZE), supplied = anonymous(SIZE);
	shared = mmap(NULL, SIZE, BOTH, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	mark(private, 1, PAGES), mark(shared, 2, PAGES), mark(mergeable, N, 3);
	TRY(madvise(private, SIZE, MADV_PAGEOUT) | madvise(shared, SIZE, MADV_PAGEOUT));
	TRY(madvise(mergeable, SIZE, MADV_MERGEABLE));
	put("/sys/kernel/mm/ksm/run", "1");
	memset(source, 7, PAGE);
	faults = TRY(syscall(SYS_userfaultfd, 0));
	TRY(ioctl(faults, UFFDIO_API, &api));
	TRY(watch(supplied, SIZE, UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP));
	pthread_create(&supplier, NULL, supply, NULL);
}

static void read_in_a_child(void)
{
	printf("in a child: %u %u\n", marks(private), marks(shared));
	mark(private, 9, 5), mark(mergeable, 9, 5);
}

static void swapping(void)
{
	unsigned char pages[PAGES];

	SHOW(mincore(private, SIZE, pages) | mincore(shared, SIZE, pages));
	SHOW(number_after("Swap:", "/proc/self/smaps_rollup") >= 0);
	in_child(read_in_a_child);
	TRY(madvise(private, SIZE / 2, MADV_WILLNEED) | madvise(shared, SIZE / 2, MADV_WILLNEED));
	printf("%u %u\n", marks(private), marks(shared));
	mark(private, 1, PAGES), mark(shared, 2, PAGES);
	char *brief = anonymous(SIZE);
	mark(brief, 3, PAGES);
	TRY(madvise(brief, SIZE, MADV_PAGEOUT));
	TRY(madvise(brief, SIZE / 2, MADV_FREE) | munmap(brief, SIZE));
	TRY(madvise(private, SIZE, MADV_PAGEOUT) | madvise(shared, SIZE, MADV_PAGEOUT));
	SHOW(!strstr(contents("/proc/swaps"), device));
}

static void merging(void)
{
	UNTIL(number_after("", "/proc/self/ksm_merging_pages") >= PAGES / 2);
	uint32_t before = marks(mergeable);
	mergeable[9]++, mergeable[9]--;
	TRY(madvise(mergeable, 4 * PAGE, MADV_UNMERGEABLE));
	TRY(madvise(mergeable, 4 * PAGE, MADV_MERGEABLE));
	SHOW(marks(mergeable) == before);
}

static void supplying(void)
{
	int file = TRY(memfd_create("supplied", 0));

	TRY(madvise(supplied, PAGE, MADV_DONTNEED));
	supplied[PAGE] = 1;
	SHOW(marks(supplied));
	protect(supplied, SIZE, UFFDIO_WRITEPROTECT_MODE_WP);
	mark(supplied, 4, 2);
	SHOW(marks(supplied));
	show_seen("anonymous");
	TRY(madvise(supplied, SIZE, MADV_DONTNEED));

	TRY(ftruncate(file, SIZE));
	TRY(pwrite(file, source, PAGE, 0));
	char *mapped = mmap(NULL, SIZE, BOTH, MAP_SHARED, file, 0);
	SHOW(watch(mapped, SIZE, UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_MINOR |
				 UFFDIO_REGISTER_MODE_WP));
	SHOW(marks(mapped));
	protect(mapped, SIZE / 2, UFFDIO_WRITEPROTECT_MODE_WP);
	mark(mapped, 5, 2);
	SHOW(ioctl(faults, UFFDIO_COPY, &(struct uffdio_copy){ADDRESS(mapped), ADDRESS(source), PAGE}));
	SHOW(ioctl(faults, UFFDIO_UNREGISTER, &(struct uffdio_range){ADDRESS(mapped), 4 * PAGE}));
	SHOW(ioctl(faults, UFFDIO_WAKE, &(struct uffdio_range){ADDRESS(mapped), SIZE}));
	SHOW(munmap(mremap(mapped + SIZE / 2, PAGE, 2 * PAGE, MREMAP_MAYMOVE), 2 * PAGE));
	SHOW(munmap(mapped, SIZE / 2) | munmap(mapped + SIZE / 2 + PAGE, SIZE / 2 - PAGE));
	close(file);
	// The supplier has counted every event once it has answered a later fault.
	SHOW(*supplied);
	show_seen("shared");
}

void use(void)
{
	swapping();
	merging();
	supplying();
}

void destroy(void)
{
	put("/proc/sys/vm/compact_memory", "1");
	SHOW(swapoff(device));
	printf("%u %u\n", marks(private), marks(shared));
	SHOW(munmap(private, SIZE) | munmap(shared, SIZE) | munmap(mergeable, SIZE));
	pthread_cancel(supplier);
	pthread_join(supplier, NULL);
	SHOW(close(faults));
	sh("losetup -d %s", device);
}
