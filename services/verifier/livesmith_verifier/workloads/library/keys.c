// Keyrings full of keys that are searched, linked, moved, revoked and charged to their owner.
// options: KEYS
#include "steps.h"

#include <linux/keyctl.h>

enum { KEYS = 60 };
static int session, rings[3], keys[KEYS];
static char buffer[4096];

#define KEY(operation, ...) keyctl(KEYCTL_##operation, (long[5]){__VA_ARGS__})
#define TEXT(pointer) ((long)(pointer))

static long keyctl(int operation, const long *arguments)
{
	return syscall(SYS_keyctl, operation, arguments[0], arguments[1], arguments[2], arguments[3]);
}

static int add(const char *type, const char *name, const char *payload, int ring)
{
	return syscall(SYS_add_key, type, name, payload, payload ? strlen(payload) : 0, ring);
}

static void show_key(const char *title, int key)
{
	long length = KEY(READ, key, TEXT(buffer), sizeof buffer);

	printf("%s: %.*s\n", title, length < 0 ? 20 : (int)length, length < 0 ? outcome(-1) : buffer);
}

static long keys_in(int ring)
{
	return KEY(READ, ring, TEXT(buffer), sizeof buffer) / 4;
}

// The fourth column of the user's line in /proc/key-users, or with `bytes` the fifth.
static int charged(int bytes)
{
	const char *line = strstr(contents("/proc/key-users"), text("%d:", ORDINARY_USER));
	int numbers[2] = {0, 0};

	if (line)
		sscanf(line, "%*d: %*d %*d/%*d %d/%*d %d", numbers, numbers + 1);
	return numbers[bytes];
}

void make(void)
{
	session = TRY(KEY(JOIN_SESSION_KEYRING, TEXT(ID)));
	for (int i = 0; i < 3; i++)
		rings[i] = TRY(add("keyring", text("ring %d", i), NULL, i ? rings[i - 1] : session));
	for (int i = 0; i < KEYS; i++) {
		keys[i] = TRY(add("user", text("key %d", i), text("payload %d", i * i), rings[i % 3]));
		if (i % 6 == 0)
			TRY(KEY(CHOWN, keys[i], ORDINARY_USER, -1));
	}
	printf("charged %d keys, %d bytes\n", charged(0), charged(1));
}

static void standing_keys(void)
{
	int found = 0;

	for (int i = 0; i < KEYS; i++)
		found += KEY(SEARCH, session, TEXT("user"), TEXT(text("key %d", i))) == keys[i];
	SHOW(found);
	SHOW(syscall(SYS_request_key, "user", "key 8", NULL, 0) == keys[8]);
	SHOW(syscall(SYS_request_key, "user", "missing", NULL, 0));
	SHOW(KEY(UPDATE, keys[6], TEXT("something much longer"), 21));
	show_key("updated", keys[6]);
	printf("charged %d keys, %d bytes\n", charged(0), charged(1));
	SHOW(add("user", "key 6", "payload 36", rings[0]) == keys[6]);
	for (int i = 1; i < KEYS; i += 3)
		TRY(KEY(MOVE, keys[i], rings[1], rings[2], KEYCTL_MOVE_EXCL));
	printf("%ld and %ld keys\n", keys_in(rings[1]), keys_in(rings[2]));
	for (int i = 1; i < KEYS; i += 3)
		TRY(KEY(LINK, keys[i], rings[1]) | KEY(UNLINK, keys[i], rings[2]));
	SHOW(KEY(LINK, rings[0], rings[2]));
	SHOW(KEY(UNLINK, keys[0], rings[2]));
	SHOW(KEY(LINK, keys[0], keys[1]));
	TRY(KEY(DESCRIBE, keys[5], TEXT(buffer), sizeof buffer));
	printf("%s\n", buffer);
	SHOW(KEY(GET_SECURITY, keys[5], TEXT(buffer), sizeof buffer));
	SHOW(!strstr(contents("/proc/keys"), "key 59"));
}

static void short_lived_keys(void)
{
	int ring = TRY(add("keyring", "brief", NULL, KEY_SPEC_PROCESS_KEYRING));
	int first = TRY(add("user", "first", "one", ring));
	int second = TRY(add("user", "second", "two", KEY_SPEC_THREAD_KEYRING));

	show_key("logon", TRY(add("logon", "service:name", "hidden", ring)));
	SHOW(add("logon", "no-prefix", "hidden", ring));
	SHOW(KEY(SET_TIMEOUT, first, 1000));
	SHOW(KEY(REVOKE, first));
	show_key("revoked", first);
	SHOW(KEY(SETPERM, second, 0x01010000));
	show_key("unreadable", second);
	SHOW(KEY(INVALIDATE, TRY(add("user", "third", "three", ring))));

	// An encrypted key is exported, and loaded again under another name.
	TRY(add("user", "master", "0123456789abcdef0123456789abcdef", ring));
	int sealed = add("encrypted", "sealed", "new user:master 32", ring);
	long length = SHOW(KEY(READ, sealed, TEXT(buffer), sizeof buffer));
	printf("loaded: %s\n", outcome(add("encrypted", "again", text("load %.*s", (int)length, buffer), ring)));
	printf("updated: %s\n", outcome(KEY(UPDATE, sealed, TEXT("update user:master"), 18)));

	char prime[257] = "";
	memset(prime, 0xfb, 256);
	struct keyctl_dh_params numbers = {{add("user", "private", "secret", ring)},
					   add("user", "prime", prime, ring), add("user", "base", "\2", ring)};
	SHOW(digest(buffer, KEY(DH_COMPUTE, TEXT(&numbers), TEXT(buffer), 256)));
	struct keyctl_kdf_params derivation = {"sha256", "context", 7};
	SHOW(digest(buffer, KEY(DH_COMPUTE, TEXT(&numbers), TEXT(buffer), 48, TEXT(&derivation))));
	SHOW(KEY(RESTRICT_KEYRING, ring));
	SHOW(add("user", "late", "no", ring));
	SHOW(KEY(CLEAR, ring) ?: keys_in(ring));
	SHOW(KEY(CAPABILITIES, TEXT(buffer), 8));
	SHOW(KEY(SET_REQKEY_KEYRING, KEY_REQKEY_DEFL_THREAD_KEYRING));
	SHOW(KEY(GET_PERSISTENT, -1, KEY_SPEC_PROCESS_KEYRING) > 0);
	SHOW(KEY(GET_KEYRING_ID, KEY_SPEC_USER_SESSION_KEYRING, 1) > 0);
}

void use(void)
{
	standing_keys();
	in_child(short_lived_keys);
}

void destroy(void)
{
	for (int i = 0; i < KEYS; i += 2)
		TRY(KEY(UNLINK, keys[i], rings[i % 3]));
	SHOW(keys_in(rings[2]));
	SHOW(KEY(CLEAR, session));
	UNTIL(!charged(0));
	SHOW(charged(1));
}
