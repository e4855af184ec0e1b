# Two FUSE daemons that pass requests to a directory: one cached, and one with locks and direct I/O.
# options: FUSE_FS
# packages: bindfs fuse-overlayfs e2fsprogs

make() {
	modprobe fuse
	mkdir disk lower cached direct control
	quietly mkfs.ext4 -q -N 512 -O ^has_journal image 16M
	mount -o loop image disk
	mkdir disk/{upper,work,source}
	fuse-overlayfs -f -o lowerdir=lower,upperdir=disk/upper,workdir=disk/work cached \
		&>/dev/null &
	bindfs -f --multithreaded --enable-lock-forwarding --enable-ioctl -o direct_io,hard_remove \
		disk/source direct &>/dev/null &
	await mountpoint -q cached
	await mountpoint -q direct
	mount -t fusectl fusectl control
	connection=control/$(stat -c %Ld cached)
	fileops cached fill
	echo kept >direct/kept
}

use() {
	fileops cached update data mmap direct space copies xattrs acls names attributes handles
	fileops direct data direct locks entries attributes
	echo 20 >"$connection/max_background"
	echo 10 >"$connection/congestion_threshold"
	cat direct/kept "$connection"/{max_background,congestion_threshold}
}

destroy() {
	fileops cached clear
	echo 1 >"$connection/abort"
	ls cached/absent
	umount cached direct control
	wait
	umount disk
}
