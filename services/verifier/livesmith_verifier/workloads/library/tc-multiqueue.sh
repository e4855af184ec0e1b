# mq, mqprio, multiq, CBS, ETF and time-aware schedules on devices with several queues.
# options: NET_SCH_MQPRIO NET_SCH_MULTIQ NET_SCH_TAPRIO VETH

MAP='num_tc 2 map 0 0 1 1 0 0 1 0 0 0 0 0 0 0 0 0 queues 2@0 2@2'
GATES='sched-entry S 03 20000000 sched-entry S 01 10000000 sched-entry S 02 10000000'
CBS='cbs idleslope 20000 sendslope -980000 hicredit 30 locredit -1470 offload 0'

make() {
	ip netns add peer
	for i in {1..5}; do
		echo "link add q$i numtxqueues 4 numrxqueues 4 type veth peer name p$i netns peer"
		echo "address add 10.$i.0.1/24 dev q$i"
		echo "link set q$i up"
	done | ip -batch -
	for i in {1..5}; do
		echo "address add 10.$i.0.2/24 dev p$i"
		echo "link set p$i up"
	done | ip -n peer -batch -
	tc -force -batch - <<-EOF
		qdisc add dev q1 root handle 1: mq
		qdisc add dev q1 parent 1:1 handle 11: $CBS
		qdisc add dev q1 parent 1:2 handle 12: $CBS
		qdisc add dev q1 parent 12:1 handle 22: pfifo
		qdisc add dev q1 parent 1:3 handle 13: $CBS
		qdisc add dev q1 parent 1:4 handle 14: $CBS
		qdisc add dev q2 root handle 1: mqprio $MAP hw 0
		qdisc add dev q2 parent 1:3 handle 13: sfq
		qdisc add dev q3 root handle 1: multiq
		qdisc add dev q3 parent 1:2 handle 12: pfifo
		filter add dev q3 parent 1: protocol ip matchall action skbedit queue_mapping 1
		qdisc add dev q4 root handle 1: taprio $MAP base-time 0 $GATES clockid CLOCK_TAI
		qdisc add dev q5 root handle 1: taprio $MAP base-time 0 $GATES clockid CLOCK_MONOTONIC \
			flags 0x1 txtime-delay 200000
	EOF
}

use() {
	traffic -c 2 udp:10.{1..5}.0.2 tcp:10.{1,2,3,5}.0.2
	traffic -c 2 -s 5000 -t 16 tcp:10.{2,4}.0.2
	tc -s -force -batch - <<-EOF | grep -E '^(qdisc|class)' | sed 's/refcnt [0-9]*//'
		qdisc change dev q1 parent 1:1 handle 11: $CBS
		qdisc replace dev q1 parent 12:1 handle 23: bfifo limit 90000
		qdisc replace dev q1 parent 12:1 handle 22: pfifo
		qdisc del dev q2 parent 1:3
		qdisc add dev q2 parent 1:3 handle 13: sfq
		qdisc change dev q3 root handle 1: multiq
		qdisc del dev q3 parent 1:2
		qdisc add dev q3 parent 1:2 handle 12: pfifo
		qdisc replace dev q4 parent 1:1 handle 11: pfifo
		qdisc change dev q4 root handle 1: taprio base-time 0 $GATES clockid CLOCK_TAI \
			cycle-time 40000000 cycle-time-extension 1000
		$(printf 'qdisc show dev %s\n' q{1..5})
		$(printf 'class show dev %s\n' q{1..5})
	EOF

	# A device that lives for one round. ETF drops what has no time of departure.
	ip -batch - <<-EOF
		link add short numtxqueues 4 numrxqueues 4 type veth peer name other
		link set other up
		link set short up
		address add 10.9.0.1/24 dev short
		neighbour add 10.9.0.2 lladdr 02:00:00:00:09:02 dev short
	EOF
	tc -force -batch - <<-EOF
		qdisc add dev short root handle 2: mqprio $MAP hw 1 mode channel shaper dcb
		qdisc add dev short root handle 2: mqprio num_tc 2 map 0 1 queues 3@0 3@2 hw 0
		qdisc add dev short root handle 2: taprio $MAP base-time 0 $GATES flags 0x2
		qdisc add dev short root handle 2: taprio $MAP base-time 0 $GATES clockid CLOCK_BOOTTIME
		qdisc replace dev short root handle 3: etf clockid CLOCK_TAI delta 200000 deadline_mode
	EOF
	echo late >/dev/udp/10.9.0.2/9
	ip link del short
}

destroy() {
	printf 'qdisc del dev %s root\n' q{1..5} | tc -force -batch -
	printf 'link del %s\n' q{1..5} | ip -batch -
	ip netns del peer
}
