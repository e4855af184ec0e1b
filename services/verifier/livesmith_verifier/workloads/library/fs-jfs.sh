# A JFS file system in everyday use.
# options: JFS_FS BLK_DEV_LOOP
# packages: jfsutils

make() {
	mkdir mnt
	truncate -s 24M image
	quietly jfs_mkfs -q -s 2 image
	mount -t jfs -o loop,discard image mnt
	fileops mnt fill
}

use() {
	fileops mnt update all no-waiter maintain
}

destroy() {
	mount -o remount,ro mnt
	umount mnt
	mount -t jfs -o loop image mnt
	fileops mnt read clear
	umount mnt
	quietly jfs_fsck -n image
}
