# A UBIFS file system in everyday use, and further UBI volumes beside it.
# options: UBIFS_FS MTD_UBI MTD_BLOCK2MTD BLK_DEV_LOOP
# packages: mtd-utils
. /livesmith/flash.sh

make() {
	mkdir mnt
	flash_up
	modprobe ubi
	quietly ubiattach -m "$mtd" -d "$mtd"
	quietly ubimkvol "/dev/ubi$mtd" -N files -s 6MiB
	mount -t ubifs "ubi$mtd:files" mnt
	fileops mnt fill
	seq 20000 >numbers
}

use() {
	fileops mnt update all no-waiter maintain
	quietly ubimkvol "/dev/ubi$mtd" -n 1 -N brief -t static -s 128KiB
	ubiupdatevol "/dev/ubi${mtd}_1" numbers
	cmp numbers "/dev/ubi${mtd}_1"
	ubirsvol "/dev/ubi$mtd" -n 1 -s 256KiB
	ubirename "/dev/ubi$mtd" brief renamed
	ubirmvol "/dev/ubi$mtd" -N renamed
}

destroy() {
	mount -o remount,ro mnt
	umount mnt
	mount -t ubifs -o bulk_read "ubi$mtd:files" mnt
	fileops mnt read clear
	umount mnt
	ubidetach -d "$mtd"
}
