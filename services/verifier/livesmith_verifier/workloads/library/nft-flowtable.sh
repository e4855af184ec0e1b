# A router whose flowtable takes over connections, with NAT, across a VLAN, a bridge and PPPoE frames.
# options: NF_TABLES NFT_FLOW_OFFLOAD NF_FLOW_TABLE_INET NFT_NAT NFT_MASQ VLAN_8021Q BRIDGE TUN
# packages: nftables conntrack

. /livesmith/nftables.sh

make() {
	frames up
	ROUND=0
	ip -force -batch - <<-EOF
		link add bridge address 02:00:00:00:02:01 type bridge mcast_snooping 0
		address flush dev tap2
		link set tap2 master bridge
		link set bridge up
		link add link bridge name vlan up type vlan id 10
		address add 10.2.0.1/24 dev vlan
		address add fd02::1/64 dev vlan nodad
		neighbour add 10.2.0.2 lladdr 02:00:00:00:02:02 dev vlan
		neighbour add fd02::2 lladdr 02:00:00:00:02:02 dev vlan
	EOF
	nft -f - <<-EOF
		table inet router {
			flowtable fast { hook ingress priority 0; devices = { tap0, tap1, tap2 }; counter; }
			chain arriving {
				type nat hook prerouting priority dstnat
				meta l4proto { tcp, udp } th dport 81 dnat ip to 10.1.0.2:80
				meta l4proto { tcp, udp } th dport 81 dnat ip6 to [fd01::2]:80
			}
			chain leaving { type nat hook postrouting priority srcnat; oif tap1 masquerade; }
			chain forwarded {
				type filter hook forward priority 0
				ct state established meta l4proto { tcp, udp } flow add @fast
				counter comment "took the slow path"
			}
		}
	EOF
}

# conversation IP ADDRESS REPLY: a TCP and a UDP exchange, whose answers have the layers REPLY.
conversation() {
	local out="$1,dst=$2" back=$3 to=sport=$PORT,dport=$4 from=sport=80,dport=$PORT
	cat <<-EOF
		syn $out tcp,$to,flags=2,seq=100
		synack $back tcp,$from,flags=0x12,seq=500,ack=101
		ack $out tcp,$to,seq=101,ack=501
		data $out tcp,$to,seq=101,ack=501 data
		answer $back tcp,$from,seq=501,ack=133 data
		large eth,gso=1000 $out tcp,$to,seq=133,ack=533 data,len=2000
		reset $out tcp,$to,flags=0x14,seq=2133,ack=533
		query $out udp,$to data
		answer $back udp,$from data
		query $out udp,$to data
		answer $back udp,$from data
		last-hop $out,ttl=1 udp,$to data
	EOF
}

use() {
	# A flow leaves the table only at the next collection, so each round has its own port.
	PORT=$((20000 + ROUND++))
	{
		conversation ip 10.1.0.3 'eth,tap=1 ip,dst=10.1.0.1' 81
		conversation ip6 fd01::3 'eth,tap=1 ip6,dst=fd01::1' 81
		conversation ip 10.2.0.2 'eth,tap=2 vlan ip' 80
		conversation ip6 fd02::2 'eth,tap=2 vlan ip6' 80
	} | frames send -q -f
	frames send -q pppoe4 qinq4 udp4-fragments gre4 udp4-options
	connections -p udp --sport $PORT | sed "s/=$PORT/=PORT/g"
	nft list ruleset | increase counted

	# One more flowtable asks for hardware in vain, and another loses its device.
	ip link add short up type dummy
	nft_lines <<-EOF
		add flowtable inet router hard { hook ingress priority 1; devices = { short }; flags offload; }
		add flowtable inet router second { hook ingress priority 2; devices = { short }; }
	EOF
	ip link del short
	nft delete flowtable inet router second
}

destroy() {
	ip link set tap1 down
	nft flush ruleset
	ip link del bridge
	frames down
}
