// rewrite-settings PATH...: reads each file of /proc/sys or /sys under the paths, and writes back
// what it read, as restoring a saved configuration does. Prints counts, and what did not stay.
#define _GNU_SOURCE
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int unreadable, read_only, refused, written;

static long read_setting(const char *path, char *value, size_t room)
{
	int fd = open(path, O_RDONLY);
	long size = fd < 0 ? -1 : read(fd, value, room - 1);

	close(fd);
	value[size < 0 ? 0 : size] = 0;
	return size;
}

static int rewrite(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	char before[4096], after[4096];

	if (kind != FTW_F || !strcmp(path + place->base, "uevent"))
		return 0;
	long size = read_setting(path, before, sizeof(before));

	if (size < 0) {
		unreadable++;
		return 0;
	}
	if (!(status->st_mode & S_IWUSR)) {
		read_only++;
		return 0;
	}
	int fd = open(path, O_WRONLY);

	if (write(fd, before, size) < 0)
		refused++;
	else
		written++;
	close(fd);
	read_setting(path, after, sizeof(after));
	if (strcmp(before, after))
		printf("%s changed\n", path);
	return 0;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		unreadable = read_only = refused = written = 0;
		if (nftw(argv[i], rewrite, 16, FTW_PHYS)) {
			perror(argv[i]);
			return 1;
		}
		printf("%s: %d written, %d refused, %d read-only, %d unreadable\n", argv[i], written,
		       refused, read_only, unreadable);
	}
	return 0;
}
