# RED, GRED, CHOKe and SFB below their thresholds, where nothing is lost, and above them.
# options: NET_SCH_RED NET_SCH_GRED NET_SCH_CHOKE NET_SCH_SFB NET_SCH_TBF TUN

. /livesmith/qdiscs.sh

WIDE='limit 900000 min 200000 max 600000 avpkt 1000 burst 300 bandwidth 10mbit'
TIGHT='limit 30000 min 2000 max 6000 avpkt 1000 burst 3 bandwidth 10mbit probability 0.5'
CHOKE='choke limit 500 min 100 max 300 avpkt 1000 burst 150 bandwidth 10mbit'
SFB='sfb limit 100 max 90 target 80 rehash 200 db 50'
TAPS=(tap{0..3})

make() {
	frames up -p 9
	tc -force -batch - <<-EOF
		$(printf 'qdisc add dev %s root handle ff: tbf rate 1gbit burst 1m limit 1m\n' tap{0..8})
		qdisc add dev tap0 parent ff:1 handle 1: red $WIDE ecn
		qdisc add dev tap1 parent ff:1 handle 1: gred setup vqs 4 default 1 grio limit 900000
		qdisc change dev tap1 parent ff:1 handle 1: gred vq 1 prio 1 $WIDE
		qdisc change dev tap1 parent ff:1 handle 1: gred vq 2 prio 2 $WIDE ecn
		qdisc add dev tap2 parent ff:1 handle 1: $CHOKE
		qdisc add dev tap3 parent ff:1 handle 1: $SFB

		qdisc add dev tap4 parent ff:1 handle 1: red $TIGHT ecn adaptive \
			qevent early_drop block 10 qevent mark block 11
		filter add block 10 matchall action pass
		filter add block 11 matchall action pass
		qdisc add dev tap5 parent ff:1 handle 1: gred setup vqs 2 default 0 grio
		qdisc change dev tap5 parent ff:1 handle 1: gred vq 0 prio 1 $TIGHT ecn
		qdisc change dev tap5 parent ff:1 handle 1: gred vq 1 prio 1 $TIGHT
		qdisc add dev tap6 parent ff:1 handle 1: choke limit 20 min 2 max 8 avpkt 1000 burst 3 \
			bandwidth 10mbit ecn
		qdisc add dev tap7 parent ff:1 handle 1: sfb limit 24 max 6 target 2 increment 0.4 \
			decrement 0.1 penalty_rate 10 penalty_burst 2 rehash 100 db 20
		filter add dev tap7 parent 1: handle 1 flow map key mark baseclass 1:1
		qdisc add dev tap8 parent ff:1 handle 1: red $TIGHT ecn harddrop nodrop
	EOF
	frames queue "${TAPS[@]}"
}

use() {
	backlogs "${TAPS[@]}"
	frames drain -o "${TAPS[@]}"

	# Above the thresholds, chance decides what is dropped.
	quietly frames queue tap{4..8}
	frames drain tap{4..8} | sed 's/ a=.*,//'

	# Change each under a backlog. RED and SFB get a new child by that.
	frames queue "${TAPS[@]}"
	tc -force -batch - <<-EOF
		qdisc change dev tap1 parent ff:1 handle 1: gred vq 1 prio 1 $WIDE
		qdisc change dev tap1 parent ff:1 handle 1: gred setup vqs 4 default 1 grio limit 900000
		qdisc change dev tap2 parent ff:1 handle 1: choke limit 12 min 4 max 8 avpkt 1000 \
			burst 5 bandwidth 10mbit
		qdisc change dev tap2 parent ff:1 handle 1: $CHOKE
		qdisc replace dev tap0 parent 1:1 handle 2: pfifo
		qdisc change dev tap0 parent ff:1 handle 1: red $WIDE ecn
		qdisc replace dev tap3 parent 1:1 handle 2: pfifo
		qdisc change dev tap3 parent ff:1 handle 1: $SFB
	EOF
	backlogs "${TAPS[@]}"
	frames drain -o "${TAPS[@]}"
	frames queue "${TAPS[@]}"
}

destroy() {
	printf 'qdisc del dev %s parent ff:1\n' "${TAPS[@]}" | tc -force -batch -
	backlogs "${TAPS[@]}"
	frames down
}
