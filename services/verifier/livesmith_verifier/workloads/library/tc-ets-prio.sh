# ETS, prio, skbprio and the FIFOs, whose bands change while they hold a backlog.
# options: NET_SCH_ETS NET_SCH_PRIO NET_SCH_SKBPRIO NET_SCH_TBF NET_CLS_FW TUN

. /livesmith/qdiscs.sh

TAPS=(tap{0..5})
ETS='ets bands 5 strict 1 quanta 1000 2000 3000 900 priomap 0 1 2 3 4'
PRIO='prio bands 5 priomap 0 1 4 3 2'

make() {
	frames up -p 6
	tc -force -batch - <<-EOF
		$(printf 'qdisc add dev %s root handle ff: tbf rate 1gbit burst 1m limit 1m\n' "${TAPS[@]}")
		qdisc add dev tap0 parent ff:1 handle 1: $ETS
		qdisc add dev tap0 parent 1:3 handle 3: sfq
		filter add dev tap0 parent 1: handle 3 fw classid 1:1
		qdisc add dev tap1 parent ff:1 handle 1: $PRIO
		qdisc add dev tap1 parent 1:3 handle 3: bfifo limit 5000
		filter add dev tap1 parent 1: handle 3 fw classid 1:1
		qdisc add dev tap2 parent ff:1 handle 1: skbprio limit 20
		qdisc add dev tap3 parent ff:1 handle 1: prio bands 2 priomap 0 0 1 1 1 1 1 1 1 1 1 1 1 1 1 1
		qdisc add dev tap3 parent 1:2 handle 2: pfifo_head_drop limit 12
		qdisc add dev tap4 parent ff:1 handle 1: ets strict 3 priomap 0 1 2 0 1
		qdisc replace dev tap5 root handle 1: pfifo_fast
	EOF
	frames queue "${TAPS[@]}"
}

use() {
	tc -force -batch - <<-EOF
		class change dev tap0 classid 1:3 ets quantum 500
		class change dev tap0 classid 1:3 ets quantum 2000
		class change dev tap0 classid 1:1 ets quantum 500
		class add dev tap0 parent 1: classid 1:9 ets quantum 500
		class del dev tap1 classid 1:2
		qdisc change dev tap2 parent ff:1 handle 1: skbprio limit 20
		qdisc change dev tap3 parent 1:2 handle 2: pfifo_head_drop limit 12
	EOF
	backlogs "${TAPS[@]}"
	frames drain -o "${TAPS[@]}"

	# Take bands away with their frames, give them back, and replace a band's qdisc.
	frames queue tap0 tap1 tap4
	tc -force -batch - <<-EOF
		qdisc change dev tap0 parent ff:1 handle 1: ets bands 4 strict 1 priomap 0 1 2 3 3
		qdisc change dev tap0 parent ff:1 handle 1: $ETS
		qdisc del dev tap0 parent 1:3
		qdisc add dev tap0 parent 1:3 handle 3: sfq
		qdisc change dev tap1 parent ff:1 handle 1: prio bands 3
		qdisc change dev tap1 parent ff:1 handle 1: $PRIO
		qdisc del dev tap1 parent 1:3
		qdisc add dev tap1 parent 1:3 handle 3: bfifo limit 5000
		qdisc change dev tap4 parent ff:1 handle 1: ets strict 1 quanta 900 1800 priomap 0 1 2 0 1
	EOF
	backlogs "${TAPS[@]}"
	frames drain -o tap0 tap1 tap4
	tc qdisc change dev tap4 parent ff:1 handle 1: ets strict 3 priomap 0 1 2 0 1
	ip -batch - <<<$'link set tap5 txqueuelen 500\nlink set tap5 txqueuelen 1000'
	frames queue "${TAPS[@]}"
}

destroy() {
	printf 'link set %s down\n' "${TAPS[@]}" | ip -batch -
	backlogs "${TAPS[@]}"
	printf 'qdisc del dev %s root\n' "${TAPS[@]}" | tc -batch -
	frames down
}
