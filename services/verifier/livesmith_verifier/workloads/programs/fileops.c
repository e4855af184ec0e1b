// fileops DIRECTORY STEP...: uses the file system under DIRECTORY, and checks what it gives back.
//
// `fill` makes a tree that stays, `read` checks it, `update` also changes and restores it, and
// `clear` removes it. The other steps, which are listed at the end of this file, leave nothing
// behind. `all` runs each of those, except for any that is named as `no-STEP`.
// A call that the file system refuses is printed with its errno, and the step goes on.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/aio_abi.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "storage.h"

#define LARGEST (256 * K)
#define KEPT_FILES 20
#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

static char pattern[2 * LARGEST] ALIGNED, buffer[LARGEST + 4 * K] ALIGNED;

// What the scratch file should hold.
static char model[LARGEST];
static long model_size;

static void compare(const char *what, long size, const char *expected, long expected_size)
{
	if (size != expected_size)
		printf("%s: %s: %ld bytes instead of %ld\n", step, what, size, expected_size);
	else if (memcmp(buffer, expected, size))
		printf("%s: %s: wrong data\n", step, what);
}

static void forget(int fd)
{
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

static void verify(int fd, const char *what)
{
	compare(what, TRY(pread(fd, buffer, sizeof(buffer), 0)), model, model_size);
}

static void verify_stored(int fd, const char *what)
{
	TRY(fsync(fd));
	forget(fd);
	verify(fd, what);
}

static int scratch(int flags)
{
	memset(model, 0, sizeof(model));
	model_size = 0;
	return TRY(open("scratch", O_RDWR | O_CREAT | O_TRUNC | flags, 0644));
}

static void discard(int fd)
{
	TRY(close(fd));
	TRY(unlink("scratch"));
}

static void expect(long offset, const char *data, long size)
{
	memmove(model + offset, data, size);
	if (offset + size > model_size)
		model_size = offset + size;
}

static void store(int fd, long offset, long size, long from)
{
	if (TRY(pwrite(fd, pattern + from, size, offset)) != -1)
		expect(offset, pattern + from, size);
}

static void resize(int fd, long size)
{
	if (TRY(ftruncate(fd, size)))
		return;
	memset(model + size, 0, sizeof(model) - size);
	model_size = size;
}

static void create(const char *name, long size, long from)
{
	int fd = TRY(open(name, O_WRONLY | O_CREAT | O_TRUNC, 0644));

	if (size && TRY(write(fd, pattern + from, size)) != size)
		printf("%s: %s: not all was written\n", step, name);
	TRY(close(fd));
}

static void check_file(const char *name, long size, long from)
{
	int fd = TRY(open(name, O_RDONLY));

	forget(fd);
	compare(name, TRY(read(fd, buffer, sizeof(buffer))), pattern + from, size);
	close(fd);
}

static void describe(const char *name)
{
	struct stat s;

	if (!TRY(lstat(name, &s)))
		printf("%s: %s: mode %o, owner %d:%d, %ld links, %ld bytes\n", step, name,
		       s.st_mode, s.st_uid, s.st_gid, S_ISDIR(s.st_mode) ? 0 : s.st_nlink,
		       S_ISDIR(s.st_mode) ? 0 : s.st_size);
}

// The sum does not depend on the order of the entries.
static void list(const char *name)
{
	DIR *directory = opendir(name);
	struct dirent *entry;
	long count = 0, sum = 0;

	if (!directory) {
		report("opendir", -1, 0);
		return;
	}
	while ((entry = readdir(directory))) {
		if (entry->d_name[0] == '.')
			continue;
		count++;
		for (int i = 0; entry->d_name[i]; i++)
			sum += (i + 1) * (unsigned char)entry->d_name[i];
	}
	closedir(directory);
	printf("%s: %s has %ld entries, whose names sum to %ld\n", step, name, count, sum);
}

static const char *numbered(const char *directory, int number)
{
	static char name[300];

	snprintf(name, sizeof(name), "%s/%d-%0*d", directory, number, 1 + number * 37 % 150, 0);
	return name;
}

static long kept_size(int number)
{
	static const long sizes[] = { 0, 20, 100, 700, 3000, 4096, 9000, 40, 33000, 1500 };

	return number ? sizes[number % COUNT(sizes)] : 160 * K;
}

static void fill(void)
{
	int fd;

	TRY(mkdir("kept", 0755));
	TRY(mkdir("kept/below", 0750));
	for (int i = 0; i < KEPT_FILES; i++)
		create(numbered("kept", i), kept_size(i), i * 1000);
	create("kept/below/file", 5000, 7);
	TRY(link("kept/below/file", "kept/link"));
	TRY(symlink("below/file", "kept/symlink"));
	TRY(setxattr("kept/below/file", "user.small", pattern, 10, 0));
	TRY(setxattr("kept/below/file", "user.large", pattern, 600, 0));

	// Enough holes to need a tree of extents.
	fd = TRY(open("kept/sparse", O_WRONLY | O_CREAT, 0644));
	for (int i = 15; i >= 0; i--)
		TRY(pwrite(fd, pattern + i * K, 4 * K, i * 12 * K));
	TRY(syncfs(fd));
	close(fd);
}

static void read_kept(void)
{
	int fd;
	long size;

	list("kept");
	for (int i = 0; i < KEPT_FILES; i++)
		check_file(numbered("kept", i), kept_size(i), i * 1000);
	describe("kept/below/file");
	if (!TRY(access("kept/symlink", R_OK)))
		check_file("kept/symlink", 5000, 7);
	TRY(access("kept/absent", F_OK));
	TRY(listxattr("kept/below/file", buffer, 4 * K));
	if ((size = TRY(getxattr("kept/below/file", "user.large", buffer, 4 * K))) != -1)
		compare("user.large", size, pattern, 600);

	memset(model, 0, sizeof(model));
	model_size = 0;
	for (int i = 0; i < 16; i++)
		expect(i * 12 * K, pattern + i * K, 4 * K);
	fd = TRY(open("kept/sparse", O_RDONLY));
	forget(fd);
	char *map = mmap(NULL, model_size, PROT_READ, MAP_PRIVATE, fd, 0);
	struct stat s;
	if (TRY(map) != -1 && !TRY(fstat(fd, &s)) && s.st_size == model_size &&
	    memcmp(map + 96 * K, model + 96 * K, 16 * K))
		printf("%s: wrong data in the mapping\n", step);
	munmap(map, model_size);
	verify(fd, "kept/sparse");
	close(fd);
}

static void update(void)
{
	int fd = TRY(open(numbered("kept", 0), O_RDWR));

	TRY(pwrite(fd, pattern + 5, 9000, 30000));
	TRY(ftruncate(fd, 140 * K));
	TRY(fdatasync(fd));
	TRY(pwrite(fd, pattern + 30000, 9000, 30000));
	TRY(pwrite(fd, pattern + 140 * K, 20 * K, 140 * K));
	TRY(fsync(fd));
	close(fd);
	TRY(rename(numbered("kept", 3), "kept/below/moved"));
	TRY(rename("kept/below/moved", numbered("kept", 3)));
	TRY(unlink(numbered("kept", 6)));
	create(numbered("kept", 6), kept_size(6), 6000);
	read_kept();
}

static void clear(void)
{
	for (int i = 0; i < KEPT_FILES; i++)
		TRY(unlink(numbered("kept", i)));
	TRY(unlink("kept/link"));
	TRY(unlink("kept/symlink"));
	TRY(unlink("kept/sparse"));
	TRY(unlink("kept/below/file"));
	TRY(rmdir("kept/below"));
	TRY(rmdir("kept"));
}

// A file that grows out of its inode, is overwritten, and shrinks again.
static void data(void)
{
	struct iovec parts[] = { { pattern, 100 }, { pattern + 100, 5000 } };
	int fd = scratch(0);

	store(fd, 0, 30, 1);
	store(fd, 30, 70, 2);
	verify_stored(fd, "small");
	resize(fd, 50);
	store(fd, 40, 3000, 3);
	store(fd, 70001, 60000, 4);
	TRY(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE));
	store(fd, 4090, 9000, 5);
	verify_stored(fd, "grown");
	resize(fd, 80003);
	resize(fd, 100000);
	if (TRY(pwritev2(fd, parts, 2, 0, RWF_APPEND | RWF_DSYNC)) != -1)
		expect(model_size, pattern, 5100);
	forget(fd);
	store(fd, 75000, 10, 6);
	TRY(readahead(fd, 0, 64 * K));
	verify(fd, "truncated");
	SHOW(lseek(fd, 0, SEEK_END));
	resize(fd, 0);
	store(fd, 5, 5, 7);
	verify(fd, "emptied");
	discard(fd);
}

static void mapping(void)
{
	int fd = scratch(0);
	char *map;

	store(fd, 0, 20000, 8);
	resize(fd, 50000);
	map = mmap(NULL, 50000, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (TRY(map) != -1 && model_size == 50000) {
		memcpy(map + 15000, pattern, 35000);
		expect(15000, pattern, 35000);
		TRY(msync(map, 50000, MS_SYNC));
		model[100] = map[100] = 'x';
		TRY(munmap(map, 50000));
	}
	verify_stored(fd, "mapped");
	discard(fd);
}

static void direct(void)
{
	int fd = scratch(0), raw = TRY(open("scratch", O_RDWR | O_DIRECT));
	struct iocb request = { .aio_fildes = raw }, *requests = &request;
	struct io_event event;
	aio_context_t context = 0;

	store(fd, 0, 12 * K, 9);
	TRY(fsync(fd));
	if (raw != -1) {
		store(raw, 8 * K, 64 * K, 4 * K);
		store(raw, 96 * K, 4 * K, 8 * K);
		TRY(syscall(SYS_io_setup, 1, &context));
		request.aio_lio_opcode = IOCB_CMD_PWRITE;
		request.aio_buf = (long)pattern;
		request.aio_nbytes = 8 * K;
		request.aio_offset = 80 * K;
		if (TRY(syscall(SYS_io_submit, context, 1, &requests)) == 1 &&
		    TRY(syscall(SYS_io_getevents, context, 1, 1, &event, NULL)) == 1 &&
		    SHOW(event.res) > 0)
			expect(80 * K, pattern, 8 * K);
		verify(raw, "direct");
		close(raw);
	}
	close(fd);
	fd = TRY(open("scratch", O_RDWR));
	verify_stored(fd, "buffered");
	discard(fd);
}

static void space(void)
{
	struct { struct fiemap map; struct fiemap_extent extents[16]; } layout = {
		.map = { .fm_length = -1, .fm_flags = FIEMAP_FLAG_SYNC, .fm_extent_count = 16 }
	};
	int fd = scratch(0), block = 0;

	store(fd, 0, 96 * K, 10);
	if (!TRY(fallocate(fd, 0, 96 * K, 64 * K)))
		model_size = 160 * K;
	TRY(fallocate(fd, FALLOC_FL_KEEP_SIZE, 160 * K, 32 * K));
	store(fd, 120 * K, 5000, 11);
	TRY(fsync(fd));
	if (!TRY(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 16 * K - 9, 17 * K)))
		memset(model + 16 * K - 9, 0, 17 * K);
	SHOW(lseek(fd, 0, SEEK_HOLE));
	SHOW(lseek(fd, 20 * K, SEEK_DATA));
	if (!TRY(fallocate(fd, FALLOC_FL_ZERO_RANGE, 50000, 20000)))
		memset(model + 50000, 0, 20000);
	if (!TRY(fallocate(fd, FALLOC_FL_INSERT_RANGE, 80 * K, 16 * K))) {
		expect(96 * K, model + 80 * K, model_size - 80 * K);
		memset(model + 80 * K, 0, 16 * K);
	}
	if (!TRY(fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, 32 * K, 16 * K))) {
		model_size -= 16 * K;
		memmove(model + 32 * K, model + 48 * K, sizeof(model) - 48 * K);
	}
	verify_stored(fd, "reshaped");
	if (!TRY(ioctl(fd, FS_IOC_FIEMAP, &layout)))
		SHOW(layout.map.fm_mapped_extents > 0);
	TRY(ioctl(fd, FIBMAP, &block));
	discard(fd);
}

static void copies(void)
{
	struct { struct file_dedupe_range range; struct file_dedupe_range_info to; } same = {
		.range = { .src_length = 16 * K, .dest_count = 1 }
	};
	struct file_clone_range clone = { .src_length = 32 * K, .dest_offset = 64 * K };
	int fd = scratch(0), source, ends[2];
	off_t from = 0, to = 0;

	create("source", 64 * K, 0);
	clone.src_fd = source = TRY(open("source", O_RDONLY));
	if (SHOW(copy_file_range(source, &from, fd, &to, 48 * K, 0)) > 0)
		expect(0, pattern, to);
	same.to.dest_fd = fd;
	if (!TRY(ioctl(source, FIDEDUPERANGE, &same)))
		SHOW(same.to.bytes_deduped);
	if (!TRY(ioctl(fd, FICLONERANGE, &clone)))
		expect(64 * K, pattern, 32 * K);
	store(fd, 70000, 3000, 12);
	TRY(fallocate(fd, FALLOC_FL_UNSHARE_RANGE, 0, 8 * K));
	from = 100;
	if (SHOW(sendfile(fd, source, &from, 6000)) > 0)
		expect(0, pattern + 100, 6000);
	TRY(pipe(ends));
	from = 9;
	to = 100000;
	if (SHOW(splice(source, &from, ends[1], NULL, 9000, 0)) > 0 &&
	    SHOW(splice(ends[0], NULL, fd, &to, 9000, 0)) > 0)
		expect(100000, pattern + 9, to - 100000);
	close(ends[0]);
	close(ends[1]);
	verify_stored(fd, "copied");
	close(source);
	check_file("source", 64 * K, 0);
	TRY(unlink("source"));
	discard(fd);
}

static void xattrs(void)
{
	static const int sizes[] = { 8, 60, 200, 900, 30, 3000, 5000 };
	int fd = scratch(0);
	char name[32];
	long size;

	store(fd, 0, 40, 13);
	if (TRY(fsetxattr(fd, "trusted.a", "1", 1, 0)) &&
	    TRY(fsetxattr(fd, "user.0", "1", 1, 0))) {
		discard(fd);
		return;
	}
	TRY(fsetxattr(fd, "security.note", "2", 1, XATTR_CREATE));
	TRY(fsetxattr(fd, "security.note", "3", 1, XATTR_CREATE));
	TRY(fsetxattr(fd, "user.absent", "4", 1, XATTR_REPLACE));
	for (int i = 0; i < COUNT(sizes); i++) {
		sprintf(name, "user.%d", i % 4);
		if (!TRY(fsetxattr(fd, name, pattern + i, sizes[i], 0)) &&
		    (size = TRY(fgetxattr(fd, name, buffer, 8 * K))) != -1)
			compare(name, size, pattern + i, sizes[i]);
	}
	TRY(fsync(fd));
	SHOW(flistxattr(fd, buffer, 4 * K));
	SHOW(fgetxattr(fd, "user.3", NULL, 0));
	TRY(fgetxattr(fd, "user.3", buffer, 10));
	TRY(fremovexattr(fd, "user.1"));
	TRY(fremovexattr(fd, "user.1"));
	TRY(fremovexattr(fd, "user.3"));
	SHOW(flistxattr(fd, NULL, 0));
	verify(fd, "with attributes");
	discard(fd);
}

static void acls(void)
{
	static const struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[6];
	} acl = { { POSIX_ACL_XATTR_VERSION }, {
		{ ACL_USER_OBJ, 7, -1 }, { ACL_USER, 7, 1000 }, { ACL_GROUP_OBJ, 5, -1 },
		{ ACL_GROUP, 4, 1002 }, { ACL_MASK, 7, -1 }, { ACL_OTHER, 0, -1 },
	} };
	const char *own = "system.posix_acl_access", *inherited = "system.posix_acl_default";

	TRY(mkdir("acl", 0700));
	TRY(setxattr("acl", own, &acl, sizeof(acl), 0));
	TRY(setxattr("acl", inherited, &acl, sizeof(acl), 0));
	TRY(mkdir("acl/below", 0777));
	create("acl/file", 10, 0);
	SHOW(getxattr("acl/file", own, buffer, K));
	SHOW(getxattr("acl/below", inherited, buffer, K));
	TRY(setgroups(0, NULL));
	for (int user = 1000; user < 1002; user++) {
		setfsgid(user);
		setfsuid(user);
		SHOW(faccessat(AT_FDCWD, "acl/file", R_OK, AT_EACCESS));
		setfsuid(0);
		setfsgid(0);
	}
	TRY(chmod("acl/file", 0600));
	describe("acl/file");
	TRY(removexattr("acl", inherited));
	TRY(unlink("acl/file"));
	TRY(rmdir("acl/below"));
	TRY(rmdir("acl"));
}

static int lock(int fd, int command, int type, long start, long length)
{
	struct flock range = { .l_type = type, .l_start = start, .l_len = length };

	if (fcntl(fd, command, &range))
		return -1;
	return command == F_GETLK || command == F_OFD_GETLK ? range.l_type : 0;
}

static void locks(void)
{
	int fd = scratch(0), other = TRY(open("scratch", O_RDWR));

	TRY(lock(fd, F_SETLK, F_WRLCK, 0, 100));
	TRY(lock(fd, F_SETLK, F_RDLCK, 200, 100));
	TRY(lock(fd, F_SETLK, F_UNLCK, 40, 20));
	SHOW(lock(other, F_OFD_GETLK, F_WRLCK, 10, 5));
	SHOW(lock(other, F_OFD_SETLK, F_RDLCK, 70, 5));
	SHOW(lock(other, F_OFD_SETLK, F_RDLCK, 250, 100));
	SHOW(lock(fd, F_GETLK, F_WRLCK, 320, 5));
	TRY(lock(other, F_OFD_SETLK, F_UNLCK, 0, 0));
	TRY(lock(fd, F_SETLK, F_UNLCK, 0, 0));
	TRY(flock(fd, LOCK_SH | LOCK_NB));
	SHOW(flock(other, LOCK_EX | LOCK_NB));
	TRY(flock(fd, LOCK_UN));
	SHOW(flock(other, LOCK_EX | LOCK_NB));
	close(other);
	discard(fd);
}

static void waiter(void)
{
	int fd = scratch(0), status;

	TRY(lock(fd, F_SETLKW, F_WRLCK, 0, 10));
	if (!fork())
		_exit(lock(fd, F_SETLKW, F_WRLCK, 0, 10) || lock(fd, F_SETLK, F_UNLCK, 0, 10));
	// The result is the same if the child is too slow to have to wait.
	usleep(40000);
	TRY(lock(fd, F_SETLK, F_UNLCK, 0, 10));
	TRY(wait(&status));
	SHOW(status);
	discard(fd);
}

static void names(void)
{
	char text[300] = "";
	int fd;

	TRY(mkdir("a", 0755));
	TRY(mkdir("a", 0755));
	TRY(mkdir("b", 0755));
	TRY(mkdir("a/c", 0755));
	create("a/one", 100, 1);
	create("b/two", 200, 2);
	TRY(open("a/one", O_CREAT | O_EXCL, 0644));
	TRY(link("a/one", "b/link"));
	describe("a/one");
	TRY(unlink("b/link"));
	TRY(renameat2(AT_FDCWD, "a/one", AT_FDCWD, "b/two", RENAME_NOREPLACE));
	if (!TRY(renameat2(AT_FDCWD, "a/one", AT_FDCWD, "b/two", RENAME_EXCHANGE))) {
		check_file("a/one", 200, 2);
		TRY(renameat2(AT_FDCWD, "a/one", AT_FDCWD, "b/two", RENAME_EXCHANGE));
	}
	TRY(rename("a/one", "b/two"));
	check_file("b/two", 100, 1);
	if (!TRY(renameat2(AT_FDCWD, "b/two", AT_FDCWD, "a/one", RENAME_WHITEOUT)))
		TRY(rename("a/one", "b/two"));
	TRY(rename("a/c", "b/c"));
	TRY(rename("b", "b/c/d"));
	TRY(rename("b/c", "a"));
	TRY(rmdir("b"));
	TRY(rename("b/two", "b/Größe"));

	memset(text, 'n', 280);
	TRY(mkdir(text, 0755));
	text[100] = '/';
	if (!TRY(symlink(text, "a/long"))) {
		compare("a/long", TRY(readlink("a/long", buffer, K)), text, 280);
		TRY(unlink("a/long"));
	}
	if (!TRY(mknod("a/fifo", S_IFIFO | 0600, 0))) {
		describe("a/fifo");
		TRY(unlink("a/fifo"));
	}
	if (!TRY(mknod("a/null", S_IFCHR | 0600, makedev(1, 3))))
		TRY(unlink("a/null"));
	if ((fd = TRY(open("a", O_RDONLY | O_DIRECTORY))) != -1) {
		TRY(fsync(fd));
		close(fd);
	}
	list("b");
	TRY(unlink("b/Größe"));
	TRY(rmdir("b"));
	TRY(rmdir("a"));
}

// Files that are open but have no name.
static void orphans(void)
{
	int fd = scratch(0);

	store(fd, 0, 9000, 14);
	TRY(unlink("scratch"));
	store(fd, 9000, 100, 15);
	verify(fd, "unlinked");
	close(fd);
	if ((fd = TRY(open(".", O_TMPFILE | O_RDWR, 0600))) == -1)
		return;
	TRY(write(fd, pattern, 2000));
	TRY(linkat(fd, "", AT_FDCWD, "scratch", AT_EMPTY_PATH));
	TRY(fsync(fd));
	check_file("scratch", 2000, 0);
	discard(fd);
}

// A directory that outgrows its first block, and is read in small pieces.
static void entries(void)
{
	int fd, count = 0;
	long size;

	TRY(mkdir("many", 0755));
	for (int i = 0; i < 20; i++)
		create(numbered("many", i), 0, 0);
	fd = TRY(open("many", O_RDONLY | O_DIRECTORY));
	TRY(getdents64(fd, buffer, 400));
	TRY(lseek(fd, 0, SEEK_SET));
	while ((size = TRY(getdents64(fd, buffer, 600))) > 0)
		for (long at = 0; at < size; at += ((struct dirent64 *)(buffer + at))->d_reclen)
			count++;
	SHOW(count);
	close(fd);
	for (int i = 0; i < 20; i++)
		TRY(unlink(numbered("many", i * 7 % 20)));
	TRY(rmdir("many"));
}

static void attributes(void)
{
	const struct timespec times[] = { { 1000000000 }, { 1200000000 } };
	int fd = scratch(0), flags;
	struct fsxattr extended;
	struct statfs usage;
	struct statx s;

	store(fd, 0, 10, 16);
	TRY(fsync(fd));
	TRY(fchmod(fd, 06755));
	TRY(fchown(fd, 1000, 1001));
	TRY(futimens(fd, times));
	describe("scratch");
	if (!TRY(statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_ALL, &s)))
		SHOW(s.stx_mtime.tv_sec);
	if (!TRY(fstatfs(fd, &usage)))
		SHOW(usage.f_namelen);
	if (!TRY(ioctl(fd, FS_IOC_GETFLAGS, &flags))) {
		if (!TRY(ioctl(fd, FS_IOC_SETFLAGS, &(int){ flags | FS_APPEND_FL }))) {
			SHOW(truncate("scratch", 10));
			TRY(ioctl(fd, FS_IOC_SETFLAGS, &flags));
		}
	}
	if (!TRY(ioctl(fd, FS_IOC_FSGETXATTR, &extended))) {
		extended.fsx_xflags |= FS_XFLAG_NOATIME;
		TRY(ioctl(fd, FS_IOC_FSSETXATTR, &extended));
	}
	TRY(ioctl(fd, FS_IOC_GETVERSION, buffer));
	discard(fd);
}

static void handles(void)
{
	struct { struct file_handle head; char bytes[MAX_HANDLE_SZ]; } handle = { 0 };
	int fd = scratch(0), top = TRY(open(".", O_RDONLY)), again, mount;

	store(fd, 0, 500, 17);
	TRY(fsync(fd));
	TRY(name_to_handle_at(top, "scratch", &handle.head, &mount, 0));
	handle.head.handle_bytes = MAX_HANDLE_SZ;
	if (!TRY(name_to_handle_at(top, "scratch", &handle.head, &mount, 0)) &&
	    (again = TRY(open_by_handle_at(top, &handle.head, O_RDONLY))) != -1) {
		verify(again, "by handle");
		close(again);
	}
	close(top);
	discard(fd);
}

// Leaves a tree that only fsync has made durable, for a test of recovery.
static void log_changes(void)
{
	int fd, directory;

	TRY(mkdir("logged", 0755));
	create("logged/old", 9000, 1);
	create("logged/gone", 100, 2);
	create("logged/cut", 50000, 3);
	directory = TRY(open("logged", O_RDONLY));
	TRY(syncfs(directory));
	TRY(rename("logged/old", "logged/renamed"));
	TRY(link("logged/renamed", "logged/link"));
	TRY(unlink("logged/gone"));
	TRY(truncate("logged/cut", 5000));
	TRY(mkdir("logged/below", 0755));
	create("logged/below/new", 30000, 4);
	for (int i = 0; i < 3; i++) {
		const char *files[] = { "logged/renamed", "logged/cut", "logged/below/new" };

		fd = TRY(open(files[i], O_RDWR));
		TRY(fsync(fd));
		close(fd);
	}
	TRY(fsync(directory));
	close(directory);
}

static void replayed(void)
{
	list("logged");
	describe("logged/link");
	check_file("logged/renamed", 9000, 1);
	check_file("logged/cut", 5000, 3);
	check_file("logged/below/new", 30000, 4);
}

static void maintain(void)
{
	struct fstrim_range range = { .len = -1, .minlen = 64 * K };
	int fd = TRY(open(".", O_RDONLY));

	TRY(syncfs(fd));
	if (!TRY(ioctl(fd, FIFREEZE, 0)))
		TRY(ioctl(fd, FITHAW, 0));
	TRY(ioctl(fd, FITRIM, &range));
	TRY(ioctl(fd, FS_IOC_GETFSLABEL, buffer));
	close(fd);
}

static const struct {
	const char *name;
	void (*run)(void);
	int in_all;
} steps[] = {
	{ "fill", fill }, { "read", read_kept }, { "update", update }, { "clear", clear },
	{ "log", log_changes }, { "replayed", replayed }, { "maintain", maintain },
	{ "data", data, 1 }, { "mmap", mapping, 1 }, { "direct", direct, 1 },
	{ "space", space, 1 }, { "copies", copies, 1 }, { "xattrs", xattrs, 1 },
	{ "acls", acls, 1 }, { "locks", locks, 1 }, { "waiter", waiter, 1 },
	{ "names", names, 1 }, { "orphans", orphans, 1 }, { "entries", entries, 1 },
	{ "attributes", attributes, 1 }, { "handles", handles, 1 },
};

static int is_left_out(const char *name, char **words)
{
	for (; *words; words++)
		if (!strncmp(*words, "no-", 3) && !strcmp(*words + 3, name))
			return 1;
	return 0;
}

int main(int count, char **words)
{
	if (count < 3 || chdir(words[1])) {
		fprintf(stderr, "usage: fileops DIRECTORY STEP...\n");
		return 2;
	}
	umask(022);
	make_pattern(pattern, sizeof(pattern));
	for (char **word = words + 2; *word; word++) {
		int known = !strncmp(*word, "no-", 3), all = !strcmp(*word, "all");

		for (int i = 0; i < COUNT(steps); i++) {
			step = steps[i].name;
			if (all ? steps[i].in_all && !is_left_out(step, words) : !strcmp(*word, step)) {
				steps[i].run();
				known = 1;
			}
		}
		if (!known) {
			fprintf(stderr, "fileops: there is no step %s\n", *word);
			return 2;
		}
	}
	printf("%s: done\n", words[1]);
	return 0;
}
