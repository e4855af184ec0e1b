# DRR and QFQ classes that share a backlog by weight, while they are changed, grafted and deleted.
# options: NET_SCH_DRR NET_SCH_QFQ NET_SCH_TBF NET_CLS_FW NET_CLS_MATCHALL TUN

. /livesmith/qdiscs.sh

both() {
	local line
	while read -r line; do
		printf '%s\n' "${line/TAP/tap0}" "${line/TAP/tap1}"
	done
}

make() {
	frames up -p 2
	{
		both <<<'qdisc add dev TAP root handle ff: tbf rate 1gbit burst 1m limit 1m'
		echo 'qdisc add dev tap0 parent ff:1 handle 1: drr'
		echo 'qdisc add dev tap1 parent ff:1 handle 1: qfq'
		for i in {1..13}; do
			echo "class add dev tap0 parent 1: classid 1:$i est 1s 4s drr quantum $((i * 600))"
			echo "class add dev tap1 parent 1: classid 1:$i est 1s 4s qfq weight $((i / 3 * 9 + 1))"
		done
		both <<-EOF
			qdisc add dev TAP parent 1:2 handle 2: sfq
			qdisc add dev TAP parent 1:3 handle 3: pfifo limit 6
			filter add dev TAP parent 1: prio 1 handle 1 fw classid 1:1
			filter add dev TAP parent 1: prio 1 handle 2 fw classid 1:2
			filter add dev TAP parent 1: prio 1 handle 3 fw classid 1:3
			filter add dev TAP parent 1: prio 9 matchall classid 1:9
		EOF
	} | tc -force -batch -
	frames queue tap0 tap1
}

use() {
	# A new weight or packet size moves an active QFQ class to another aggregate.
	tc -force -batch - <<-EOF
		class change dev tap0 classid 1:2 est 1s 8s drr quantum 300
		class change dev tap0 classid 1:2 drr quantum 1200
		class change dev tap1 classid 1:2 est 1s 8s qfq weight 10
		class change dev tap1 classid 1:2 qfq weight 1
		class change dev tap1 classid 1:3 qfq weight 50 maxpkt 4096
		class change dev tap1 classid 1:3 qfq weight 10 maxpkt 1514
		class add dev tap1 parent 1: classid 1:99 qfq weight 5000
		class add dev tap1 parent 1: classid 1:99 qfq maxpkt 100
		class del dev tap0 classid 1:1
		class del dev tap1 classid 1:1
	EOF
	backlogs tap0 tap1
	frames drain -o tap0
	frames drain tap1

	{
		echo 'class add dev tap0 parent 1: classid 1:40 drr'
		echo 'class add dev tap1 parent 1: classid 1:40 qfq weight 100'
		both <<-EOF
			qdisc add dev TAP parent 1:40 handle 40: codel target 500s interval 1000s
			filter add dev TAP parent 1: prio 2 handle 4 fw classid 1:40
		EOF
	} | tc -force -batch -
	frames queue tap0 tap1
	both <<-EOF | tc -force -batch -
		qdisc change dev TAP parent 1:40 handle 40: codel limit 3
		filter del dev TAP parent 1: prio 2
		class del dev TAP classid 1:40
		qdisc del dev TAP parent 1:3
		qdisc add dev TAP parent 1:3 handle 3: pfifo limit 6
	EOF
	backlogs tap0 tap1
	frames drain tap0 tap1
	frames send -o 'tcp4-*' udp6
	frames queue tap0 tap1
}

destroy() {
	ip -batch - <<<$'link set tap0 down\nlink set tap1 down'
	backlogs tap0 tap1
	both <<<'qdisc del dev TAP root' | tc -batch -
	frames down
}
