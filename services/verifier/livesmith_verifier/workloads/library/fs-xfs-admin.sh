# XFS's ioctls, quota limits, growing, large attribute forks and a realtime device.
# options: XFS_FS BLK_DEV_LOOP
# packages: xfsprogs attr

# Enough entries to take a directory and an attribute fork through their leaf and node forms.
spread() {
	local i long
	printf -v long '%0200d' 0
	mkdir mnt/wide
	for i in {1..90}; do : >mnt/wide/$i$long; done
	{
		echo '# file: mnt/wide'
		for i in {1..40}; do echo "user.$i=\"$long\""; done
	} | setfattr --restore=-
}

use() {
	local realtime data
	mkdir -p mnt
	truncate -s 128M image
	quietly mkfs.xfs -qf --unsupported -b size=1024 -m rmapbt=1 -d size=64m,agcount=2 \
		-l size=16m image
	mount -o loop,uquota,pquota,logbsize=64k image mnt
	fileops mnt fill
	spread
	xfs_quota -x -c 'limit -p bhard=1m isoft=5 7' -c 'timer -p -b 100' -c 'report -pnN' \
		-c 'disable -u' -c 'enable -u' mnt | grep '^#7'
	xfs_io -f -c 'chproj 7' -c 'extsize 16k' -c 'cowextsize 32k' -c 'falloc 0 2m' \
		-c 'resvsp 0 64k' -c 'pwrite -q 0 184k' -c 'unresvsp 8k 4k' -c 'zero 0 4k' \
		-c fsync -c 'reflink -q mnt/kept/sparse 0 256k 64k' -c lsproj -c extsize mnt/limited
	quietly xfs_io -c 'bmap -v' -c 'bmap -a' -c fsmap -c bulkstat -c inumbers -c statfs \
		-c 'stat -v' -c 'label -s label' mnt/wide
	quietly xfs_spaceman -c freesp -c 'health -c' -c 'prealloc -s' -c info mnt
	xfs_io -f -c 'pwrite -q -S 1 0 8k' -c fsync mnt/a
	xfs_io -f -c 'pwrite -q -S 2 0 8k' -c fsync -c 'swapext mnt/a' -c 'pread -qv 0 8' mnt/b
	quietly xfs_growfs mnt

	rm -r mnt/limited
	umount mnt
	mount -o loop,uquota,gquota,pquota,filestreams,inode32 image mnt
	fileops mnt update
	getfattr -d mnt/wide | sort | cksum
	rm -r mnt/wide
	mount -o remount,ro mnt
	umount mnt
	xfs_repair -nfP -o bhash=64 image &>/dev/null
	rm image

	data=$(loop_device 64)
	realtime=$(loop_device 16)
	quietly mkfs.xfs -qf --unsupported -m reflink=0 -d rtinherit=1,agcount=2 -l size=16m \
		-r "rtdev=$realtime,size=8m" "$data"
	mount -o "rtdev=$realtime" "$data" mnt
	fileops mnt data direct space
	quietly xfs_growfs -r mnt
	quietly xfs_io -c fsmap mnt
	umount mnt
	losetup -d "$data" "$realtime"
}
