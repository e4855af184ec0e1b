# An F2FS file system in everyday use, with compressed files and its garbage collector.
# options: F2FS_FS F2FS_FS_COMPRESSION BLK_DEV_LOOP
# packages: f2fs-tools e2fsprogs

make() {
	mkdir mnt
	truncate -s 128M image
	quietly mkfs.f2fs -q -O extra_attr,inode_checksum,flexible_inline_xattr,compression image
	mount -t f2fs -o loop,discard,compress_algorithm=lz4 image mnt
	fileops mnt fill
	mkdir mnt/packed
	chattr +c mnt/packed
	seq 30000 >numbers
}

use() {
	local device
	device=$(findmnt -no SOURCE mnt)
	echo 1 >"/sys/fs/f2fs/${device##*/}/gc_urgent"
	fileops mnt update all no-waiter maintain
	dd if=numbers of=mnt/packed/numbers bs=64K conv=fsync status=none
	dd if=mnt/packed/numbers iflag=nocache count=0 status=none
	cmp numbers mnt/packed/numbers
	truncate -s 20000 mnt/packed/numbers
	cksum mnt/packed/numbers
	rm mnt/packed/numbers
	echo 0 >"/sys/fs/f2fs/${device##*/}/gc_urgent"
}

destroy() {
	rmdir mnt/packed
	mount -o remount,ro mnt
	umount mnt
	mount -t f2fs -o loop,mode=lfs image mnt
	fileops mnt read clear
	umount mnt
}
