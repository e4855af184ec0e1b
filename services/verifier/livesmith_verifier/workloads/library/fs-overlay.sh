# Overlays of several layers, with copy-up, whiteouts, redirects, an index and file handles.
# options: OVERLAY_FS EXT4_FS BLK_DEV_LOOP
# packages: e2fsprogs

features=index=on,redirect_dir=on,xino=on

make() {
	mkdir disk bottom middle merged brief
	quietly mkfs.ext4 -q -N 1024 image 24M
	mount -o loop image disk
	mkdir disk/{upper,work}
	fileops bottom fill
	mkdir -p middle/{kept/below,opaque/inside}
	mknod middle/hidden c 0 0
	echo hidden >bottom/hidden
	mount -t overlay -o lowerdir=middle:bottom,upperdir=disk/upper,workdir=disk/work \
		-o $features,nfs_export=on overlay merged
}

use() {
	fileops merged update all no-waiter no-data
	ls merged

	# A fresh upper layer each time, so that everything is copied up again.
	mkdir disk/brief{,-work}
	mount -t overlay -o lowerdir=middle:bottom,upperdir=disk/brief,workdir=disk/brief-work \
		-o $features,metacopy=on overlay brief
	chown -h 5:5 brief/kept/{sparse,symlink,link}
	mv brief/kept brief/opaque/moved
	mv brief/opaque/moved brief/kept
	rm -r brief/opaque
	mkdir brief/opaque
	echo -n >>brief/kept/sparse
	fileops brief update
	umount brief
	mount -t overlay -o ro,lowerdir=disk/brief:middle:bottom,redirect_dir=follow overlay brief
	ls brief brief/opaque
	umount brief
	rm -r disk/brief{,-work}
}

destroy() {
	umount merged
	mount -t overlay -o lowerdir=middle:bottom,upperdir=disk/upper,workdir=disk/work \
		-o $features,nfs_export=on overlay merged
	fileops merged read clear
	ls merged
	umount merged disk
	fileops bottom read
}
