# The u32, fw, route, flow, bpf, cgroup and basic classifiers, with every kind of extended match.
# options: NET_CLS_U32 NET_CLS_FW NET_CLS_BASIC NET_SCH_INGRESS NET_SCH_PRIO NET_ACT_MIRRED TUN
# packages: ipset

EMATCHES=(
	'cmp(u16 at 2 layer network gt 1000) and not cmp(u8 at 9 layer network eq 17)'
	'u32(u8 1 0xff at 9) and (u32(u8 8 0xff at 20) or u32(u8 3 0xff at 20))'
	'nbyte("abcd" at 48 layer network)'
	'meta(vlan mask 0xfff eq 10) and meta(pkt_len gt 60)'
	'meta(protocol eq 1544) or meta(nf_mark eq 9) or meta(priority gt 9) or meta(pkt_type eq 2)'
	'meta(data_len gt 9000) or meta(mac_len eq 1) or meta(tc_index eq 9) or meta(rt_iif eq 99)'
	'meta(sk_family eq 99) or meta(sk_state eq 99) or meta(sk_rcvbuf eq 1)'
	'ipset(ports dst)'
)
COPY='action mirred egress mirror dev tap2'
KEYS=src,dst,proto,proto-src,proto-dst,iif,priority,mark,rt-classid,sk-uid,sk-gid,vlan-tag,rxhash
KEYS+=,nfct,nfct-src,nfct-dst,nfct-proto-src,nfct-proto-dst
IS_SCTP='4,48 0 0 23,21 0 1 132,6 0 0 4294967295,6 0 0 0'

make() {
	frames up
	ipset restore <<<$'create ports bitmap:port range 1-100\nadd ports 55-57'
	ip -batch - <<-EOF
		route replace 10.1.0.0/24 dev tap1 realm 2
		route replace 10.0.0.0/24 dev tap0 realm 1
	EOF
	local i
	{
		echo 'qdisc add dev tap0 clsact'
		for i in "${!EMATCHES[@]}"; do
			echo "filter add dev tap0 ingress prio 1 handle $((i + 1)) basic" \
				"match '${EMATCHES[i]}' $COPY continue"
		done
		cat <<-EOF
			filter add dev tap0 ingress prio 2 handle 1 bpf bytecode '$IS_SCTP' $COPY continue
			filter add dev tap0 ingress prio 3 protocol ip handle 5: u32 divisor 16
			filter add dev tap0 ingress prio 3 protocol ip handle 6: u32 divisor 1
			filter add dev tap0 ingress prio 3 protocol ip handle 800::1 u32 link 5: \
				match ip dst 10.1.0.0/24 hashkey mask 0x000f0000 at 8 indev tap0
			filter add dev tap0 ingress prio 3 protocol ip handle 5:1:1 u32 ht 5:1: link 6: \
				match ip protocol 17 0xff offset at 0 mask 0x0f00 shift 6 eat
			filter add dev tap0 ingress prio 3 protocol ip handle 6::1 u32 ht 6: \
				match u16 54 0xffff at 2 action skbedit mark 7
			filter add dev tap0 ingress prio 3 protocol ip handle 5:6:1 u32 ht 5:6: \
				match mark 0 0xff action skbedit mark 8
			qdisc add dev tap1 root handle 1: prio bands 4
			filter add dev tap1 parent 1: prio 1 handle 7/0xff fw classid 1:1 indev tap0 $COPY
			filter add dev tap1 parent 1: prio 2 protocol ip route from 1 to 2 classid 1:2
			filter add dev tap1 parent 1: prio 2 protocol ip route to 3 classid 1:3
			filter add dev tap1 parent 1: prio 2 protocol ip route fromif tap2 classid 1:3
			filter add dev tap1 parent 1: prio 3 handle 1 cgroup
			filter add dev tap1 parent 1: prio 4 protocol ipv6 handle 1 flow hash keys $KEYS \
				divisor 4 perturb 1
			filter add dev tap1 parent 1: prio 5 handle 1 flow map key dst and 0xff xor 1 \
				rshift 1 addend 1 baseclass 1:1
		EOF
		printf 'filter add dev tap1 parent 1: prio 1 handle %d/0xff fw classid 1:4\n' {20..50}
	} | tc -force -batch -
}

use() {
	frames send
	# Replace some filters, then add and delete one of each kind.
	tc -force -batch - <<-EOF 2>&1 | sed -E '/^\s*$| ref |fromif/d; s/.success.*//'
		filter replace dev tap0 ingress prio 1 handle 1 basic match '${EMATCHES[0]}' $COPY continue
		filter replace dev tap0 ingress prio 2 handle 1 bpf bytecode '$IS_SCTP' $COPY continue
		filter replace dev tap1 parent 1: prio 1 handle 7/0xff fw classid 1:1 indev tap0 $COPY
		filter change dev tap1 parent 1: prio 5 handle 1 flow map key dst and 0xff xor 1 \
			rshift 1 addend 1 baseclass 1:1
		filter del dev tap0 ingress prio 3 protocol ip handle 6: u32
		filter add dev tap0 egress prio 1 handle 1 basic classid 1:1
		filter add dev tap0 egress prio 2 handle 1 bpf bytecode '$IS_SCTP' classid 1:1
		filter add dev tap0 egress prio 3 handle 9: u32 divisor 2
		filter add dev tap0 egress prio 3 handle 9:1:1 u32 ht 9:1: match u32 0 0 classid 1:1
		filter add dev tap0 egress prio 4 handle 1 fw classid 1:1
		filter add dev tap0 egress prio 5 route from 4 classid 1:1
		filter add dev tap0 egress prio 6 handle 1 flow hash keys src
		filter add dev tap0 egress prio 7 handle 1 matchall skip_hw classid 1:1
		filter add dev tap0 egress prio 7 handle 2 matchall classid 1:1
		filter get dev tap0 egress prio 7 handle 1 protocol all matchall
		filter del dev tap0 egress prio 1 handle 1 basic
		filter del dev tap0 egress prio 2 handle 1 bpf
		filter del dev tap0 egress prio 3 handle 9:1:1 u32
		filter del dev tap0 egress prio 3 handle 9: u32
		filter del dev tap0 egress prio 4 handle 1 fw
		filter del dev tap0 egress prio 5 handle 0x00048000 route
		filter del dev tap0 egress prio 6 handle 1 flow
		filter del dev tap0 egress prio 7 handle 1 matchall
		filter del dev tap0 egress
		filter show dev tap0 ingress
		filter show dev tap1
	EOF
}

destroy() {
	tc -force -batch - <<-EOF
		filter del dev tap0 ingress
		filter del dev tap1 parent 1:
		filter show dev tap1
		qdisc del dev tap0 clsact
		qdisc del dev tap1 root
	EOF
	await ipset -q destroy ports
	frames down
}
