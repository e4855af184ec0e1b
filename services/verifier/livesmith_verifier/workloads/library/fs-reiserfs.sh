# A ReiserFS file system in everyday use.
# options: REISERFS_FS BLK_DEV_LOOP
# packages: reiserfsprogs

make() {
	mkdir mnt
	truncate -s 40M image
	mkreiserfs -q -ff -s 513 image &>/dev/null
	mount -t reiserfs -o loop,acl,user_xattr image mnt
	fileops mnt fill
}

use() {
	fileops mnt update all no-waiter maintain
}

destroy() {
	mount -o remount,ro mnt
	umount mnt
	mount -t reiserfs -o loop,acl,user_xattr image mnt
	fileops mnt read clear
	umount mnt
}
