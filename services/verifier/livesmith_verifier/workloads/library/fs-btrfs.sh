# A btrfs file system with compression, quota groups and a snapshot, in everyday use.
# options: BTRFS_FS BLK_DEV_LOOP
# packages: btrfs-progs

make() {
	mkdir mnt
	truncate -s 256M image
	quietly mkfs.btrfs -q -n 4096 -m single image
	mount -o loop,commit=2,discard=async image mnt
	btrfs quota enable mnt
	btrfs -q subvolume create mnt/volume
	mkdir mnt/volume/packed
	btrfs property set mnt/volume/packed compression zstd
	fileops mnt/volume fill
	btrfs -q subvolume snapshot mnt/volume mnt/snapshot
}

use() {
	fileops mnt/volume update all no-waiter maintain
	fileops mnt/volume/packed data mmap copies
	fileops mnt/snapshot read
}

destroy() {
	fileops mnt/volume clear
	umount mnt
	mount -o loop image mnt
	fileops mnt/snapshot read
	btrfs -q subvolume delete mnt/volume mnt/snapshot
	btrfs quota disable mnt
	umount mnt
	btrfs check image &>/dev/null
}
