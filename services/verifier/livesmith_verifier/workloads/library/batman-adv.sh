# Two nodes of a B.A.T.M.A.N. mesh, with its tables, its settings and fragmented packets.
# options: BATMAN_ADV VETH DUMMY VLAN_8021Q
# packages: batctl iputils-ping

join() {
	ip link add bat0 address "02:00:00:00:01:0$2" type batadv
	batctl orig_interval 200
	# Loop avoidance would hold broadcasts back for the first 30 s.
	batctl bridge_loop_avoidance 0
	ip link set "$1" master bat0
	ip address add "10.1.0.$2/24" dev bat0
	ip link set bat0 up
}

reaches_peer() { ping -c 1 -W 1 10.1.0.2 &>/dev/null; }

make() {
	peer_up
	join veth0 1
	in_peer bash -c "$(declare -f join); join veth1 2; batctl gw_mode server 10mbit/2mbit"
	await reaches_peer
}

use() {
	local table
	traffic tcp:10.1.0.2
	traffic -s 1472 udp:10.1.0.2
	batctl neighbors -H | grep -o '02:00:00:00:00:0.'
	for table in originators translocal transglobal gateways dat_cache mcast_flags; do
		quietly batctl "$table"
	done
	batctl gw_mode client
	batctl hop_penalty 20
	batctl hop_penalty
	batctl gw_mode off
	ip link add link bat0 name tagged up type vlan id 7
	ip link add spare up master bat0 type dummy
	batctl interface | sort
	ip link delete spare
	ip link delete tagged
}

destroy() {
	ip link delete bat0
	peer_down
}
