# HFSC classes that hold a backlog while their curves change and their neighbours come and go.
# options: NET_SCH_HFSC NET_SCH_TBF NET_CLS_U32 TUN VETH

. /livesmith/qdiscs.sh

make() {
	peer_up
	frames up -p 2
	tc -force -batch - <<-EOF
		qdisc add dev tap0 root handle ff: tbf rate 1gbit burst 1m limit 1m
		qdisc add dev tap0 parent ff:1 handle 1: hfsc default 40
		class add dev tap0 parent 1: classid 1:1 hfsc ls rate 100mbit ul rate 100mbit
		class add dev tap0 parent 1:1 classid 1:2 hfsc ls m1 80mbit d 2ms m2 40mbit
		class add dev tap0 parent 1:2 classid 1:10 hfsc sc m1 20mbit d 1ms m2 5mbit
		class add dev tap0 parent 1:2 classid 1:20 est 1s 4s hfsc ls rate 9mbit ul rate 20mbit
		class add dev tap0 parent 1:1 classid 1:30 hfsc rt m1 0 d 1ms m2 10mbit
		class add dev tap0 parent 1:1 classid 1:40 hfsc sc umax 1500 dmax 1ms rate 8mbit
		qdisc add dev tap0 parent 1:10 handle 10: pfifo limit 100
		qdisc add dev tap0 parent 1:20 handle 20: sfq
		qdisc add dev tap0 parent 1:30 handle 30: bfifo limit 6000
		filter add dev tap0 parent 1: prio 1 u32 match ip dport 5001 0xffff flowid 1:2
		filter add dev tap0 parent 1: prio 1 u32 match ip dport 5002 0xffff flowid 1:20
		filter add dev tap0 parent 1: prio 1 u32 match ip dport 5003 0xffff flowid 1:30
		filter add dev tap0 parent 1:2 prio 1 u32 match u32 0 0 flowid 1:10

		qdisc add dev tap1 root handle ff: tbf rate 1gbit burst 1m limit 1m
		qdisc add dev tap1 parent ff:1 handle 1: hfsc default 1
		$(for i in 1 2 3 4; do
			echo "class add dev tap1 parent 1: classid 1:$i hfsc ls rate $((i * i + 7))mbit"
			echo "filter add dev tap1 parent 1: u32 match ip dport 500$i 0xffff flowid 1:$i"
		done)

		qdisc add dev veth0 root handle 1: hfsc default 1
		$(for i in {1..24}; do
			echo "class add dev veth0 parent 1: classid 1:$i hfsc sc rate 20mbit ul rate 30mbit"
		done)
	EOF
	frames queue tap0
}

use() {
	# Change every kind of curve while the classes are active.
	tc -force -batch - <<-EOF
		class change dev tap0 parent 1:2 classid 1:10 hfsc sc m1 2mbit d 1ms m2 15mbit
		class change dev tap0 parent 1:2 classid 1:10 hfsc sc m1 20mbit d 1ms m2 5mbit
		class change dev tap0 classid 1:20 est 1s 8s hfsc ls rate 9mbit ul rate 20mbit
		class change dev tap0 parent 1:1 classid 1:30 hfsc rt m1 0 d 1ms m2 10mbit
		class change dev tap0 parent 1: classid 1:1 hfsc ls rate 100mbit ul rate 100mbit
		qdisc change dev tap0 parent ff:1 handle 1: hfsc default 40
		class change dev tap0 parent 1:1 classid 1:10 hfsc ls rate 1mbit
		class add dev tap0 parent 1:99 classid 1:98 hfsc ls rate 1mbit
		class del dev tap0 classid 1:1
	EOF
	backlogs tap0
	frames drain tap0

	# A real-time class gets a link-sharing curve when it becomes an inner class.
	tc -force -batch - <<-EOF
		class add dev tap0 parent 1:1 classid 1:60 hfsc rt rate 1mbit
		class add dev tap0 parent 1:60 classid 1:61 hfsc ls rate 1mbit
		class del dev tap0 classid 1:61
		class del dev tap0 classid 1:60
	EOF

	# Delete a class and replace a leaf, both with frames in them.
	tc -force -batch - <<-EOF
		class add dev tap0 parent 1:1 classid 1:50 hfsc ls rate 5mbit
		class add dev tap0 parent 1:50 classid 1:51 hfsc sc rate 5mbit
		qdisc add dev tap0 parent 1:51 handle 51: fq_codel target 500s interval 1000s
		filter add dev tap0 parent 1: prio 2 u32 match ip dport 5004 0xffff flowid 1:51
	EOF
	frames queue tap0 tap1
	tc -force -batch - <<-EOF
		qdisc change dev tap0 parent 1:51 handle 51: fq_codel limit 3
		filter del dev tap0 parent 1: prio 2
		class del dev tap0 classid 1:51
		class del dev tap0 classid 1:50
		qdisc del dev tap0 parent 1:20
		qdisc add dev tap0 parent 1:20 handle 20: sfq
	EOF
	backlogs tap0
	frames drain tap0 tap1
	traffic -b -c 16 -s 1400 udp:10.0.0.2 tcp:fd00::2
	frames queue tap0
}

destroy() {
	ip link set tap0 down
	backlogs tap0
	tc -batch - <<<$'qdisc del dev tap0 root\nqdisc del dev veth0 root'
	frames down
	peer_down
}
