// Hashes, ciphers, AEADs and random generators of the crypto API, through AF_ALG sockets.
// options: CRYPTO_USER_API_HASH CRYPTO_USER_API_SKCIPHER CRYPTO_USER_API_AEAD CRYPTO_USER_API_RNG
#include "algorithms.h"

#include <linux/aio_abi.h>

static struct algorithm standing[] = {
	{"hash", "sha256"}, {"hash", "hmac(sha1)", 20}, {"hash", "cmac(aes)", 16},
	{"skcipher", "cbc(aes)", 16, 16}, {"skcipher", "ctr(aes)", 32, 16},
	{"skcipher", "xts(aes)", 32, 16}, {"aead", "gcm(aes)", 16, 12, 16},
	{"aead", "authenc(hmac(sha256),cbc(aes))", 16, 16, 16},
	{"aead", "authencesn(hmac(sha1),cbc(aes))", 16, 16, 12}, {"rng", "drbg_nopr_hmac_sha256", 32},
	// It outranks what it wraps, so it wraps what other workloads do not use.
	{"aead", "pcrypt(authenc(hmac(sha224-generic),cbc(aes-generic)))", 16, 16, 14},
};

void make(void)
{
	EACH(algorithm, standing)
		open_algorithm(algorithm);
}

// A message that is spliced in, and whose result is read by aio.
static void spliced_and_asynchronous(struct algorithm *algorithm)
{
	int pipes[2], length = 2 * PAGE, hash = !algorithm->iv_size;
	struct iocb request = {.aio_fildes = algorithm->operation, .aio_buf = ADDRESS(output),
			       .aio_nbytes = length + algorithm->tag_size};
	struct io_event event = {0};
	static aio_context_t context;

	if (!context)
		TRY(syscall(SYS_io_setup, 2, &context));
	TRY(pipe(pipes));
	TRY(vmsplice(pipes[1], &(struct iovec){input + 16, length}, 1, 0));
	if (!hash)
		TRY(submit(algorithm, ALG_OP_ENCRYPT, input, 0, MSG_MORE));
	TRY(splice(pipes[0], NULL, algorithm->operation, NULL, length, 0));
	TRY(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}));
	UNTIL(syscall(SYS_io_getevents, context, 1, 1, &event, &(struct timespec){1}) == 1);
	printf("%s spliced: %lld bytes, %08x\n", algorithm->name, event.res, digest(output, event.res));
	close(pipes[0]), close(pipes[1]);
}

void use(void)
{
	EACH(algorithm, standing)
		exercise(algorithm);
	for (int i = 0; i < 9; i += 3) {
		struct algorithm brief = standing[i + !i];
		open_algorithm(&brief);
		exercise(&brief);
		spliced_and_asynchronous(&brief);
		SHOW(setsockopt(brief.transform, SOL_ALG, ALG_SET_KEY, input, 16));
		close_algorithm(&brief);
	}

	// A socket that is accepted before it has a key.
	int transform = TRY(socket(AF_ALG, SOCK_SEQPACKET, 0));
	TRY(bind(transform, (void *)&(struct sockaddr_alg){AF_ALG, "skcipher", 0, 0, "cbc(aes)"}, 88));
	int early = TRY(accept(transform, NULL, NULL));
	SHOW(write(early, input, 16));
	SHOW(setsockopt(transform, SOL_ALG, ALG_SET_KEY, input, 5));
	SHOW(setsockopt(transform, SOL_ALG, ALG_SET_KEY, input, 16));
	SHOW(recv(early, output, 16, MSG_DONTWAIT));
	close(transform), close(early);
}

void destroy(void)
{
	EACH(algorithm, standing)
		close_algorithm(algorithm);
}
