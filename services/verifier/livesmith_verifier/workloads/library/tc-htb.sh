# HTB classes that borrow from each other, and hold a backlog while the tree changes.
# options: NET_SCH_HTB NET_SCH_TBF NET_CLS_U32 TUN VETH

. /livesmith/qdiscs.sh

make() {
	peer_up
	frames up -p 1
	tc -force -batch - <<-EOF
		qdisc add dev tap0 root handle ff: tbf rate 1gbit burst 1m limit 1m
		qdisc add dev tap0 parent ff:1 handle 1: htb default 40 r2q 100 direct_qlen 20
		class add dev tap0 parent 1: classid 1:1 htb rate 10mbit
		class add dev tap0 parent 1:1 classid 1:2 htb rate 2mbit ceil 8mbit
		class add dev tap0 parent 1:2 classid 1:10 htb rate 1mbit ceil 8mbit prio 1
		class add dev tap0 parent 1:2 classid 1:20 est 1s 4s htb rate 1mbit ceil 4mbit prio 1
		class add dev tap0 parent 1:1 classid 1:30 htb rate 1mbit ceil 9mbit prio 2 quantum 500
		class add dev tap0 parent 1:1 classid 1:40 htb rate 2mbit ceil 9mbit overhead 20 mpu 64
		class add dev tap0 parent 1: classid 1:60 htb rate 40gbit ceil 50gbit quantum 60000
		qdisc add dev tap0 parent 1:10 handle 10: pfifo limit 100
		qdisc add dev tap0 parent 1:20 handle 20: sfq
		qdisc add dev tap0 parent 1:30 handle 30: bfifo limit 6000
		filter add dev tap0 parent 1: prio 1 u32 match ip dport 5001 0xffff flowid 1:2
		filter add dev tap0 parent 1: prio 1 u32 match ip dport 5002 0xffff flowid 1:20
		filter add dev tap0 parent 1: prio 1 u32 match ip dport 5003 0xffff flowid 1:30
		filter add dev tap0 parent 1:2 prio 1 u32 match u32 0 0 flowid 1:10

		qdisc add dev veth0 root handle 1: htb
		$(for i in {1..24}; do
			echo "class add dev veth0 parent 1: classid 1:$i htb rate 10mbit"
		done)
		filter add dev veth0 parent 1: protocol ipv6 u32 match u32 0 0 flowid 1:7
	EOF
	frames queue tap0
}

use() {
	tc -force -batch - <<-EOF
		class change dev tap0 parent 1:2 classid 1:10 htb rate 2mbit ceil 8mbit prio 1 burst 3k
		class change dev tap0 parent 1:2 classid 1:10 htb rate 1mbit ceil 8mbit prio 1
		class change dev tap0 classid 1:20 est 1s 8s htb rate 1mbit ceil 4mbit prio 1
		class del dev tap0 classid 1:1
		qdisc replace dev tap0 parent 1:2 handle 2: pfifo
	EOF
	backlogs tap0
	frames drain tap0

	# With frames in them, a leaf becomes an inner class and a leaf again, and loses its qdisc.
	tc -force -batch - <<-EOF
		class add dev tap0 parent 1:1 classid 1:50 htb rate 5mbit
		qdisc add dev tap0 parent 1:50 handle 50: fq_codel target 500s interval 1000s
		filter add dev tap0 parent 1: prio 2 u32 match ip dport 5004 0xffff flowid 1:50
	EOF
	frames queue tap0
	tc -force -batch - <<-EOF
		qdisc change dev tap0 parent 1:50 handle 50: fq_codel limit 3
		filter del dev tap0 parent 1: prio 2
		class add dev tap0 parent 1:50 classid 1:51 htb rate 5mbit
		class del dev tap0 classid 1:51
		class del dev tap0 classid 1:50
		qdisc del dev tap0 parent 1:20
		qdisc add dev tap0 parent 1:20 handle 20: sfq
	EOF
	backlogs tap0
	frames drain tap0
	traffic -b -c 16 -s 1400 udp:10.0.0.2 tcp:fd00::2
	frames queue tap0
}

destroy() {
	ip link set tap0 down
	backlogs tap0
	tc -force -batch - <<-EOF
		qdisc del dev tap0 root
		qdisc del dev veth0 root
		qdisc add dev veth0 root handle 1: htb offload
	EOF
	frames down
	peer_down
}
