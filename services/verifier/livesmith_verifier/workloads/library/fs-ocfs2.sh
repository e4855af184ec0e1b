# An OCFS2 file system of one node in everyday use.
# options: OCFS2_FS BLK_DEV_LOOP
# packages: ocfs2-tools

# -i skips the mount helper, which is for clusters.
make() {
	mkdir mnt
	disk=$(loop_device 128)
	quietly mkfs.ocfs2 -q -M local -b 4K -C 4K -J size=4M --fs-features=refcount,xattr "$disk"
	mount -i -t ocfs2 -o acl "$disk" mnt
	fileops mnt fill
}

use() {
	fileops mnt update all no-waiter maintain
}

destroy() {
	mount -i -o remount,ro mnt
	umount mnt
	mount -i -t ocfs2 "$disk" mnt
	fileops mnt read clear
	umount mnt
	losetup -d "$disk"
}
