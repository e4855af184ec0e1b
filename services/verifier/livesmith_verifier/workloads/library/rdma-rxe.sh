# RDMA over software RoCE: the connection manager, and reliable and datagram queue pairs.
# options: RDMA_RXE INFINIBAND_USER_ACCESS DUMMY
# packages: ibverbs-providers ibverbs-utils rdmacm-utils

# The driver works only in the initial network namespace. Its packets never leave the device.
address=10.77.$N.1
port=$((7000 + N))

make() {
	modprobe --all rdma_rxe rdma_ucm
	in_initial_net ip -batch - <<-END
		link add $ID up type dummy
		address add $address/24 dev $ID
	END
	in_initial_net rdma link add "$ID" type rxe netdev "$ID"
	await has_address
}

has_address() { grep -qs ffff:0a4d "/sys/class/infiniband/$ID/ports/1/gids/1"; }

has_listener() { in_initial_net rdma resource show cm_id link "$ID" | grep -q LISTEN; }

has_port() { [ -n "$(in_initial_net ss -Hltn "sport = $port")" ]; }

ping_pong() {
	local command=(timeout 30 "$1" -d "$ID" -g 1 -p "$port" -n 5 -r 8 -e -s "$2")
	in_initial_net "${command[@]}" >/dev/null &
	await has_port
	in_initial_net "${command[@]}" "$address" | grep -o '^[0-9]* bytes'
	wait $!
}

use() {
	in_initial_net ibv_devinfo -d "$ID" | grep -E 'state|link_layer'
	in_initial_net timeout 30 rping -s -a "$address" -p "$port" -C 3 -S 3000 &>/dev/null &
	await has_listener
	in_initial_net timeout 30 rping -c -a "$address" -p "$port" -C 3 -S 3000 -V -v 2>/dev/null |
		cut -c 1-40
	wait $!
	ping_pong ibv_rc_pingpong 5000
	ping_pong ibv_ud_pingpong 500
	quietly in_initial_net rdma resource show qp link "$ID"
	quietly in_initial_net rdma statistic show link "$ID/1"
}

destroy() {
	in_initial_net rdma link delete "$ID"
	in_initial_net ip link delete "$ID"
}
