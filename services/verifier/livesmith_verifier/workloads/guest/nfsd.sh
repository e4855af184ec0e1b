# What the workloads of NFS share.

_watches_for_pipe() { grep -qs '^inotify' "/proc/$1"/fdinfo/*; }

# The daemons that tell the server of exports, and keep its record of clients. The words are
# options for mountd.
start_daemons() {
	mkdir -p /var/lib/nfs/nfsdcld /run/rpc_pipefs
	: >/var/lib/nfs/etab
	mount -t nfsd nfsd /proc/fs/nfsd
	mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
	rpc.mountd -F "$@" &>/dev/null &
	nfsdcld -F -p /run/rpc_pipefs &>/dev/null &
	await _watches_for_pipe $!
}

serve_version_4() {
	echo '-3 +4 +4.1 +4.2' >/proc/fs/nfsd/versions
	echo 10 >/proc/fs/nfsd/nfsv4gracetime
	echo 'tcp 2049' >/proc/fs/nfsd/portlist
	echo 3 >/proc/fs/nfsd/threads
}

# Also ends the workload's other jobs.
stop_all() {
	echo 0 >/proc/fs/nfsd/threads
	exportfs -ua
	kill $(jobs -p)
	wait
	umount /proc/fs/nfsd /run/rpc_pipefs
}
