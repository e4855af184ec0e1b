# FAT32 with long names, and FAT12 with short ones.
# options: VFAT_FS MSDOS_FS BLK_DEV_LOOP
# packages: dosfstools

make() {
	mkdir long short
	quietly mkfs.fat -C -F 32 -s 1 long.img 36000
	quietly mkfs.fat -C -F 12 short.img 2000
	mount -t vfat -o loop,discard,shortname=mixed,tz=UTC long.img long
	mount -t msdos -o loop,nfs=stale_rw,dotsOK=yes,flush short.img short
	fileops long fill
	echo kept >short/kept.txt
}

use() {
	fileops long update all no-waiter no-acls maintain
	fileops short data mmap attributes handles
	mkdir short/a short/b
	mv short/kept.txt short/a/.hidden
	mv short/a short/b/c
	ls -AR short
	mv short/b/c/.hidden short/KEPT.TXT
	rmdir short/b/c short/b
}

destroy() {
	umount long short
	mount -t vfat -o loop,nfs=nostale_ro,utf8=0,iocharset=iso8859-1 long.img long
	fileops long read
	umount long
	quietly fsck.fat -n long.img
	quietly fsck.fat -n short.img
}
