# Read-only images: ISO 9660 with Rock Ridge and Joliet, UDF, SquashFS, EROFS and romfs.
# options: SQUASHFS ISO9660_FS BLK_DEV_LOOP
# packages: genisoimage squashfs-tools erofs-utils genromfs

mounts=(iso squashfs erofs)

make() {
	mkdir tree brief "${mounts[@]}"
	fileops tree fill
	mknod tree/null c 1 3
	mkdir -p tree/1/2/3/4/5/6/7/8/9
	mkzftree -p 1 tree zipped 2>/dev/null
	genisoimage -quiet -R -z -o iso.img zipped 2>/dev/null
	genisoimage -quiet -J -joliet-long -udf -o joliet.img tree/kept/below
	quietly mksquashfs tree squashfs.img -comp lz4 -b 16K -processors 1 -mem 64M -no-progress
	quietly mksquashfs tree/kept/below zstd.img -comp zstd -Xcompression-level 1 \
		-processors 1 -mem 64M -no-progress -no-fragments
	quietly mkfs.erofs -zlz4 -C 8192 -E ztailpacking erofs.img tree 2>/dev/null
	genromfs -d tree/kept/below -f romfs.img
	for type in "${mounts[@]}"; do mount -o loop,ro "$type.img" "$type"; done
}

# Mounts an image just for one look, so that nothing of it is cached.
glance() {
	mount -t "$1" -o "loop,ro,$3" "$2" brief || return
	if [ -d brief/kept ]; then fileops brief read; else cksum brief/*; fi
	umount brief
}

use() {
	for type in "${mounts[@]}"; do fileops "$type" read; done
	stat -c '%n %F %t:%T' {iso,squashfs,erofs}/{null,1/2/3/4/5/6/7/8/9}
	stat -f -c '%T %l' "${mounts[@]}"
	glance iso9660 joliet.img norock,utf8
	glance udf joliet.img
	glance squashfs zstd.img
	glance romfs romfs.img
}

destroy() {
	umount "${mounts[@]}"
}
