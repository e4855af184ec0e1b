# VXLAN over IPv4 and IPv6, with learning, multicast, extensions, proxying and VNI filters.
# options: VXLAN BRIDGE_VLAN_FILTERING VETH
# packages: ethtool

# Tunnel N joins the networks 10.N.0.0/24 and fdN::/64.
end() {
	local own=$1 other=$2 under=veth$(($1 - 1)) n
	local tunnels=(
		[11]="id 11 remote 10.0.0.$other dstport 4789 ageing 2 tos inherit ttl inherit df set"
		[12]="id 12 remote fd00::$other local fd00::$own dstport 4789 flowlabel 5"
		[13]="id 13 group 239.1.1.1 dev $under dstport 4789 srcport 1000 2000 maxaddress 50"
		[14]="id 14 group ff05::1 dev $under dstport 4791 gbp udp6zerocsumtx udp6zerocsumrx"
		[15]="id 15 remote 10.0.0.$other dstport 4792 udpcsum remcsumtx remcsumrx"
		[16]="id 16 local 10.0.0.$own dstport 4789 nolearning proxy rsc l2miss l3miss"
	)
	for n in "${!tunnels[@]}"; do
		echo "link add t$n address 02:00:00:00:$n:0$own up type vxlan ${tunnels[n]}"
		echo "address add 10.$n.0.$own/24 dev t$n"
		echo "address add fd$n::$own/64 dev t$n nodad"
	done
	cat <<-END
		neigh add 10.16.0.$other lladdr 02:00:00:00:16:0$other dev t16
		neigh add fd16::$other lladdr 02:00:00:00:16:0$other dev t16 router
		nexthop add id 1 via 10.0.0.$other fdb
		nexthop add id 2 group 1 fdb
		link add t17 up type vxlan gpe external dstport 4790
		address add 10.17.0.$own/32 dev t17
		route add 10.17.0.$other encap ip id 17 dst 10.0.0.$other dev t17
		link add switch address 02:00:00:00:18:0$own up type bridge vlan_filtering 1
		link add t18 master switch up type vxlan external vnifilter local 10.0.0.$own dstport 4793
		link set t18 type bridge_slave vlan_tunnel on
		address add 10.18.0.$own/24 dev switch
	END
}

forwarding() {
	cat <<-END
		fdb add 02:00:00:00:16:0$1 dev t16 nhid 2 self
		vni add dev t18 vni 18 remote 10.0.0.$1
		vlan add dev t18 vid 18
		vlan add dev t18 vid 18 tunnel_info id 18
		vlan add dev switch vid 18 pvid untagged self
	END
}

make() {
	peer_up
	end 1 2 | ip -force -batch -
	end 2 1 | ip -n peer -force -batch -
	{
		forwarding 2
		for i in {10..50}; do
			echo "fdb add 02:00:00:01:00:$i dev t11 dst 10.0.0.$i"
		done
	} | bridge -force -batch -
	forwarding 1 | bridge -n peer -force -batch -
	quietly ethtool -K veth0 tx off
	quietly in_peer ethtool -K veth1 gro on
}

use() {
	traffic -c 1 -s 12000 -m 7 tcp:10.{11..18}.0.2 tcp:fd{11,12,16}::2 udp:10.{11,12}.0.2
	quietly traffic -c 1 -w 1 ping:10.16.0.9 ping:fd16::9 || :
	bridge -force -batch - <<-END
		fdb get 02:00:00:01:00:33 dev t11 self
		fdb append 00:00:00:00:00:00 dev t12 dst fd00::8 port 99 vni 5 via veth0
		fdb append 00:00:00:00:00:00 dev t12 dst fd00::9
		fdb del 00:00:00:00:00:00 dev t12 dst fd00::8 port 99 vni 5 via veth0
		fdb del 00:00:00:00:00:00 dev t12 dst fd00::9
		fdb add 02:00:00:02:00:01 dev t18 dst 10.0.0.7 src_vni 18 self extern_learn
		fdb replace 02:00:00:02:00:01 dev t18 dst 10.0.0.8 src_vni 18 self
		fdb get 02:00:00:02:00:01 dev t18 vni 18 self
		fdb del 02:00:00:02:00:01 dev t18 src_vni 18 self
		vni add dev t18 vni 100-104
		vni add dev t18 vni 102 remote 10.0.0.7
		vni show
		vni delete dev t18 vni 100-104
		vlan tunnelshow
	END
	bridge fdb show dev t11 | grep -c 02:00:00:01
	quietly bridge -s vni
	ip -d -force -batch - <<-END | scrub | grep ^vxlan
		link set t13 type vxlan group 239.1.1.2 dev veth0 ttl 5
		link set t13 type vxlan group 239.1.1.1 dev veth0
		link set t13 type vxlan id 99
		link set t12 mtu 1300
		link add twin type vxlan id 11 dstport 4789
		link add under up type dummy
		link add brief up type vxlan id 30 remote 10.0.0.9 dev under dstport 4800
		link del under
		link show t13
		link show t14
		link show t16
	END
}

destroy() {
	{
		echo 'nexthop del id 2'
		printf 'link set %s group 9\n' t{11..18} switch
		printf '%s\n' 'link del group 9' 'link show type vxlan'
	} | ip -force -batch -
	peer_down
}
