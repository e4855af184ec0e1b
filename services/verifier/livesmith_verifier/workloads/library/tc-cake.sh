# CAKE with each way of isolating flows and tins, ACK filtering, GSO splitting and a memory limit.
# options: NET_SCH_CAKE NET_SCH_TBF TUN VETH

. /livesmith/qdiscs.sh

MODES=(
	'diffserv3 triple-isolate nat wash ack-filter'
	'diffserv4 dual-srchost overhead 18 mpu 64 atm ack-filter-aggressive'
	'diffserv8 dual-dsthost ptm overhead 22 ingress'
	'precedence hosts raw no-split-gso'
	'besteffort flowblind fwmark 0x3'
)
TAPS=(tap{0..4})

make() {
	peer_up
	frames up -p 7
	{
		printf 'qdisc add dev %s root handle ff: tbf rate 1gbit burst 1m limit 1m\n' tap{0..6}
		for i in "${!MODES[@]}"; do
			echo "qdisc add dev tap$i parent ff:1 handle 1: cake bandwidth 20mbit rtt 1000s ${MODES[i]}"
		done
		echo 'filter add dev tap2 parent 1: handle 1 flow map key mark baseclass 1:1'
		echo 'qdisc add dev tap5 parent ff:1 handle 1: cake bandwidth 9mbit rtt 100us memlimit 16k'
		echo 'qdisc add dev tap6 parent ff:1 handle 1: cake rtt 1000s ack-filter flows nat'
		echo 'qdisc add dev veth0 root handle 1: cake bandwidth 100mbit rtt 1000s nat ack-filter'
	} | tc -force -batch -
	frames queue "${TAPS[@]}"
}

use() {
	tc -force -batch - <<-EOF
		qdisc change dev tap0 parent ff:1 handle 1: cake unlimited diffserv8
		qdisc change dev tap0 parent ff:1 handle 1: cake bandwidth 20mbit diffserv3
	EOF
	backlogs "${TAPS[@]}"
	frames drain "${TAPS[@]}"

	# Later ACKs make the queued ones needless.
	frames queue tap6
	for ack in {1..4}; do
		echo "ack4 eth,tap=6 ip tcp,ack=${ack}000,opts=0101080a0000000${ack}00000001"
		echo "ack6 eth,tap=6 ip6 tcp,ack=${ack}000,opts=0101050a0000${ack}1000000${ack}200"
	done | quietly frames send -o -f
	backlogs tap6

	# Over its memory limit, it drops from the longest flow.
	quietly frames queue tap5
	frames drain tap5 tap6 | sed 's/ a=.*,//'
	quietly frames send -o 'tcp*' 'vlan*' 'arp*' 'mpls*' udp6 gre4
	frames drain tap0 tap1
	traffic -b -c 8 -s 4000 udp:10.0.0.2 tcp:10.0.0.2 tcp:fd00::2
	frames queue "${TAPS[@]}"
}

destroy() {
	printf 'qdisc del dev %s parent ff:1\n' "${TAPS[@]}" | tc -force -batch -
	backlogs "${TAPS[@]}"
	frames down
	peer_down
}
