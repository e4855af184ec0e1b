# The delays, losses, copies and slots of netem, and token buckets, size tables and plug.
# options: NET_SCH_NETEM NET_SCH_TBF TUN VETH

. /livesmith/qdiscs.sh

EXACT=(
	'netem delay 5ms limit 100'
	'netem delay 2ms 1ms 25% distribution normal reorder 50% 10% gap 3'
	'netem duplicate 100% rate 50mbit 14 48 5'
	'netem loss 100% ecn'
	'netem slot 1ms 2ms packets 8 bytes 9000'
	'netem slot distribution pareto 1ms 1ms delay 1ms rate 40gbit'
	'stab overhead 24 mpu 64 mtu 2048 tsize 128 linklayer atm tbf rate 20mbit burst 3k limit 90k'
	'est 1s 4s tbf rate 10mbit burst 10k limit 90k peakrate 40mbit mtu 1600'
)
RANDOM_LOSS=(
	'netem loss state 20% 30% 20% 30% 10% corrupt 30% 10%'
	'netem loss gemodel 20% 30% 70% 10% duplicate 20% 10% delay 1ms 1ms limit 10'
)

make() {
	peer_up
	frames up -p 11
	local i=0 qdisc
	{
		for qdisc in "${EXACT[@]}" "${RANDOM_LOSS[@]}"; do
			echo "qdisc add dev tap$((i++)) root handle 1: $qdisc"
		done
		cat <<-EOF
			qdisc add dev tap1 parent 1:1 handle 2: pfifo limit 100
			qdisc add dev tap5 parent 1:1 handle 2: tbf rate 20mbit burst 3k limit 90k
			qdisc add dev tap7 parent 1:1 handle 2: sfq
			qdisc add dev tap10 root handle 1: plug limit 100000
			qdisc add dev veth0 root handle 1: netem delay 1ms
			qdisc add dev veth0 parent 1:1 handle 2: tbf rate 100mbit burst 3k limit 200k
		EOF
	} | tc -force -batch -
	frames queue tap10
}

use() {
	frames queue tap{0..7}
	frames drain -o tap0 tap3 tap6
	frames drain tap1 tap2 tap4 tap5 tap7
	quietly frames queue tap8 tap9
	quietly frames send -o -f <<<'large eth,tap=8,gso=500 ip tcp data,len=6000'
	frames drain tap8 tap9 | sed 's/ a=.*,//'

	# Frames wait in a delay line and behind a plug. The first is reset, and the second opened.
	tc qdisc change dev tap0 root handle 1: netem delay 200s limit 20
	frames queue tap0
	backlogs tap{0..10}
	tc -force -batch - <<-EOF
		qdisc del dev tap0 root
		qdisc add dev tap0 root handle 1: ${EXACT[0]}
		qdisc change dev tap6 root handle 1: ${EXACT[6]}
		qdisc change dev tap7 root handle 1: ${EXACT[7]}
		qdisc replace dev tap1 parent 1:1 handle 3: bfifo limit 90000
		qdisc replace dev tap1 parent 1:1 handle 2: pfifo limit 100
		qdisc change dev tap10 root handle 1: plug block
		qdisc change dev tap10 root handle 1: plug release
		qdisc change dev tap10 root handle 1: plug release_indefinite
	EOF
	frames drain -o tap10
	tc -batch - <<<$'qdisc del dev tap10 root\nqdisc add dev tap10 root handle 1: plug limit 100000'
	frames queue tap10
	traffic -b -c 8 -s 6000 udp:10.0.0.2 tcp:fd00::2
}

destroy() {
	backlogs tap10
	printf 'qdisc del dev %s root\n' tap{0..10} veth0 | tc -force -batch -
	frames down
	peer_down
}
