// Transparent huge pages and hugetlb pages, reserved, shared, split, collapsed and given back.
// options: TRANSPARENT_HUGEPAGE HUGETLBFS USERFAULTFD
#include "steps.h"

#include <linux/userfaultfd.h>
#include <sys/shm.h>
#include <sys/vfs.h>

#define HUGE (2l << 20)
#define POOL "/sys/kernel/mm/hugepages/hugepages-2048kB/"
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif
enum { BOTH = PROT_READ | PROT_WRITE };
static char *transparent, *private, *shared;
static int file;

static char *aligned(long size)
{
	return (char *)((ADDRESS(anonymous(size + HUGE)) + HUGE - 1) & -HUGE);
}

static void mark(char *memory, long size, int seed)
{
	for (long offset = 0; offset < size; offset += HUGE / 8)
		*(long *)(memory + offset) = seed + offset;
}

static uint32_t marks(const char *memory, long size)
{
	uint32_t sum = 0;

	for (long offset = 0; offset < size; offset += HUGE / 8)
		sum = sum * 31 + *(long *)(memory + offset);
	return sum;
}

static long free_in_mount(void)
{
	struct statfs state;

	return statfs("huge", &state) ?: (long)state.f_bfree;
}

void make(void)
{
	// Pages come from the allocator when they are needed, so no instance has to size the pool.
	put(POOL "nr_overcommit_hugepages", "128");
	TRY(mkdir("huge", 0755) | mkdir("thp", 0755));
	TRY(mount("none", "huge", "hugetlbfs", 0, "pagesize=2M,size=12M,min_size=2M,nr_inodes=9"));
	TRY(mount("none", "thp", "tmpfs", 0, "huge=always,size=8M"));
	file = TRY(open("huge/data", O_RDWR | O_CREAT, 0600));
	shared = mmap(NULL, 2 * HUGE, BOTH, MAP_SHARED, file, 0);
	private = mmap(NULL, HUGE, BOTH, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	transparent = aligned(2 * HUGE);
	TRY(madvise(transparent, 2 * HUGE, MADV_HUGEPAGE));
	mark(shared, 2 * HUGE, 1), mark(private, HUGE, 2), mark(transparent, 2 * HUGE, 3);
}

static void transparent_pages(void)
{
	char *fresh = aligned(2 * HUGE);
	int pipes[2];

	TRY(madvise(fresh, 2 * HUGE, MADV_HUGEPAGE));
	SHOW(marks(fresh, 2 * HUGE));
	mark(fresh, HUGE, 4);
	SHOW(mprotect(fresh, 2 * HUGE, PROT_READ) | mprotect(fresh, 2 * HUGE, BOTH));
	SHOW(mlock(fresh, HUGE) | munlock(fresh, HUGE));
	TRY(pipe(pipes));
	SHOW(vmsplice(pipes[1], &(struct iovec){fresh, 4 * PAGE}, 1, 0));
	close(pipes[0]), close(pipes[1]);
	fresh = mremap(fresh, HUGE, HUGE, MREMAP_MAYMOVE | MREMAP_FIXED, aligned(HUGE));
	SHOW(madvise(fresh, HUGE, MADV_COLD));
	SHOW(madvise(fresh + PAGE, 8 * PAGE, MADV_FREE));
	// Whether a huge page can be had depends on the rest of the machine; the data does not.
	madvise(fresh, HUGE, MADV_COLLAPSE);
	SHOW(marks(fresh, HUGE));
	SHOW(munmap(fresh + HUGE / 2, PAGE));
	mark(transparent, HUGE / 2, 5);
	SHOW(madvise(transparent + HUGE, HUGE / 4, MADV_DONTNEED));
	SHOW(marks(transparent, 2 * HUGE));

	int in_memory = TRY(open("thp", O_RDWR | O_TMPFILE, 0600));
	TRY(ftruncate(in_memory, HUGE));
	char *mapped = mmap(NULL, HUGE, BOTH, MAP_SHARED, in_memory, 0);
	mark(mapped, HUGE, 6);
	put("/proc/self/clear_refs", "4");
	SHOW(number_after("ShmemPmdMapped:", "/proc/self/smaps_rollup") >= 0);
	SHOW(fallocate(in_memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, HUGE / 8, 3 * PAGE));
	madvise(mapped, HUGE, MADV_COLLAPSE);
	SHOW(ftruncate(in_memory, HUGE / 2) ?: marks(mapped, HUGE / 2));
}

static void hugetlb_pages(void)
{
	long word = 0;

	mark(private, HUGE, 7);
	SHOW(marks(private, HUGE));
	SHOW(munmap(shared + PAGE, PAGE));
	SHOW(mprotect(shared, HUGE, PROT_READ) ?: marks(shared, 2 * HUGE));
	SHOW(process_vm_readv(getpid(), &(struct iovec){&word, 8}, 1,
			      &(struct iovec){shared + HUGE, 8}, 1, 0) > 0 ? word : 0);
	char *moved = mremap(private, HUGE, HUGE, MREMAP_MAYMOVE | MREMAP_FIXED, aligned(HUGE));
	SHOW(marks(moved, HUGE));
	SHOW(number_after("HugetlbPages:", "/proc/self/status"));
	SHOW(number_after("Private_Hugetlb:", "/proc/self/smaps_rollup") > 0);
	SHOW(!strstr(contents("/proc/self/numa_maps"), "huge"));
	SHOW(madvise(moved, HUGE, MADV_DONTNEED));

	int brief = TRY(open("huge/brief", O_RDWR | O_CREAT, 0600));
	char *mapped = mmap(NULL, 3 * HUGE, BOTH, MAP_SHARED, brief, 0);
	SHOW(free_in_mount());
	SHOW((long)mmap(NULL, 9 * HUGE, BOTH, MAP_SHARED, brief, 0));
	SHOW(fallocate(brief, 0, HUGE, HUGE));
	mapped[HUGE] = 9;
	SHOW(pread(brief, &word, 8, HUGE) > 0 ? word : 0);
	SHOW(fallocate(brief, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, HUGE, HUGE));
	SHOW(ftruncate(brief, HUGE) ?: free_in_mount());
	TRY(unlink("huge/brief"));
	int segment = TRY(shmget(IPC_PRIVATE, HUGE, SHM_HUGETLB | 0600));
	SHOW(shmdt(shmat(segment, NULL, 0)) | shmctl(segment, IPC_RMID, NULL));

	// Page tables are shared between mappings that cover the same aligned gigabyte.
	int sparse = TRY(memfd_create("sparse", MFD_HUGETLB));
	char *views[2];
	for (long i = 0; i < 2; i++) {
		views[i] = mmap((void *)((8 + i) << 30), 1 << 30, BOTH,
				MAP_SHARED | MAP_NORESERVE | MAP_FIXED_NOREPLACE, sparse, 0);
		SHOW(++*views[i]);
	}
	SHOW(munmap(views[0] + 4 * HUGE, HUGE) | munmap(views[1], 1 << 30));
	SHOW(*views[0]);
}

// The pool grows and shrinks, and userfaultfd fills a page of it.
static void pool(void)
{
	int faults = TRY(syscall(SYS_userfaultfd, 0));

	put(POOL "nr_hugepages", "16");
	char *filled = mmap(NULL, HUGE, BOTH, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	TRY(ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}));
	TRY(ioctl(faults, UFFDIO_REGISTER,
		  &(struct uffdio_register){{ADDRESS(filled), HUGE}, UFFDIO_REGISTER_MODE_MISSING}));
	SHOW(ioctl(faults, UFFDIO_COPY, &(struct uffdio_copy){ADDRESS(filled), ADDRESS(shared), HUGE}));
	close(faults);
	SHOW(marks(filled, HUGE));
	SHOW(syscall(SYS_move_pages, 0, 1, &filled, NULL, &(int){0}, 0));
	SHOW(munmap(filled, HUGE));
	put("/proc/sys/vm/nr_hugepages", "0");
	SHOW(number_after("", "/proc/sys/vm/nr_overcommit_hugepages"));
}

void use(void)
{
	in_child(transparent_pages);
	in_child(hugetlb_pages);
	in_child(pool);
	mark(private, HUGE, 2), mark(transparent, 2 * HUGE, 3);
	printf("%u %u %u\n", marks(shared, 2 * HUGE), marks(private, HUGE), marks(transparent, 2 * HUGE));
	SHOW(free_in_mount());
	SHOW(number_after("", POOL "surplus_hugepages") > 0);
}

void destroy(void)
{
	SHOW(munmap(shared, 2 * HUGE) | munmap(private, HUGE) | munmap(transparent, 2 * HUGE));
	SHOW(close(file) | unlink("huge/data"));
	SHOW(free_in_mount());
	SHOW(number_after("HugetlbPages:", "/proc/self/status"));
	SHOW(umount("huge") | umount("thp"));
}
