# Two links bundled by the trivial link equalizer, whose master is in the initial namespace.
# options: NET_SCH_TEQL VETH

use() {
	modprobe sch_teql
	peer_up
	in_initial_net ip link set teql0 netns $BASHPID
	ip -batch - <<-EOF
		link add veth2 address 02:00:00:00:00:03 type veth peer name veth3 netns peer
		link set veth2 up
	EOF
	ip -n peer link set veth3 up
	tc -batch - <<-EOF
		qdisc add dev veth0 root handle 1: teql0
		qdisc add dev veth2 root handle 1: teql0
	EOF
	ip -force -batch - <<-EOF
		link set teql0 mtu 1400 up
		link set teql0 mtu 9000
		route add 10.0.0.2/32 dev teql0 src 10.0.0.1
	EOF
	tc qdisc show | grep '^qdisc teql0' | sed 's/ refcnt.*//'
	traffic -b udp:10.0.0.2 tcp:10.0.0.2 ping:10.0.0.2
	tc qdisc del dev veth2 root
	traffic udp:10.0.0.2
	quietly ip -s link show teql0
	tc qdisc del dev veth0 root
	ip link set teql0 down netns 1
	ip link del veth2
	peer_down
}
