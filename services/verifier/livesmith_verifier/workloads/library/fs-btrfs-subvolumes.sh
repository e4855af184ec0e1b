# btrfs snapshots, send and receive, quota groups, defragmentation and replay of the tree log.
# options: BTRFS_FS BLK_DEV_LOOP
# packages: btrfs-progs e2fsprogs

use() {
	mkdir -p mnt
	truncate -s 256M image
	quietly mkfs.btrfs -qf -n 4096 -m single -O ^no-holes -R ^free-space-tree image
	mount -o loop,space_cache=v1,compress-force=zlib,autodefrag,commit=300 image mnt
	btrfs -q subvolume create mnt/one
	fileops mnt/one fill

	# Quota groups, with a parent and a limit.
	btrfs quota enable mnt
	quietly btrfs quota rescan -W mnt
	btrfs qgroup create 1/1 mnt
	btrfs qgroup assign --no-rescan 0/256 1/1 mnt &>/dev/null
	btrfs qgroup limit 8M mnt/one
	fallocate -l 20M mnt/one/large
	rm mnt/one/large

	# A full stream, and then only what changed.
	btrfs -q subvolume snapshot -r -i 1/1 mnt/one mnt/first
	fileops mnt/one update log
	cp --reflink mnt/one/kept/sparse mnt/one/clone
	mv mnt/one/kept/below mnt/one/logged/moved
	mv mnt/one/logged mnt/one/kept/below
	btrfs -q subvolume snapshot -r mnt/one mnt/second
	mkdir mnt/copy
	btrfs -q send mnt/first | btrfs -q receive mnt/copy
	btrfs -q send --proto 2 --compressed-data -p mnt/first mnt/second |
		btrfs -q receive mnt/copy
	diff -r --no-dereference mnt/second mnt/copy/second
	btrfs subvolume list --sort=path mnt | cut -d' ' -f1,2,5-
	quietly btrfs subvolume show mnt/first
	btrfs inspect-internal inode-resolve 258 mnt/first
	quietly btrfs filesystem du mnt/one
	btrfs filesystem defragment -r -f -clzo mnt/one
	btrfs property set mnt/first ro false
	btrfs subvolume set-default 5 mnt
	mv mnt/first mnt/copy/renamed
	btrfs -q subvolume delete -c mnt/second mnt/copy/second
	btrfs qgroup remove --no-rescan 0/256 1/1 mnt &>/dev/null
	btrfs qgroup show -pc mnt &>/dev/null
	btrfs filesystem sync mnt

	# A copy of the disk, taken now, holds changes that are only in the tree log.
	mkdir mnt/nocow
	chattr +C mnt/nocow
	fileops mnt/nocow data direct space
	fileops mnt log
	cp --sparse=always image stopped
	btrfs quota disable mnt
	umount mnt
	btrfs check image &>/dev/null
	mount -o loop,clear_cache,space_cache=v2,compress=lzo,flushoncommit stopped mnt
	fileops mnt replayed data
	mount -o remount,ro mnt
	fileops mnt/copy/first read
	mount -o remount,rw,ssd_spread,max_inline=0,thread_pool=2 mnt
	umount mnt
	rm image stopped
}
