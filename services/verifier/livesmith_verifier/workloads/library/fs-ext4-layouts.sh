# ext4 on indirect blocks with journalled data, on clusters, and without a journal.
# options: EXT4_FS BLK_DEV_LOOP
# packages: e2fsprogs

make() {
	mkdir indirect clusters plain
	quietly mkfs.ext3 -q -b 1024 -N 256 indirect.img 16M
	quietly mkfs.ext4 -q -b 4096 -C 16384 -N 256 -O bigalloc,inline_data clusters.img 32M
	quietly mkfs.ext4 -q -b 2048 -N 256 -E stride=4,stripe_width=8 \
		-O ^has_journal,^metadata_csum,^flex_bg,^dir_index,uninit_bg plain.img 16M
	mount -t ext4 -o loop,data=journal,journal_checksum indirect.img indirect
	mount -o loop,data=writeback,journal_async_commit,dioread_lock clusters.img clusters
	mount -o loop,dirsync plain.img plain
	for dir in indirect clusters plain; do fileops $dir fill; done
}

use() {
	fileops indirect update data mmap direct space xattrs orphans
	fileops clusters update data direct space orphans
	fileops plain read data names handles
}

destroy() {
	for dir in indirect clusters plain; do fileops $dir read clear; done
	umount indirect clusters plain
	for dir in indirect clusters plain; do quietly e2fsck -fn $dir.img; done
}
