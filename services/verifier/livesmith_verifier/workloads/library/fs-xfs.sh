# An XFS file system with reflinks, reverse mappings and quotas, in everyday use.
# options: XFS_FS BLK_DEV_LOOP
# packages: xfsprogs

make() {
	mkdir mnt
	truncate -s 96M image
	# So small a file system is "unsupported", which is about performance.
	quietly mkfs.xfs -q --unsupported -m rmapbt=1 -d agcount=2 -l size=16m image
	mount -o loop,uquota,gquota,pquota,discard image mnt
	fileops mnt fill
	exec {held}<>mnt/held
	echo held >&$held
	rm mnt/held
}

use() {
	fileops mnt update all no-waiter maintain
	cat /proc/self/fd/$held
}

destroy() {
	exec {held}>&-
	umount mnt
	mount -o loop image mnt
	fileops mnt read clear
	umount mnt
	xfs_repair -nfP -o bhash=64 image &>/dev/null
}
