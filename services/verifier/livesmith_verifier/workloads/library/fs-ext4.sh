# An ext4 file system with its journal, quotas and default features, in everyday use.
# options: EXT4_FS BLK_DEV_LOOP
# packages: e2fsprogs

make() {
	mkdir mnt
	quietly mkfs.ext4 -q -b 4096 -g 2048 -N 512 -O quota,project,orphan_file image 32M
	mount -o loop,commit=1,discard,prjquota image mnt
	fileops mnt fill
	# A file that is open but has no name stays on the list of orphans.
	exec {held}<>mnt/held
	echo held >&$held
	rm mnt/held
}

use() {
	fileops mnt update all maintain
	cat /proc/self/fd/$held
}

destroy() {
	exec {held}>&-
	mount -o remount,ro mnt
	umount mnt
	mount -o loop image mnt
	fileops mnt read clear
	umount mnt
	quietly e2fsck -fn image
}
