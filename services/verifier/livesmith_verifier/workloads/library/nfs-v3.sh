# The NFS version 3 client and server over loopback, with the lock manager and ACLs.
# options: NFSD NFS_V3 EXT4_FS BLK_DEV_LOOP
# packages: nfs-kernel-server rpcbind e2fsprogs
. /livesmith/nfsd.sh

# rpcbind wants a user of its own, and statd a host name that it can look up.
start_services() {
	mkdir -p export /var/lib/nfs/{sm,sm.bak} /run/rpcbind
	: >/var/lib/nfs/rmtab
	echo localhost >/proc/sys/kernel/hostname
	printf '%s\n' root:x:0:0::/: _rpc:x:100:100::/: >passwd
	mount --bind passwd /etc/passwd
	quietly mkfs.ext4 -q -b 4096 -N 512 -O ^has_journal image 24M
	mount -o loop image export
	rpcbind -f &>/dev/null &
	await test -S /run/rpcbind.sock
	rpc.statd -F --no-notify &>/dev/null &
	start_daemons -g
	exportfs -i -o rw,no_root_squash,subtree_check,fsid=1 127.0.0.1:/work/export
	rpc.nfsd -N 4 -U -G 10 2
	echo Y >/proc/fs/lockd/nlm_end_grace
	await rpcinfo -T tcp 127.0.0.1 100005 3 &>/dev/null
	await rpcinfo -T tcp 127.0.0.1 100024 1 &>/dev/null
}

attach() {
	mount -i -t nfs -o "vers=3,addr=127.0.0.1,$2" 127.0.0.1:/work/export "$1"
}

make() {
	start_services
	mkdir mnt brief
	attach mnt rsize=32768,wsize=32768,nconnect=2
	fileops mnt fill
}

use() {
	fileops mnt update all no-entries
	attach brief nosharecache,noac,nordirplus,soft,mountproto=udp,lookupcache=none
	fileops brief read
	umount -i brief
	quietly cat /proc/self/mountstats /proc/net/rpc/{nfs,nfsd,*/content} /proc/net/nfsfs/* \
		/proc/fs/nfsd/{exports,pool_stats,reply_cache_stats,filecache,portlist}
	cat /proc/fs/nfsd/{threads,versions}
}

destroy() {
	fileops mnt clear
	umount -i mnt
	echo /work/export >/proc/fs/nfsd/unlock_filesystem
	stop_all
	umount export
}
