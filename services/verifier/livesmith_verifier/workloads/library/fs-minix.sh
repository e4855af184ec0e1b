# A Minix file system in everyday use.
# options: MINIX_FS BLK_DEV_LOOP

make() {
	mkdir mnt
	truncate -s 16M image
	quietly mkfs.minix -3 image
	mount -t minix -o loop image mnt
	fileops mnt fill
}

use() {
	fileops mnt update all no-waiter maintain
}

destroy() {
	mount -o remount,ro mnt
	umount mnt
	mount -t minix -o loop image mnt
	fileops mnt read clear
	umount mnt
	quietly fsck.minix -f image
}
