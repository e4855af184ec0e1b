# A JFFS2 file system in everyday use, and the flash device under it.
# options: JFFS2_FS MTD_BLOCK2MTD BLK_DEV_LOOP
# packages: mtd-utils
. /livesmith/flash.sh

make() {
	mkdir mnt
	flash_up
	mount -t jffs2 "mtd$mtd" mnt
	fileops mnt fill
}

use() {
	fileops mnt update all no-waiter no-mmap
}

destroy() {
	mount -o remount,ro mnt
	umount mnt
	mount -t jffs2 "mtd$mtd" mnt
	fileops mnt read clear
	umount mnt
	flash_erase -q "/dev/mtd$mtd" 0 2
	echo written >"/dev/mtd$mtd"
	head -c 8 "/dev/mtd$mtd"
}
