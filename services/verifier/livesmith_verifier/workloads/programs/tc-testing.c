// Runs the tc commands of the kernel's tc-testing cases in one tc process, and lets it print.
//
//   tc-testing FILE.json...
//
// The cases' own driver starts several processes for each case, which is too slow under emulation.
// Cases that need a shell, or that tc refuses before it asks the kernel, are left out. The devices
// dummy0 (for $DUMMY), dev1, dev2 and eth (with several queues) must exist.
#define _GNU_SOURCE
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const char *const variables[][2] = {
	{ "$DUMMY", "dummy0" }, { "$DEV1", "dev1" }, { "$DEV2", "dev2" }, { "$ETH", "eth" },
};

static char commands[1 << 16];
static bool usable;

static void append(const char *text, size_t size)
{
	if (strlen(commands) + size < sizeof(commands))
		strncat(commands, text, size);
	else
		usable = false;
}

static void add_command(const char *text)
{
	if (strncmp(text, "$TC ", 4)) {
		// Devices are made beforehand.
		usable &= !strncmp(text, "$IP link ", 9) || strstr(text, "netdevsim") || !*text;
		return;
	}
	for (text += 4; *text == '-'; text += strspn(text, " "))
		text += strcspn(text, " ");
	while (*text) {
		size_t size = strcspn(text, "$`|&;"), i = 0;

		append(text, size);
		if (!*(text += size))
			break;
		while (i < 4 && strncmp(text, variables[i][0], strlen(variables[i][0])))
			i++;
		if (i == 4) {
			usable = false;
			return;
		}
		append(variables[i][1], strlen(variables[i][1]));
		text += strlen(variables[i][0]);
	}
	append("\n\n", 2);
}

static void read_string(FILE *json, char *text, size_t room)
{
	size_t size = 0;

	for (int c; (c = getc(json)) != EOF && c != '"';) {
		if (c == '\\')
			c = getc(json);
		if (size + 1 < room)
			text[size++] = c;
	}
	text[size] = 0;
}

static void convert(FILE *json, FILE *batch)
{
	char key[64] = "", text[8192];
	bool at_key = false;
	int depth = 0;

	for (int c; (c = getc(json)) != EOF;) {
		if (c == '[' || c == '{') {
			if (++depth == 2) {
				*commands = 0;
				usable = at_key = true;
			}
		} else if (c == ']' || c == '}') {
			if (depth-- == 2 && usable)
				fputs(commands, batch);
		} else if (c == ',') {
			at_key = depth == 2;
		} else if (c == '"' && at_key) {
			read_string(json, key, sizeof(key));
			at_key = false;
		} else if (c == '"') {
			read_string(json, text, sizeof(text));
			if (!strcmp(key, "expExitCode"))
				usable &= !strcmp(text, "0") || !strcmp(text, "2");
			else if (!strcmp(key, "setup") || !strcmp(key, "cmdUnderTest") ||
				 !strcmp(key, "verifyCmd") || !strcmp(key, "teardown"))
				add_command(text);
		}
	}
}

int main(int argc, char **argv)
{
	FILE *batch = fdopen(memfd_create("batch", 0), "w");
	char blank;

	if (!batch)
		err(1, "batch");
	fputs("\n", batch);
	for (int i = 1; i < argc; i++) {
		FILE *json = fopen(argv[i], "r");

		if (!json)
			err(1, "%s", argv[i]);
		convert(json, batch);
		fclose(json);
	}
	rewind(batch);
	dup2(fileno(batch), 0);
	// On some errors tc exits. The next one goes on after the blank line that follows.
	while (read(0, &blank, 1) == 1)
		if (system("exec tc -force -batch -") < 0)
			err(1, "tc");
	return 0;
}
