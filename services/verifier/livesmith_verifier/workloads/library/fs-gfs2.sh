# A GFS2 file system of one node in everyday use.
# options: GFS2_FS BLK_DEV_LOOP
# packages: gfs2-utils

make() {
	mkdir mnt
	truncate -s 64M image
	quietly mkfs.gfs2 -O -p lock_nolock -t "local:$ID" -j 1 -J 8 -r 32 image
	mount -t gfs2 -o loop,acl,quota=account image mnt
	fileops mnt fill
}

use() {
	fileops mnt update all no-waiter maintain
}

destroy() {
	mount -o remount,ro mnt
	umount mnt
	mount -t gfs2 -o loop image mnt
	fileops mnt read clear
	umount mnt
}
