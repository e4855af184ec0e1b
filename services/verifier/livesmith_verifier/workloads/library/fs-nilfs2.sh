# A NILFS2 file system in everyday use, with a snapshot that is mounted beside it.
# options: NILFS2_FS BLK_DEV_LOOP
# packages: nilfs-tools

# No cleaner runs, so each `use` takes a few MB of the disk for good. -i skips the mount helpers.
make() {
	mkdir mnt old
	disk=$(loop_device 512)
	mkfs.nilfs2 -q -K -B 256 "$disk"
	mount -i -t nilfs2 "$disk" mnt
	fileops mnt fill
}

use() {
	local snapshot
	snapshot=$(mkcp -s -p "$disk")
	fileops mnt update all no-waiter maintain
	mount -i -t nilfs2 -o "ro,cp=$snapshot" "$disk" old
	fileops old read
	umount -i old
	chcp cp "$disk" "$snapshot"
	rmcp "$disk" "$snapshot"
	quietly lscp "$disk"
	quietly lssu "$disk"
}

destroy() {
	mount -i -o remount,ro mnt
	umount -i mnt
	mount -i -t nilfs2 "$disk" mnt
	fileops mnt read clear
	umount -i mnt
	losetup -d "$disk"
}
