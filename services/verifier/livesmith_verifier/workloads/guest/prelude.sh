# The functions that every workload can call. docs/workloads.md describes them.

in_peer() { nsenter --net=/run/netns/peer "$@"; }

in_initial_net() { nsenter --net=/proc/1/ns/net "$@"; }

quietly() { "$@" >/dev/null; }

await() {
	local deadline=$((SECONDS + 20))
	until "$@"; do
		[ $SECONDS -lt $deadline ] || return
		sleep 0.05
	done
}

peer_up() {
	local no_dad='for f in /proc/sys/net/ipv6/conf/{all,default}/accept_dad; do echo 0 >$f; done'
	ip netns add peer
	eval "$no_dad"
	ip -force -batch - <<-END
		link add veth0 address 02:00:00:00:00:01 type veth \
			peer name veth1 address 02:00:00:00:00:02 netns peer
		address add 10.0.0.1/24 dev veth0
		address add fd00::1/64 dev veth0 nodad
		link set veth0 up
	END
	in_peer bash -c "$no_dad; exec ip -force -batch -" <<-END
		link set lo up
		address add 10.0.0.2/24 dev veth1
		address add fd00::2/64 dev veth1 nodad
		link set veth1 up
	END
	# A work item tells the stack of the carrier, and until then packets are dropped.
	await _has_link_local veth0
	in_peer bash -c ". /livesmith/prelude.sh; await _has_link_local veth1"
}

_has_link_local() { [[ $(</proc/net/if_inet6) =~ fe80[^$'\n']*\ $1 ]]; }

peer_down() { ip netns delete peer; }

loop_device() {
	local file=/work/disk-$SRANDOM
	truncate --size "$1M" "$file" && losetup --find --show "$file"
}
