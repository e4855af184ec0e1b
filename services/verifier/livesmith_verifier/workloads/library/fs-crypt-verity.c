// Encrypted directories of each policy, with keys that come and go, and files under fs-verity.
// options: EXT4_FS FS_ENCRYPTION FS_VERITY BLK_DEV_LOOP
// packages: e2fsprogs
#include "workload.h"
#include <linux/fscrypt.h>
#include <linux/fsverity.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

static struct fscrypt_key_specifier keys[2];
static int top;

// Key 0 is named by a descriptor, for version 1 policies. Key 1 is named by its hash.
static void add_key(int number)
{
	struct { struct fscrypt_add_key_arg head; char raw[64]; } key = { .head.raw_size = 64 };

	key.head.key_spec.type = number + 1;
	memset(key.raw, 'a' + number, 64);
	SHOW(ioctl(top, FS_IOC_ADD_ENCRYPTION_KEY, &key));
	keys[number] = key.head.key_spec;
}

static void remove_key(int number)
{
	struct fscrypt_remove_key_arg removal = { .key_spec = keys[number] };
	struct fscrypt_get_key_status_arg status = { .key_spec = keys[number] };

	SHOW(ioctl(top, FS_IOC_REMOVE_ENCRYPTION_KEY, &removal));
	TRY(ioctl(top, FS_IOC_GET_ENCRYPTION_KEY_STATUS, &status));
	SHOW(status.status);
}

static void encrypt(const char *name, int version, int contents, int names, int flags)
{
	struct fscrypt_policy_v2 policy = { version, contents, names, flags };
	struct fscrypt_get_policy_ex_arg current = { .policy_size = sizeof(current.policy) };
	int fd;

	TRY(mkdir(name, 0755));
	fd = TRY(open(name, O_RDONLY));
	if (version == FSCRYPT_POLICY_V2)
		memcpy(policy.master_key_identifier, keys[1].u.identifier, 16);
	SHOW(ioctl(fd, FS_IOC_SET_ENCRYPTION_POLICY, &policy));
	TRY(ioctl(fd, FS_IOC_GET_ENCRYPTION_POLICY_EX, &current));
	SHOW(current.policy.v1.contents_encryption_mode);
	close(fd);
}

static void seal(const char *name, int algorithm, long size)
{
	struct fsverity_enable_arg request = {
		.version = 1, .hash_algorithm = algorithm, .block_size = 4096,
		.salt_size = 4, .salt_ptr = (long)"salt",
	};
	int fd = TRY(open(name, O_WRONLY | O_CREAT, 0644));

	TRY(pwrite(fd, "end", 3, size));
	close(fd);
	fd = TRY(open(name, O_RDONLY));
	SHOW(ioctl(fd, FS_IOC_ENABLE_VERITY, &request));
	close(fd);
}

static void measure(const char *name, long size)
{
	struct { struct fsverity_digest head; __u8 bytes[64]; } digest = { .head.digest_size = 64 };
	char data[4096] = "";
	struct fsverity_read_metadata_arg request = { .length = 4096, .buf_ptr = (long)data };
	int fd = TRY(open(name, O_RDONLY));

	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	TRY(pread(fd, data, 100, size));
	TRY(ioctl(fd, FS_IOC_MEASURE_VERITY, &digest));
	printf("%s: %s, digest ", name, data);
	for (int i = 0; i < digest.head.digest_size; i++)
		printf("%02x", digest.bytes[i]);
	printf("\n");
	for (request.metadata_type = 1; request.metadata_type <= 3; request.metadata_type++)
		SHOW(ioctl(fd, FS_IOC_READ_VERITY_METADATA, &request));
	SHOW(open(name, O_WRONLY));
	close(fd);
}

void make(void)
{
	sh("mkdir mnt; quietly mkfs.ext4 -q -b 4096 -O encrypt,verity,stable_inodes image 24M\n"
	   "mount -o loop image mnt");
	top = TRY(open("mnt", O_RDONLY));
	add_key(0);
	add_key(1);
	encrypt("mnt/old", FSCRYPT_POLICY_V1, FSCRYPT_MODE_AES_128_CBC, FSCRYPT_MODE_AES_128_CTS, 0);
	encrypt("mnt/new", FSCRYPT_POLICY_V2, FSCRYPT_MODE_AES_256_XTS, FSCRYPT_MODE_AES_256_CTS,
		FSCRYPT_POLICY_FLAGS_PAD_32);
	encrypt("mnt/direct", FSCRYPT_POLICY_V2, FSCRYPT_MODE_ADIANTUM, FSCRYPT_MODE_ADIANTUM,
		FSCRYPT_POLICY_FLAG_DIRECT_KEY);
	encrypt("mnt/hashed", FSCRYPT_POLICY_V2, FSCRYPT_MODE_AES_256_XTS, FSCRYPT_MODE_AES_256_CTS,
		FSCRYPT_POLICY_FLAG_IV_INO_LBLK_32);
	sh("fileops mnt/new fill; echo secret | tee mnt/{old,direct,hashed}/file");
	seal("mnt/sealed", FS_VERITY_HASH_ALG_SHA256, 600000);
}

void use(void)
{
	sh("fileops mnt/new update mmap names");
	measure("mnt/sealed", 600000);
	seal("mnt/new/sealed", FS_VERITY_HASH_ALG_SHA512, 9000);
	measure("mnt/new/sealed", 9000);
	TRY(unlink("mnt/new/sealed"));
	SHOW(link("mnt/sealed", "mnt/new/plain"));

	// Without its key, a directory shows scrambled names and no data.
	remove_key(0);
	SHOW(open("mnt/old/file", O_RDONLY));
	sh("stat -c %%s mnt/old/*");
	add_key(0);
	sh("cat mnt/{old,direct,hashed}/file");
}

void destroy(void)
{
	remove_key(1);
	close(top);
	sh("rm -r mnt/{new,direct}; umount mnt; quietly e2fsck -fn image");
}
