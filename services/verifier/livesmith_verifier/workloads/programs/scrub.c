// scrub [WORD...]: copies the output of `ip`, `bridge` and their like without what varies: device
// indexes, carrier state, random MAC addresses, timers, and the value after each WORD.
#define _GNU_SOURCE
#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static const char *const varying[] = {
	"expires", "link-netnsid", "permaddr", "valid_lft", "preferred_lft", "idle_time", "age",
	"unbalanced_time", "link/tunnel6", "link/gre6", NULL,
};

static bool among(const char *word, const char *const *words)
{
	for (; *words; words++)
		if (!strcmp(word, *words))
			return true;
	return false;
}

// Workloads give their own devices addresses that start with 02:00:00.
static bool is_random_mac(const char *word)
{
	return strlen(word) == 17 && word[2] == ':' && word[5] == ':' && word[14] == ':' &&
	       strchr("26ae", word[1]) && strncmp(word, "02:00:00", 8);
}

static void scrub(char *line, const char *const *named)
{
	size_t digits = strspn(line, "0123456789");
	bool is_device = digits && !strncmp(line + digits, ": ", 2);
	const char *previous = "";

	for (char *word = strtok(is_device ? line + digits + 2 : line, " \t\n"); word;
	     previous = word, word = strtok(NULL, " \t\n")) {
		char *peer = strstr(word, "@if");

		if (peer && isdigit(peer[3]))
			*peer = 0;
		if ((is_device && word[0] == '<') || !strcmp(word, "linkdown"))
			continue;
		bool hidden = among(previous, varying) || among(previous, named) ||
			      strstr(previous, "_timer") || is_random_mac(word) ||
			      (is_device && !strcmp(previous, "state"));

		printf("%s%s", *previous ? " " : "", hidden ? "*" : word);
	}
	putchar('\n');
}

int main(int argc, char **argv)
{
	char *line = NULL;
	size_t room = 0;

	while (getline(&line, &room, stdin) > 0)
		scrub(line, (const char *const *)argv + 1);
	return 0;
}
