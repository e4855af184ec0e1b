# The SMB client in everyday use, with signing, encryption, and leases that get broken.
# options: CIFS EXT4_FS BLK_DEV_LOOP
# packages: samba e2fsprogs
. /livesmith/samba.sh

attach() {
	mount -i -t cifs -o "ip=127.0.0.1,nosharesock,username=root,pass=password,$2" \
		//127.0.0.1/share "$1"
}

make() {
	samba_up
	mkdir mnt other brief
	attach mnt vers=3.1.1,mfsymlinks,closetimeo=0,rsize=65536,wsize=65536
	attach other vers=3.0,sign,actimeo=0
	exec {held}<>mnt/held
}

use() {
	# A listing leaves the number of links unknown, until the attributes expire.
	fileops mnt data mmap direct space copies xattrs locks names attributes |
		sed 's/ [0-9]* links,//'

	# Another client's open makes this one write back what it has cached.
	echo cached >&$held
	tail -n 1 other/held

	attach brief vers=3.1.1,seal
	fileops brief mmap
	quietly cat /proc/fs/cifs/{DebugData,Stats,open_files,dfscache} /proc/self/mountinfo
	umount -i brief
}

destroy() {
	exec {held}>&-
	umount -i mnt other
	ls share
	samba_down
}
