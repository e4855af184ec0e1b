# NFS 4.0 and 4.2 clients and their server over loopback, with delegations, ACLs and copies.
# options: NFSD_V4 NFS_V4_2 EXT4_FS BLK_DEV_LOOP
# packages: nfs-kernel-server e2fsprogs nfs4-acl-tools
. /livesmith/nfsd.sh

attach() {
	mount -i -t nfs4 -o "addr=127.0.0.1,clientaddr=127.0.0.1,$2" 127.0.0.1:/ "$1"
}

make() {
	mkdir export new old brief
	quietly mkfs.ext4 -q -b 4096 -N 512 -O ^has_journal image 24M
	mount -o loop image export
	start_daemons -N 2 -N 3
	exportfs -i -o rw,no_root_squash,no_subtree_check,fsid=0,crossmnt '*:/work/export'
	serve_version_4
	attach new vers=4.2,rsize=65536,wsize=65536
	attach old vers=4.0
	fileops new fill
	echo held | tee new/held >new/shared
	exec {held}<new/held
}

use() {
	fileops new update all no-entries no-acls
	fileops old data locks

	# A change on the server recalls the delegation that reading gave the client.
	echo first >export/shared
	cat new/shared old/shared
	echo second >>export/shared
	cat new/shared old/shared
	nfs4_setfacl -s A::OWNER@:rwatTcCy,A::1000:rtcy,A:g:GROUP@:rtcy,A::EVERYONE@:tcy new/shared
	nfs4_getfacl new/shared

	attach brief vers=4.1,nconnect=2,soft
	fileops brief read
	umount -i brief
	cat /proc/fs/nfsd/clients/*/{info,states} /proc/self/mountstats /proc/net/rpc/nfsd \
		/proc/net/rpc/*/content &>/dev/null || true
}

destroy() {
	cat <&$held
	exec {held}<&-
	fileops old read clear
	umount -i new old
	stop_all
	umount export
}
