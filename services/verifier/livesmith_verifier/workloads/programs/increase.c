// Copies a listing, with each number after "packets" or "bytes" replaced by its increase.
//
//   nft list ruleset | increase FILE
//
// FILE keeps the numbers of the last listing, which must have had the same counters in that order.
#include <ctype.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_COUNTERS 8192

int main(int argc, char **argv)
{
	static long long last[MAX_COUNTERS];
	size_t count = 0, room = 0;
	char *line = NULL;
	int fd;

	if (argc != 2)
		errx(2, "usage: increase FILE");
	fd = open(argv[1], O_RDWR | O_CREAT, 0600);
	if (fd < 0 || read(fd, last, sizeof(last)) < 0)
		err(1, "%s", argv[1]);
	while (getline(&line, &room, stdin) > 0)
		for (char *at = line; *at;) {
			int word = !strncmp(at, "packets ", 8) ? 8 : !strncmp(at, "bytes ", 6) ? 6 : 0;
			long long now;

			if (!word || !isdigit(at[word])) {
				putchar(*at++);
				continue;
			}
			if (count == MAX_COUNTERS)
				errx(1, "too many counters");
			printf("%.*s", word, at);
			now = strtoll(at + word, &at, 10);
			printf("%lld", now - last[count]);
			last[count++] = now;
		}
	if (pwrite(fd, last, count * sizeof(*last), 0) < 0)
		err(1, "%s", argv[1]);
	return 0;
}
