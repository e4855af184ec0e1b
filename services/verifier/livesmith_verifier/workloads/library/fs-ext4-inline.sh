# ext4 with small blocks, inline data, attributes in inodes, fast commits and case folding.
# options: EXT4_FS BLK_DEV_LOOP
# packages: e2fsprogs

make() {
	local features=inline_data,ea_inode,fast_commit,large_dir,meta_bg,^resize_inode
	mkdir mnt
	[ -e /sys/fs/ext4/features/casefold ] && features+=,casefold
	quietly mkfs.ext4 -q -b 1024 -I 256 -g 4096 -N 512 -O $features image 24M
	mount -o loop,nodiscard,mb_optimize_scan=1 image mnt
	mkdir mnt/folded
	chattr +F mnt/folded
	fileops mnt fill
	fileops mnt/folded fill
	echo small >mnt/small
}

use() {
	fileops mnt update all no-waiter
	fileops mnt/folded/KEPT/.. read names entries
	cat mnt/small
}

destroy() {
	umount mnt
	mount -o loop,nodelalloc image mnt
	fileops mnt read data mmap clear
	umount mnt
	quietly e2fsck -fn image
}
