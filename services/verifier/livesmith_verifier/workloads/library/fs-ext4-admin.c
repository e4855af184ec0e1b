// ext4's ioctls, online resizing, mount options, a full disk, and recovery from the journal.
// options: EXT4_FS BLK_DEV_LOOP
// packages: e2fsprogs
#include "workload.h"
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/fsmap.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

// The kernel exports no header for these.
struct move_extent {
	__u32 reserved, donor_fd;
	__u64 orig_start, donor_start, len, moved_len;
};
struct uuid_request {
	__u32 length, flags;
	char uuid[16];
};
#define EXT4_IOC_GROUP_EXTEND _IOW('f', 7, unsigned long)
#define EXT4_IOC_MIGRATE _IO('f', 9)
#define EXT4_IOC_ALLOC_DA_BLKS _IO('f', 12)
#define EXT4_IOC_MOVE_EXT _IOWR('f', 15, struct move_extent)
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, __u64)
#define EXT4_IOC_PRECACHE_EXTENTS _IO('f', 18)
#define EXT4_IOC_CLEAR_ES_CACHE _IO('f', 40)
#define EXT4_IOC_GET_ES_CACHE _IOWR('f', 42, struct fiemap)
#define EXT4_IOC_CHECKPOINT _IOW('f', 43, __u32)
#define EXT4_IOC_GETFSUUID _IOR('f', 44, __u64)
#define EXT4_IOC_SETFSUUID _IOW('f', 44, __u64)
#define EXT4_IOC_SHUTDOWN _IOR('X', 125, __u32)
#define KEEP_THE_LOG 2

static char block[64 * 1024];

static void change_flag(int fd, int set, int clear)
{
	int flags;

	TRY(ioctl(fd, FS_IOC_GETFLAGS, &flags));
	flags = (flags | set) & ~clear;
	SHOW(ioctl(fd, FS_IOC_SETFLAGS, &flags));
}

static void change_files(void)
{
	struct { struct fiemap map; struct fiemap_extent extents[8]; } cache = {
		.map = { .fm_length = -1, .fm_extent_count = 8 }
	};
	int fd = TRY(open("mnt/kept/sparse", O_RDWR)), donor, small;
	struct move_extent move = { .len = 128 };
	struct fsxattr project;

	move.donor_fd = donor = TRY(open("mnt/donor", O_RDWR | O_CREAT, 0600));
	TRY(fallocate(donor, 0, 0, 256 * 1024));
	SHOW(ioctl(fd, EXT4_IOC_MOVE_EXT, &move));
	SHOW(move.moved_len);
	SHOW(ioctl(fd, EXT4_IOC_CLEAR_ES_CACHE));
	SHOW(ioctl(fd, EXT4_IOC_PRECACHE_EXTENTS));
	SHOW(ioctl(fd, EXT4_IOC_GET_ES_CACHE, &cache));
	TRY(ioctl(fd, FS_IOC_FSGETXATTR, &project));
	project.fsx_projid = 7;
	SHOW(ioctl(fd, FS_IOC_FSSETXATTR, &project));
	change_flag(fd, FS_JOURNAL_DATA_FL, 0);

	// From extents to indirect blocks, and back.
	small = TRY(open("mnt/small", O_RDWR | O_CREAT, 0600));
	TRY(write(small, block, 3000));
	SHOW(ioctl(small, EXT4_IOC_ALLOC_DA_BLKS));
	TRY(fsync(small));
	change_flag(small, 0, FS_EXTENT_FL);
	for (long offset = 20000; offset < 200000000; offset *= 20)
		TRY(pwrite(small, "far", 3, offset));
	TRY(fsync(small));
	SHOW(ioctl(small, EXT4_IOC_MIGRATE));
	SHOW(pread(small, block, 3, 8000000) == 3 && !memcmp(block, "far", 3));
	close(small);
	close(donor);
	close(fd);
}

static void map_space(int top)
{
	struct { struct fsmap_head head; struct fsmap records[256]; } map = {
		.head = { .fmh_count = 256, .fmh_keys[1] = { -1, -1, -1, -1, -1 } }
	};

	SHOW(ioctl(top, FS_IOC_GETFSMAP, &map));
	SHOW(map.head.fmh_entries > 4);
	SHOW(map.records[0].fmr_physical);
}

static void grow(int top, __u64 blocks)
{
	struct statfs usage;

	SHOW(ioctl(top, EXT4_IOC_RESIZE_FS, &blocks));
	TRY(fstatfs(top, &usage));
	SHOW(usage.f_blocks);
}

static void remount(void)
{
	static const char *options[] = {
		"commit=2,nobarrier,errors=remount-ro,stripe=8,resuid=5,resgid=5,grpid",
		"barrier,noblock_validity,inode_readahead_blks=16,max_dir_size_kb=64,noinit_itable",
		"block_validity,init_itable=5,journal_ioprio=4,min_batch_time=1,data_err=abort",
		"debug_want_extra_isize=64,noauto_da_alloc,nodiscard",
		"data=journal",
	};

	for (int i = 0; i < 5; i++)
		SHOW(syscall(SYS_mount, NULL, "mnt", NULL, MS_REMOUNT, options[i]));
	SHOW(syscall(SYS_mount, NULL, "mnt", NULL, MS_REMOUNT | MS_RDONLY, ""));
	SHOW(syscall(SYS_mount, NULL, "mnt", NULL, MS_REMOUNT, ""));
	sh("loop=$(findmnt -no SOURCE mnt); loop=${loop#/dev/}\n"
	   "sort /proc/fs/ext4/$loop/options; echo 64 >/sys/fs/ext4/$loop/mb_group_prealloc\n"
	   "cat /proc/fs/{ext4/$loop,jbd2/$loop-8}/* /sys/fs/ext4/$loop/* &>/dev/null || true");
}

static void run_out_of_space(void)
{
	int fd = TRY(open("mnt/large", O_WRONLY | O_CREAT, 0600));

	SHOW(fallocate(fd, 0, 0, 1L << 30));
	TRY(lseek(fd, 0, SEEK_END));
	while (TRY(write(fd, block, sizeof(block))) > 0)
		;
	close(fd);
	TRY(unlink("mnt/large"));
}

static void recover(const char *features)
{
	int orphan;

	sh("quietly mkfs.ext4 -qF -O %s -b 4096 log.img 16M; mount -o loop log.img mnt", features);
	orphan = TRY(open("mnt", O_TMPFILE | O_RDWR, 0600));
	TRY(write(orphan, block, 9000));
	sh("fileops mnt log");
	SHOW(ioctl(orphan, EXT4_IOC_SHUTDOWN, &(int){ KEEP_THE_LOG }));
	SHOW(write(orphan, block, 1));
	close(orphan);
	sh("umount mnt; mount -o loop log.img mnt; fileops mnt replayed; umount mnt");
}

void use(void)
{
	struct uuid_request uuid = { .length = 16, .uuid = "0123456789abcde" };
	int top;

	sh("mkdir -p mnt; truncate -s 80M image\n"
	   "quietly mkfs.ext4 -qF -b 1024 -g 1024 -I 256 -O project,quota,metadata_csum_seed "
	   "-E resize=60000 image 8000; mount -o loop image mnt; fileops mnt fill");
	change_files();
	top = TRY(open("mnt", O_RDONLY));
	map_space(top);
	SHOW(ioctl(top, FS_IOC_SETFSLABEL, (char[FSLABEL_MAX]){ "label" }));
	SHOW(ioctl(top, EXT4_IOC_SETFSUUID, &uuid));
	SHOW(ioctl(top, EXT4_IOC_GETFSUUID, &uuid));
	SHOW(ioctl(top, EXT4_IOC_CHECKPOINT, &(int){ 0 }));
	run_out_of_space();
	SHOW(ioctl(top, EXT4_IOC_GROUP_EXTEND, &(long){ 8100 }));
	grow(top, 24000);
	close(top);
	remount();
	sh("fileops mnt update xattrs; umount mnt; quietly e2fsck -fn image");

	// Without reserved descriptor blocks, growing converts to meta_bg.
	sh("quietly mkfs.ext4 -qF -b 1024 -g 1024 -N 64 -O ^resize_inode image 8M\n"
	   "mount -o loop image mnt");
	top = TRY(open("mnt", O_RDONLY));
	grow(top, 40000);
	close(top);
	sh("umount mnt");

	recover("orphan_file");
	recover("fast_commit");
	sh("rm image log.img");
}
