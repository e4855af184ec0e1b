# Actions that edit, wrap, police and sample frames, shared by index and replaced while in use.
# options: NET_CLS_FLOWER NET_SCH_INGRESS NET_ACT_GACT NET_ACT_MIRRED NET_ACT_PEDIT NET_ACT_CSUM TUN

SUMS='csum iph icmp igmp tcp udp udplite sctp'
# Each line is a filter, and the action that is applied to what it matches.
RULES=(
	'ip flower ip_proto tcp dst_port 80|pedit ex munge ip ttl add 255 munge tcp dport set 81 pipe'
	'ip flower ip_proto udp|pedit munge offset 1 u8 set 0x10 munge offset 4 u16 invert pipe'
	'ipv6 flower ip_proto udp|pedit ex munge ip6 hoplimit set 9 munge udp sport set 7 pipe'
	'arp flower|pedit ex munge eth src set 02:00:00:00:00:09 pipe'
	'ip flower|nat egress 10.0.0.2 10.5.0.2 pipe'
	'ip flower|nat ingress 10.0.0.2 10.6.0.2 pipe'
	"all flower|$SUMS pipe"
	'ipv6 flower|skbmod set dmac 02:00:00:00:00:07 set smac 02:00:00:00:00:08 pipe'
	'ip flower ip_proto icmp|skbmod swap mac pipe'
	'ip flower ip_proto tcp|skbmod ecn pipe'
	'all flower|skbedit priority 1:2 mark 6/0xf queue_mapping 0 ptype host pipe'
	'ipv6 flower|skbedit inheritdsfield pipe'
	'ip flower|skbedit inheritdsfield pipe'
	'802.1q flower vlan_prio 3|vlan modify id 11 priority 5 pipe'
	'802.1ad flower|vlan pop pipe'
	'ipv6 flower ip_proto icmpv6|vlan push id 12 protocol 802.1ad priority 1 pipe'
	'mpls_uc flower|mpls dec_ttl pipe'
	'mpls_uc flower|mpls modify label 9 tc 2 ttl 7 pipe'
	'mpls_uc flower|mpls pop protocol mpls_uc pipe'
	'ip flower ip_proto sctp|mpls push label 20 tc 1 ttl 9 bos 1 pipe'
	'ppp_ses flower|mpls mac_push label 21 pipe'
	'ip flower ip_proto 0x32|vlan pop_eth pipe'
	'ip flower ip_proto 0x32|vlan push_eth dst_mac 02:00:00:00:00:05 src_mac 02:00:00:00:00:06 pipe'
	'all flower|police rate 1gbit burst 1m mtu 2000 conform-exceed drop/pipe'
	'all flower|police pkts_rate 100000 pkts_burst 1000 conform-exceed drop/pipe'
	'all flower|police rate 40gbit burst 9m peakrate 50gbit mtu 1m conform-exceed drop/pipe'
	'all flower|sample rate 1 group 5 trunc 64 pipe'
	"all flower|bpf bytecode '1,6 0 0 3' pipe"
	'ip flower ip_proto 0x21|gact drop random determ pass 1'
	'ip flower ip_proto 0x6c|gact trap'
	'ip flower ip_proto 0x73|gate clockid CLOCK_TAI sched-entry open 900000000 -1 -1'
	'ipv6 flower ip_proto 0x33|ife encode type 0xED3E allow mark use prio 7 allow tcindex drop'
)

apply() {
	tc -force -batch - 2>&1 | sed -E '/^\s*$|MAC address|^IFE type/d'
}

actions() {
	local i
	for i in "${!RULES[@]}"; do
		echo "actions $1 action ${RULES[i]#*|} index $((i + 1))"
	done
}

make() {
	frames up -p
	local i
	{
		printf 'qdisc add dev %s ingress_block 1 clsact\n' tap0 tap1
		actions add
		for i in "${!RULES[@]}"; do
			echo "filter add block 1 prio $((i + 1)) protocol ${RULES[i]%|*}" \
				"action ${RULES[i]#*|} index $((i + 1)) action continue"
		done
		echo 'filter add block 1 prio 90 protocol 0xED3E flower action ife decode pipe' \
			'action continue'
		echo 'filter add block 1 prio 99 matchall action mirred egress redirect dev tap2'
	} | apply
}

use() {
	frames send
	frames send -f <<-EOF
		wrapped raw,type=0xED3E,hex=000a0001000800000005 raw,hex=0200000000010200000000020800 ip udp
	EOF
	{
		actions replace
		printf 'actions list action %s\n' pedit nat csum skbmod skbedit vlan mpls police \
			sample bpf gate ife
		cat <<-EOF
			actions del action vlan index 14
			actions add action vlan pop index 14
			actions add action simple sdata text index 90 cookie 0123abcd no_percpu
			actions replace action simple sdata other index 90 hw_stats disabled
			actions get action simple index 90
			actions del action simple index 90
			actions add action pass index 91 action drop index 92
			actions del action gact index 91 action gact index 92
			actions add action vlan pop index 94 action vlan pop index 95
			actions del action vlan index 94 action vlan index 95
		EOF
	} | apply
}

destroy() {
	printf 'qdisc del dev %s clsact\n' tap0 tap1 | tc -batch -
	printf 'actions flush action %s\n' pedit nat csum skbmod skbedit vlan mpls police sample \
		bpf gate ife gact >flush
	await tc -batch flush 2>/dev/null
	frames down
}
