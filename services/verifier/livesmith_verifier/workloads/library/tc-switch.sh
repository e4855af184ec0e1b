# A switch made of tc actions, which tracks connections, translates them and sends them into tunnels.
# options: NET_ACT_CT NET_ACT_MIRRED NET_ACT_TUNNEL_KEY NET_CLS_FLOWER NET_SCH_INGRESS VXLAN TUN
# packages: conntrack

KEY='tunnel_key set src_ip 10.2.0.1 dst_ip 10.2.0.2 id 7 dst_port 4789'

make() {
	frames up
	ROUND=0
	ip link add tunnel up type vxlan external dstport 4789
	tc -force -batch - <<-EOF
		qdisc add dev tap0 clsact
		qdisc add dev tap1 clsact
		qdisc add dev tunnel clsact
		filter add dev tap0 ingress prio 1 protocol ip flower ip_proto udp dst_port 54 \
			action $KEY vxlan_opts 100 tos 4 ttl 9 nocsum index 1 \
			action mirred egress redirect dev tunnel
		filter add dev tap0 ingress prio 2 protocol ipv6 flower ip_proto udp dst_port 54 \
			action tunnel_key set src_ip fd02::1 dst_ip fd02::2 id 8 dst_port 4789 \
			action mirred egress redirect dev tunnel
		filter add dev tap0 ingress prio 3 protocol arp flower \
			action mirred egress mirror dev tap2 index 30 action mirred ingress redirect dev tap1
		filter add dev tap0 ingress prio 4 flower ct_state -trk \
			action ct zone 3 nat pipe action goto chain 1
		filter add dev tap0 ingress chain 1 prio 1 protocol ip flower ct_state +trk+new \
			action ct commit zone 3 mark 0x50000007 label 0102 nat src addr 10.5.0.1 pipe \
			action mirred egress redirect dev tap1
		filter add dev tap0 ingress chain 1 prio 2 protocol ipv6 flower ct_state +trk+new \
			action ct commit force zone 3 nat dst addr fd05::1 port 8080 pipe \
			action mirred egress redirect dev tap1
		filter add dev tap0 ingress chain 1 prio 3 flower ct_state +trk+est ct_zone 3 \
			action connmark zone 3 pipe action ctinfo dscp 0xfc000000 cpmark 0xff zone 3 pipe \
			action ct clear pipe action mirred egress redirect dev tap1
		filter add dev tap0 ingress chain 1 prio 9 matchall action mirred egress redirect dev tap2
		filter add dev tap1 ingress prio 1 flower ct_state -trk \
			action ct zone 3 nat pipe action goto chain 1
		filter add dev tap1 ingress chain 1 prio 1 flower ct_state +trk+rpl \
			action mirred egress redirect dev tap0
		filter add dev tap1 ingress chain 1 prio 9 matchall action drop
		filter add dev tunnel ingress prio 1 flower enc_key_id 7 enc_dst_port 4789 \
			action tunnel_key unset action mirred egress redirect dev tap0
	EOF
}

use() {
	# A flow leaves the action's flowtable only at the next collection, so each round has a port.
	local port=$((20000 + ROUND++))
	frames send -q udp4-options udp6-options
	frames send -q -f <<-EOF
		query6 ip6 udp,sport=$port data
		answer6 eth,tap=1 ip6,src=fd05::1 udp,sport=8080,dport=$port data
		again6 ip6 udp,sport=$port data
		more6 ip6 udp,sport=$port data
		large6 eth,split=1000 ip6 udp,sport=$port data,len=2400
		error6 eth,tap=1 ip6 icmp6,type=1,code=4,rest=0 ip6,back=1,dst=fd05::1 \
			udp,sport=$port,dport=8080
	EOF
	frames send -f <<-EOF
		syn ip tcp,flags=2,seq=100
		synack eth,tap=1 ip,dst=10.5.0.1 tcp,flags=0x12,seq=500,ack=101
		ack ip tcp,seq=101,ack=501
		data ip tcp,seq=101,ack=501 data
		answer eth,tap=1 ip,dst=10.5.0.1 tcp,seq=501,ack=133 data
		reset ip tcp,flags=0x14,seq=133,ack=533
		unwrap eth,tap=2 ip,dst=10.2.0.1 udp,dport=4789 raw,hex=0800000000000700 \
			raw,hex=0200000000010200000000020800 ip udp data
	EOF
	frames send udp4-fragments icmp4-echo vlan4 arp-request sctp4-init gre4
	conntrack -F 2>/dev/null

	# An action outlives the device that it sends to.
	ip link add short type dummy
	tc -force -batch - <<-EOF
		actions add action mirred egress redirect dev short index 50
		actions replace action mirred egress mirror dev tap2 index 30
		actions replace action $KEY vxlan_opts 100 tos 4 ttl 9 nocsum index 1
		actions add action $KEY geneve_opts 0102:80:00880022,0408:42:00112233 index 50
		actions add action $KEY erspan_opts 1:2:0:0 index 51
		actions add action ct commit zone 9 nat src addr 10.5.0.1-10.5.0.9 port 100-200 index 50
		actions replace action ct zone 8 index 50
	EOF
	ip link del short
	tc -force -batch - <<-EOF 2>&1 | grep -v '^\s*$'
		$(printf 'actions list action %s\n' mirred tunnel_key ct connmark ctinfo)
		actions del action mirred index 50
		actions del action ct index 50
		actions del action tunnel_key index 50 action tunnel_key index 51
	EOF
}

destroy() {
	printf 'qdisc del dev %s clsact\n' tap0 tap1 tunnel | tc -batch -
	ip link del tunnel
	frames down
}
