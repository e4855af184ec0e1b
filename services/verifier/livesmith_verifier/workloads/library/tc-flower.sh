# Flower filters on every kind of key, in chains with templates, on a block that two devices share.
# options: NET_CLS_FLOWER NET_SCH_INGRESS NET_ACT_GACT NET_ACT_MIRRED NET_ACT_SKBMOD TUN

MATCHES=(
	'ip flower ip_proto tcp tcp_flags 0x2/0x12 dst_port 80'
	'ip flower ip_proto tcp src_port 70-90 ip_ttl 64'
	'ip flower ip_proto tcp dst_port 400-500 src_ip 10.0.0.0/24'
	'ip flower ip_flags frag/nofirstfrag'
	'ip flower ip_proto udp ip_tos 0x28/0xfc dst_ip 10.1.0.2 indev tap0'
	'ip flower ip_proto icmp type 3 code 3'
	'ip flower ip_proto sctp src_port 80'
	'ip flower dst_mac 01:00:00:00:00:00/01:00:00:00:00:00 src_mac 02:00:00:00:00:02'
	'ipv6 flower ip_proto tcp src_ip fd00::/64 dst_ip fd01::2 tcp_flags 0x4/0x4'
	'ipv6 flower ip_proto udp dst_port 53-57 ip_ttl 64'
	'ipv6 flower ip_proto icmpv6 type 128'
	'802.1q flower vlan_id 10 vlan_prio 3 vlan_ethtype ip ip_proto udp'
	'802.1ad flower vlan_id 20 vlan_ethtype 802.1q cvlan_id 10 cvlan_prio 0 cvlan_ethtype ip'
	'all flower num_of_vlans 1'
	'mpls_uc flower mpls_label 7 mpls_tc 0 mpls_bos 1 mpls_ttl 64'
	'mpls_uc flower mpls lse depth 1 label 100 bos 0 lse depth 2 label 200 ttl 64 tc 0'
	'ppp_ses flower pppoe_sid 7 ppp_proto ip'
	'arp flower arp_op request arp_sip 10.0.0.0/24 arp_tip 10.1.0.2 arp_sha 02:00:00:00:00:02'
	'ip flower ct_state +trk+est ct_zone 3 ct_mark 1/0xff ct_label 01'
	'ip flower enc_src_ip 10.8.0.1 enc_dst_ip 10.8.0.2 enc_key_id 7 enc_dst_port 4789 enc_tos 4'
	'ip flower enc_dst_ip fd08::2 enc_ttl 9 enc_key_id 7 geneve_opts 0102:80:00880022'
	'ip flower enc_key_id 7 vxlan_opts 100/255'
	'ip flower enc_key_id 7 erspan_opts 1:2:0:0'
	'ip flower enc_key_id 7 gtp_opts 01:02'
)

make() {
	frames up -p
	local i
	{
		printf 'qdisc add dev %s ingress_block 1 egress_block 2 clsact\n' tap0 tap1
		echo 'filter add block 1 prio 1 flower action goto chain 1'
		# The source address of the copy on tap2 tells which filter matched.
		for i in "${!MATCHES[@]}"; do
			printf 'filter add block 1 chain 1 prio %d handle 1 protocol %s' $((i + 1)) "${MATCHES[i]}"
			printf ' action skbmod set smac 02:00:00:00:01:%02x pipe' "$i"
			echo ' action mirred egress redirect dev tap2'
		done
		echo 'filter add block 1 chain 1 prio 99 flower action goto chain 2'
		echo 'chain add block 1 chain 2 protocol ip flower ip_proto udp dst_port 1'
		for i in {20..70}; do
			echo "filter add block 1 chain 2 prio 1 handle $i protocol ip flower skip_hw" \
				"ip_proto udp dst_port $i action mirred egress redirect dev tap1"
		done
		echo 'filter add block 2 prio 1 protocol ip flower ip_proto udp dst_port 56 action drop'
	} | tc -force -batch - 2>&1 | sed '/^src MAC/d'
}

use() {
	frames send
	tc -force -batch - <<-EOF 2>&1 | grep -v -e '^\s*$' -e ' ref '
		filter show block 1 chain 1
		chain show block 1
		filter add block 1 chain 2 prio 2 protocol ip flower dst_ip 10.0.0.9 action drop
		filter add block 1 chain 2 prio 1 protocol ip flower ip_proto udp dst_port 54 action drop
		filter add block 1 chain 2 prio 1 protocol ip matchall action drop
		filter add block 1 chain 3 prio 1 protocol ip flower skip_sw action drop
		filter add dev tap0 ingress flower action drop
		filter replace block 1 chain 2 prio 1 handle 54 protocol ip flower ip_proto udp \
			dst_port 54 action drop
		qdisc add dev tap2 ingress_block 1 ingress
		chain add block 1 chain 4 protocol ipv6 flower dst_ip ::/64
		filter add block 1 chain 4 prio 1 protocol ipv6 flower dst_ip fd05::/64 classid 1:1
	EOF
	frames send udp4-options
	quietly tc -brief -s filter show block 1 chain 2
	tc -force -batch - <<-EOF
		chain del block 1 chain 4
		qdisc del dev tap2 ingress
		filter del block 1 chain 2 prio 1 handle 54 protocol ip flower
		filter add block 1 chain 2 prio 1 handle 54 protocol ip flower ip_proto udp \
			dst_port 54 action mirred egress redirect dev tap1
	EOF
}

destroy() {
	tc -force -batch - <<-EOF
		filter del block 1 chain 1
		chain del block 1 chain 2
		filter show block 1 chain 1
		qdisc del dev tap0 clsact
		qdisc del dev tap1 clsact
	EOF
	frames down
}
