# An exFAT file system in everyday use.
# options: EXFAT_FS BLK_DEV_LOOP
# packages: exfatprogs

make() {
	mkdir mnt
	truncate -s 16M image
	quietly mkfs.exfat -c 4K image
	mount -t exfat -o loop,discard,time_offset=60 image mnt
	fileops mnt fill
}

use() {
	fileops mnt update all no-waiter maintain
}

destroy() {
	mount -o remount,ro mnt
	umount mnt
	mount -t exfat -o loop image mnt
	fileops mnt read clear
	umount mnt
	quietly fsck.exfat -n image
}
