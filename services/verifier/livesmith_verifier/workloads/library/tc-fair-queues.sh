# SFQ, FQ, CoDel, PIE, their flow-queue forms and HHF, with a backlog, over their limits and trimmed.
# options: NET_SCH_SFQ NET_SCH_FQ NET_SCH_FQ_CODEL NET_SCH_CODEL NET_SCH_PIE NET_SCH_TBF TUN VETH

. /livesmith/qdiscs.sh

# These never drop for delay, however long the frames wait.
PATIENT=(
	'sfq limit 100 quantum 1000 depth 40 flows 64 divisor 256'
	'fq limit 100 flow_limit 50 quantum 2000 initial_quantum 2000 buckets 64'
	'fq_codel limit 100 quantum 1000 target 500s interval 1000s memory_limit 4mb drop_batch 4'
	'codel limit 100 target 500s interval 1000s noecn'
	'pie limit 100 target 2000s tupdate 50ms alpha 2 beta 20 bytemode dq_rate_estimator'
	'fq_pie limit 100 target 2000s tupdate 50ms quantum 1000 memory_limit 4000000 ecn'
	'hhf limit 100 quantum 1000 reset_timeout 40ms admit_bytes 2000 non_hh_weight 2'
)
# These drop and mark by time and by chance, so only their being empty afterwards is shown.
HASTY=(
	'sfq perturb 1 limit 20 depth 6 headdrop redflowlimit 9000 min 1000 max 3000 avpkt 500 ecn'
	'fq limit 24 flow_limit 5 ce_threshold 1us maxrate 5mbit low_rate_threshold 9mbit horizon_cap'
	'fq_codel limit 24 target 2us interval 10us ce_threshold 2us memory_limit 40000'
	'codel limit 24 target 2us interval 10us ecn ce_threshold 2us'
	'pie limit 24 target 1us tupdate 4ms ecn'
	'fq_pie limit 24 flows 16 target 1us tupdate 4ms ecn_prob 50 bytemode dq_rate_estimator'
	'hhf limit 12 admit_bytes 1000 hh_limit 2 evict_timeout 4ms'
)
TAPS=(tap{0..6})
HASTY_TAPS=(tap{7..13})

each() {
	local i
	for i in "${!PATIENT[@]}"; do
		echo "qdisc $1 dev tap$i parent ff:1 handle 1: ${PATIENT[i]} $2"
	done
}

make() {
	peer_up
	frames up -p 14
	{
		printf 'qdisc add dev %s root handle ff: tbf rate 1gbit burst 1m limit 1m\n' tap{0..13}
		each add
		for i in "${!HASTY[@]}"; do
			echo "qdisc add dev tap$((i + 7)) parent ff:1 handle 1: ${HASTY[i]}"
		done
		echo 'filter add dev tap0 parent 1: handle 1 flow map key mark baseclass 1:1'
		echo 'filter add dev tap2 parent 1: handle 1 flow map key mark baseclass 1:1'
		echo 'qdisc add dev veth0 root handle 1: fq maxrate 50mbit'
	} | tc -force -batch -
	frames queue "${TAPS[@]}"
}

use() {
	backlogs "${TAPS[@]}"
	frames drain "${TAPS[@]}"

	# Lower the limits under a backlog. Which flows lose frames depends on a random hash.
	frames queue "${TAPS[@]}"
	quietly frames queue "${HASTY_TAPS[@]}"
	{
		each change 'limit 10' | grep -v sfq
		each change | grep -v sfq
		echo 'qdisc change dev tap1 parent ff:1 handle 1: fq buckets 128'
		echo 'qdisc change dev tap1 parent ff:1 handle 1: fq buckets 64'
	} | tc -force -batch -
	backlogs "${TAPS[@]}"
	frames drain "${TAPS[@]}" "${HASTY_TAPS[@]}" | sed 's/ a=.*,//'
	traffic -b -c 16 -s 1400 udp:10.0.0.2 tcp:fd00::2
	frames queue "${TAPS[@]}"
}

destroy() {
	printf 'qdisc del dev %s parent ff:1\n' "${TAPS[@]}" | tc -force -batch -
	backlogs "${TAPS[@]}"
	frames down
	peer_down
}
