// Each of many hashes, ciphers and templates, once, with its result checked by the way back.
// options: CRYPTO_USER_API_HASH CRYPTO_USER_API_SKCIPHER CRYPTO_USER_API_AEAD CRYPTO_USER_API_RNG
#include "algorithms.h"

#include <linux/cryptouser.h>
#include <linux/netlink.h>

// cryptd() outranks what it wraps, so it wraps what other workloads do not use.
static struct algorithm algorithms[] = {
	{"hash", "md5"}, {"hash", "sha224"}, {"hash", "sha512-generic"}, {"hash", "sha3-256"},
	{"hash", "blake2b-256", 16}, {"hash", "rmd160"}, {"hash", "crc32c"}, {"hash", "xxhash64", 8},
	{"hash", "ghash", 16}, {"hash", "poly1305"}, {"hash", "xcbc(aes)", 16},
	{"hash", "cbcmac(aes)", 16}, {"hash", "michael_mic", 8}, {"hash", "cryptd(rmd160-generic)"},
	{"skcipher", "ecb(aes)", 24}, {"skcipher", "cts(cbc(aes))", 16, 16},
	{"skcipher", "lrw(aes)", 32, 16}, {"skcipher", "cfb(aes)", 16, 16},
	{"skcipher", "ofb(aes)", 16, 16}, {"skcipher", "pcbc(fcrypt)", 8, 8},
	{"skcipher", "rfc3686(ctr(aes))", 20, 8}, {"skcipher", "essiv(cbc(aes),sha256)", 16, 16},
	{"skcipher", "cbc(des3_ede)", 24, 8}, {"skcipher", "cbc(twofish)", 16, 16},
	{"skcipher", "ecb(cipher_null)"}, {"skcipher", "xchacha20", 32, 32},
	{"skcipher", "adiantum(xchacha12,aes)", 32, 32}, {"skcipher", "cryptd(cbc(twofish-generic))", 16, 16},
	{"aead", "ccm(aes)", 16, 16, 8}, {"aead", "rfc4309(ccm(aes))", 19, 8, 16},
	{"aead", "rfc4543(gcm(aes))", 20, 8, 16}, {"aead", "rfc7539(chacha20,poly1305)", 32, 12, 16},
	{"aead", "rfc7539esp(chacha20,poly1305)", 36, 8, 16}, {"aead", "aegis128", 16, 16, 16},
	{"aead", "cryptd(aegis128-generic)", 16, 16, 16}, {"rng", "drbg_pr_sha256", 32},
	{"rng", "drbg_nopr_ctr_aes128", 32}, {"rng", "ansi_cprng", 48},
};

static void list_by_netlink(void)
{
	static char answer[1 << 16];
	struct {
		struct nlmsghdr header;
		struct crypto_user_alg algorithm;
	} request = {{sizeof request, CRYPTO_MSG_GETALG, NLM_F_REQUEST | NLM_F_DUMP}};
	int link = TRY(socket(AF_NETLINK, SOCK_RAW, NETLINK_CRYPTO)), found = 0;
	long size;

	TRY(write(link, &request, sizeof request));
	while ((size = recv(link, answer, sizeof answer, MSG_DONTWAIT)) > 0)
		found |= !!memmem(answer, size, "sha256-generic", 14);
	SHOW(found);
	request.header.nlmsg_flags = NLM_F_REQUEST;
	strcpy(request.algorithm.cru_driver_name, "aes-generic");
	TRY(write(link, &request, sizeof request));
	SHOW(recv(link, answer, sizeof answer, MSG_DONTWAIT));
}

void use(void)
{
	EACH(algorithm, algorithms) {
		open_algorithm(algorithm);
		exercise(algorithm);
		close_algorithm(algorithm);
	}
	list_by_netlink();
	SHOW(!strstr(contents("/proc/crypto"), "blocksize"));
}
