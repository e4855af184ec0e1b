// Kernel TLS connections of each version and cipher, read and written in every supported way.
// options: TLS VETH CRYPTO_CRYPTD CRYPTO_USER_API_AEAD
#include "network.h"

#include <linux/if_alg.h>
#include <linux/tls.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>

static const struct suite {
	const char *name;
	int version, cipher, size;
} suites[] = {
#define SUITE(version, CIPHER, cipher) { #version " " #cipher, TLS_##version##_VERSION, \
	TLS_CIPHER_##CIPHER, sizeof(struct tls12_crypto_info_##cipher) }
	SUITE(1_2, AES_GCM_128, aes_gcm_128),
	SUITE(1_3, AES_GCM_128, aes_gcm_128),
	SUITE(1_3, AES_GCM_256, aes_gcm_256),
	SUITE(1_2, CHACHA20_POLY1305, chacha20_poly1305),
	SUITE(1_3, CHACHA20_POLY1305, chacha20_poly1305),
	SUITE(1_2, AES_CCM_128, aes_ccm_128),
};
static struct pair pairs[LENGTH(suites)];
static int listener;

static void set_key(int fd, int direction, const struct suite *suite, int filler)
{
	union {
		struct tls_crypto_info info;
		char bytes[128];
	} key, copy;

	memset(&key, filler, sizeof(key));
	key.info = (struct tls_crypto_info){ suite->version, suite->cipher };
	if (TRY(setsockopt(fd, SOL_TLS, direction, &key, suite->size)) < 0)
		return;
	TRY(getsockopt(fd, SOL_TLS, direction, &copy, &(socklen_t){ suite->size }));
	if (memcmp(&key, &copy, suite->size))
		printf("%s: another key was read back\n", suite->name);
}

static void secure(int fd, const struct suite *suite)
{
	SET(fd, SOL_TCP, TCP_NODELAY, 1);
	SET_TEXT(fd, SOL_TCP, TCP_ULP, "tls");
	set_key(fd, TLS_TX, suite, 7);
	set_key(fd, TLS_RX, suite, 7);
}

static struct pair secure_pair(const struct suite *suite, const char *address)
{
	struct pair pair = stream_pair(0, listener, address, 443);

	secure(pair.client, suite);
	secure(pair.server, suite);
	return pair;
}

static void send_record(int fd, unsigned char type, int size)
{
	TRY(send_with(fd, size, 0, NULL, 0, CONTROLS(CONTROL(SOL_TLS, TLS_SET_RECORD_TYPE, type))));
}

static void read_and_write(struct pair pair)
{
	int from = pair.client, to = pair.server;

	// One record from several writes, then one read over several records.
	TRY(send(from, pattern(), 100, MSG_MORE));
	TRY(send(from, pattern() + 100, 200, MSG_MORE));
	TRY(send(from, pattern() + 300, 300, 0));
	TRY(send(from, pattern() + 600, 400, 0));
	judge("peek", recv(to, inbox(), 50, MSG_PEEK));
	judge("long peek", recv(to, inbox(), 1000, MSG_PEEK | MSG_WAITALL));
	TRY(recv(to, inbox(), 10, 0));
	judge("rest", 10 + recv(to, inbox() + 10, 990, MSG_WAITALL));
	SHOW(recv(to, inbox(), 10, MSG_DONTWAIT));

	struct iovec out[8], in[8];

	for (int i = 0; i < 8; i++) {
		out[i] = (struct iovec){ pattern() + i * 700, 700 };
		in[i] = (struct iovec){ inbox() + i * 700, 700 };
	}
	TRY(writev(from, out, 8));
	judge("vectors", readv(to, in, 8));

	// Pages from a pipe and a file, and a record that is spliced in two parts.
	splice_out(from, 9000);
	splice_in("splice", to, 9000);
	TRY(send(from, pattern(), 2000, 0));
	splice_in("partial splice", to, 500);
	SHOW(recv(to, inbox(), 1500, MSG_WAITALL));
	int file = TRY(open("page", O_RDONLY));

	SHOW(sendfile(from, file, NULL, 20000));
	expect("sendfile", to, 20000);
	close(file);

	// Records of other types come one to a read, with their type.
	TRY(send(from, pattern(), 30, MSG_MORE));
	send_record(from, 22, 40);
	send_record(from, 21, 2);
	send_record(from, 23, 60);
	receive_with("data", to, 0);
	receive_with("peeked handshake", to, MSG_PEEK);
	receive_with("handshake", to, 0);
	receive_with("alert", to, 0);
	receive_with("data", to, 0);

	SET(to, SOL_SOCKET, SO_RCVLOWAT, 200);
	TRY(send(from, pattern(), 120, 0));
	TRY(send(from, pattern() + 120, 80, 0));
	judge("low-water mark", recv(to, inbox(), 4000, 0));
	SET(to, SOL_SOCKET, SO_RCVLOWAT, 1);
	SHOW(send(from, pattern(), 0, 0));
	SHOW(send(from, pattern(), 1, MSG_OOB));
}

// The records pass through a plain socket, which hands them on in pieces as a slow path would.
static void records_in_pieces(const struct suite *suite)
{
	struct pair first = stream_pair(0, listener, "10.0.0.2", 443);
	struct pair second = stream_pair(0, listener, "10.0.0.2", 443);
	static char records[8192];

	secure(first.client, suite);
	secure(second.server, suite);
	SET(second.client, SOL_TCP, TCP_NODELAY, 1);
	TRY(send(first.client, pattern(), 3000, 0));
	TRY(send(first.client, pattern() + 3000, 2000, 0));
	TRY(shutdown(first.client, SHUT_WR));
	int size = SHOW(recv(first.server, records, sizeof(records), MSG_WAITALL));

	for (int at = 0, piece = 3; at < size; at += piece, piece = 700)
		TRY(send(second.client, records + at, size - at < piece ? size - at : piece, 0));
	expect("pieces", second.server, 5000);
	close_pair(first);
	close_pair(second);
}

static void short_lived(void)
{
	struct pair pair = stream_pair(0, listener, "fd00::2", 443);
	int unconnected = socket_in(NULL, AF_INET, SOCK_STREAM, 0);

	SET_TEXT(unconnected, SOL_TCP, TCP_ULP, "tls");
	close(unconnected);

	// Data that arrived before the receiver had its key, then options of a keyed socket.
	secure(pair.client, &suites[1]);
	TRY(send(pair.client, pattern(), 700, 0));
	ready(pair.server, POLLIN);
	secure(pair.server, &suites[1]);
	expect("early record", pair.server, 700);
	OPTION(pair.client, SOL_TLS, TLS_TX_ZEROCOPY_RO, 1);
	OPTION(pair.server, SOL_TLS, TLS_RX_EXPECT_NO_PAD, 1);
	set_key(pair.client, TLS_TX, &suites[1], 7);
	SET(pair.client, SOL_SOCKET, SO_SNDBUF, 4096);
	transfer("small buffer", pair.client, pair.server, 60000);
	send_record(pair.client, 21, 2);
	receive_with("alert without padding", pair.server, 0);
	TRY(send(pair.client, pattern(), 10, MSG_MORE));
	close(pair.client);
	SHOW(recv(pair.server, inbox(), 10, 0));
	close(pair.server);

	// A receiver whose buffer cannot hold a whole record.
	int narrow = socket_in(NULL, AF_INET, SOCK_STREAM, 0);

	SET(narrow, SOL_SOCKET, SO_RCVBUF, 6000);
	pair = join(narrow, listener, "10.0.0.2", 443);
	secure(pair.client, &suites[0]);
	secure(pair.server, &suites[0]);
	transfer("narrow window", pair.server, pair.client, 40000);
	close_pair(pair);

	// The two ends disagree about the key.
	pair = stream_pair(0, listener, "10.0.0.2", 443);
	secure(pair.client, &suites[0]);
	SET_TEXT(pair.server, SOL_TCP, TCP_ULP, "tls");
	set_key(pair.server, TLS_RX, &suites[0], 8);
	pass_message("wrong key", pair.client, pair.server, 100);
	close_pair(pair);
}

// From now on a work queue runs AES-CCM, and answers later, as an accelerator would. The request
// makes the algorithm, which takes the plain one's name, so the bind itself finds nothing.
static void offload_ccm(void)
{
	struct sockaddr_alg wanted = { AF_ALG, "aead", .salg_name = "cryptd(ccm(aes))" };
	int fd = socket_in(NULL, AF_ALG, SOCK_SEQPACKET, 0);

	if (!lines_with("/proc/crypto", "cryptd(ccm") && bind(fd, (void *)&wanted, sizeof(wanted)) &&
	    errno != ENOENT)
		perror("cryptd");
	SHOW(lines_with("/proc/crypto", "cryptd(ccm") > 0);
	close(fd);
}

void make(void)
{
	int file = TRY(open("page", O_WRONLY | O_CREAT, 0600));

	TRY(write(file, pattern(), 20000));
	close(file);
	offload_ccm();
	sh("peer_up");
	listener = listening("peer", 0, "::", 443);
	for (int i = 0; i < LENGTH(suites); i++)
		pairs[i] = secure_pair(&suites[i], i % 2 ? "fd00::2" : "10.0.0.2");
}

void use(void)
{
	for (int i = 0; i < LENGTH(suites); i++)
		both_ways(suites[i].name, pairs[i], 18000);
	for (int i = 0; i < 2; i++) {
		read_and_write(pairs[i]);
		records_in_pieces(&suites[i]);
	}
	read_and_write(pairs[LENGTH(suites) - 1]);
	short_lived();
	sh("ss -Htni state established | grep -o 'tls version: ...' | sort -u");
	SHOW(lines_with("/proc/net/tls_stat", "TlsCurr"));
}

void destroy(void)
{
	for (int i = 0; i < LENGTH(suites); i++) {
		TRY(send(pairs[i].client, pattern(), 100, 0));
		judge("left unread", recv(pairs[i].server, inbox(), 10, 0));
		close_pair(pairs[i]);
	}
	close(listener);
	sh("grep TlsCurr /proc/net/tls_stat; peer_down");
}
