// Drives one algorithm of the kernel's crypto API through AF_ALG, and prints digests of its results.
#pragma once
#include "steps.h"

#include <linux/if_alg.h>

struct algorithm {
	const char *type, *name;
	int key_size, iv_size, tag_size;
	int transform, operation;
};

static char input[4 * PAGE] __attribute__((aligned(PAGE))), output[4 * PAGE], again[4 * PAGE];

static inline int open_algorithm(struct algorithm *algorithm)
{
	struct sockaddr_alg address = {AF_ALG};
	// The key of authenc() starts with the length of the cipher's part.
	uint8_t key[128] = {8, 0, 1, 0, 0, 0, 0, algorithm->key_size};
	int header = strstr(algorithm->name, "authenc") ? 8 + 20 : 0;

	fill(input, sizeof input, 1);
	fill(key + (header ? 8 : 0), 100, 2);
	strcpy((char *)address.salg_type, algorithm->type);
	strcpy((char *)address.salg_name, algorithm->name);
	int transform = algorithm->transform = TRY(socket(AF_ALG, SOCK_SEQPACKET, 0));
	if (bind(transform, (void *)&address, sizeof address) < 0) {
		printf("%s: %s\n", algorithm->name, outcome(-1));
		return algorithm->operation = -1;
	}
	if (algorithm->key_size)
		TRY(setsockopt(transform, SOL_ALG, ALG_SET_KEY, key, header + algorithm->key_size));
	if (algorithm->tag_size)
		TRY(setsockopt(transform, SOL_ALG, ALG_SET_AEAD_AUTHSIZE, NULL, algorithm->tag_size));
	return algorithm->operation = TRY(accept(transform, NULL, NULL));
}

static inline void close_algorithm(struct algorithm *algorithm)
{
	close(algorithm->transform);
	close(algorithm->operation);
}

static inline long submit(struct algorithm *algorithm, int direction, char *data, int length, int flags)
{
	uint32_t values[3][10] = {{direction}, {algorithm->iv_size, 3, 5}, {algorithm->tag_size ? 16 : 0}};
	int types[] = {ALG_SET_OP, ALG_SET_IV, ALG_SET_AEAD_ASSOCLEN};
	char control[3 * CMSG_SPACE(sizeof *values)] __attribute__((aligned(8))) = {0};
	struct iovec parts[] = {{data, length / 3}, {data + length / 3, length - length / 3}};
	struct msghdr message = {NULL, 0, parts, 2, control, sizeof control};

	for (int i = 0; i < 3; i++) {
		struct cmsghdr *header = (void *)(control + i * CMSG_SPACE(sizeof *values));
		*header = (struct cmsghdr){CMSG_LEN(sizeof *values), SOL_ALG, types[i]};
		memcpy(CMSG_DATA(header), values[i], sizeof *values);
	}
	return sendmsg(algorithm->operation, &message, flags);
}

static inline long transform(struct algorithm *algorithm, int direction, char *from, int length, char *to)
{
	int room = length + (direction == ALG_OP_ENCRYPT ? 1 : -1) * algorithm->tag_size;

	if (submit(algorithm, direction, from, length - 8, MSG_MORE) < 0 ||
	    write(algorithm->operation, from + length - 8, 8) < 0)
		return -1;
	return readv(algorithm->operation, (struct iovec[]){{to, 21}, {to + 21, room - 21}}, 2);
}

static inline void exercise(struct algorithm *algorithm)
{
	int lengths[] = {48, PAGE + 208}, operation = algorithm->operation;
	char line[256] = "";

	if (operation < 0)
		return;
	EACH(length, lengths) {
		long got;
		if (!strcmp(algorithm->type, "rng")) {
			strcat(line, text(" %ld bytes", read(operation, output, *length)));
		} else if (!strcmp(algorithm->type, "hash")) {
			// Half way, the state is copied to a second socket, which must come to the same.
			TRY(send(operation, input, 33, MSG_MORE));
			int copy = accept(operation, NULL, NULL);
			TRY(write(operation, input + 33, *length));
			got = read(operation, output, 64);
			int same = write(copy, input + 33, *length) > 0 && read(copy, again, 64) == got &&
				   !memcmp(output, again, got);
			strcat(line, text(" %08x %s", digest(output, got), same ? "copied" : "not copied"));
			close(copy);
		} else if ((got = transform(algorithm, ALG_OP_ENCRYPT, input, *length, output)) < 0) {
			strcat(line, text(" %s", outcome(got)));
		} else {
			strcat(line, text(" %08x", digest(output, got)));
			long back = transform(algorithm, ALG_OP_DECRYPT, output, got, again);
			strcat(line, back == *length && !memcmp(input, again, back) ? " and back" : " lost");
			output[30] ^= 1;
			if (algorithm->tag_size)
				strcat(line, text(", altered %s",
					outcome(transform(algorithm, ALG_OP_DECRYPT, output, got, again))));
		}
	}
	printf("%s:%s\n", algorithm->name, line);
}
