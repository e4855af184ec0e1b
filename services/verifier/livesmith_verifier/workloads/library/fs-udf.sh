# A UDF file system in everyday use.
# options: UDF_FS BLK_DEV_LOOP
# packages: udftools

make() {
	mkdir mnt
	truncate -s 16M image
	quietly mkudffs -b 512 -m hd image
	mount -t udf -o loop,shortad image mnt
	fileops mnt fill
}

use() {
	fileops mnt update all no-waiter maintain
}

destroy() {
	mount -o remount,ro mnt
	umount mnt
	mount -t udf -o loop image mnt
	fileops mnt read clear
	umount mnt
}
