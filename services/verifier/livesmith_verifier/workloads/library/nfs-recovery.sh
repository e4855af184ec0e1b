# An NFS client with a disk cache, which crosses into a second export and outlives its server.
# options: NFSD_V4 NFS_V4_2 NFS_FSCACHE CACHEFILES EXT4_FS BLK_DEV_LOOP
# packages: nfs-kernel-server e2fsprogs cachefilesd
. /livesmith/nfsd.sh

attach() {
	mount -i -t nfs4 -o "addr=::1,proto=tcp6,clientaddr=::1,timeo=10,$2" '[::1]:/' "$1"
}

use() {
	local options=rw,no_root_squash,no_subtree_check
	modprobe cachefiles
	mkdir -p export cache mnt
	quietly mkfs.ext4 -qF -b 4096 -O ^has_journal cache.img 32M
	mount -o loop cache.img cache
	printf '%s\n' 'dir /work/cache' "tag $ID" 'brun 10%' 'bcull 7%' 'bstop 3%' 'frun 10%' \
		'fcull 7%' 'fstop 3%' >cache.conf
	cachefilesd -n -s -f cache.conf -p /run/cachefilesd.pid &>/dev/null &
	await test -d cache/graveyard

	mount -t tmpfs tmpfs export
	mkdir export/inner
	mount -t tmpfs tmpfs export/inner
	fileops export/inner fill
	start_daemons -N 2 -N 3
	exportfs -i -o $options,fsid=0 '*:/work/export'
	exportfs -i -o $options,fsid=2,pnfs '*:/work/export/inner'
	serve_version_4

	# The second mount finds the files in the cache.
	attach mnt vers=4.2,fsc
	fileops mnt/inner read
	umount -il mnt
	attach mnt vers=4.2,fsc
	fileops mnt/inner read update
	quietly cat /proc/fs/fscache/*

	# The client reclaims its open file and its lock from a restarted server.
	exec {held}<>mnt/held
	flock $held
	echo 0 >/proc/fs/nfsd/threads
	serve_version_4
	echo reclaimed >&$held
	sync mnt/held
	cat export/held
	exec {held}>&-

	umount -iR mnt
	stop_all
	umount export/inner export cache
	rm -r /var/lib/nfs cache.img
}
