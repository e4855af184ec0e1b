// What the programs that work on disks and on files share: their messages, and their test data.
#pragma once
#include <errno.h>
#include <stdio.h>
#include <string.h>

#define K 1024
#define TRY(call) report(#call, (long)(call), 0)
#define SHOW(call) report(#call, (long)(call), 1)
#define ALIGNED __attribute__((aligned(4096)))

static const char *step;

static long report(const char *call, long value, int always)
{
	if (value == -1)
		printf("%s: %s: %s\n", step, call, strerrorname_np(errno));
	else if (always)
		printf("%s: %s = %ld\n", step, call, value);
	return value;
}

// Compressible, but no two blocks are alike.
static void make_pattern(char *pattern, size_t size)
{
	unsigned long *words = (unsigned long *)pattern, state = 1;

	for (unsigned i = 0; i < size / 8; i++) {
		state = state * 6364136223846793005UL + 1442695040888963407UL;
		words[i] = i % 4 ? 0x2020202020202020UL + i / 64 : state;
	}
}
