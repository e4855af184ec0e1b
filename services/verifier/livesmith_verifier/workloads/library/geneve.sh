# Geneve over IPv4 and IPv6, with options from routes, bare IP inside, and path MTU replies.
# options: GENEVE BRIDGE VETH
# packages: ethtool

# Tunnel N joins the networks 10.N.0.0/24 and fdN::/64.
end() {
	local own=$1 other=$2 n
	local tunnels=(
		[11]="id 11 remote 10.0.0.$other tos inherit ttl inherit df inherit udpcsum"
		[12]="id 12 remote fd00::$other flowlabel 5 ttl 9"
		[13]="id 13 remote fd00::$other dstport 6082 udp6zerocsumtx udp6zerocsumrx"
		[14]="id 14 remote 10.0.0.$other innerprotoinherit"
	)
	for n in "${!tunnels[@]}"; do
		echo "link add t$n up type geneve ${tunnels[n]}"
		echo "address add 10.$n.0.$own/24 dev t$n"
		echo "address add fd$n::$own/64 dev t$n nodad"
	done
	cat <<-END
		link add t15 address 02:00:00:00:15:0$own mtu 1400 up type geneve external dstport 6083
		neigh add 10.15.0.$other lladdr 02:00:00:00:15:0$other dev t15
		neigh add fd15::$other lladdr 02:00:00:00:15:0$other dev t15
		address add 10.15.0.$own/32 dev t15
		address add fd15::$own/128 dev t15 nodad
		route add 10.15.0.$other encap ip id 15 dst 10.0.0.$other geneve_opts 258:1:00112233 dev t15
		route add fd15::$other encap ip6 id 15 dst fd00::$other geneve_opts 258:2:00112233 dev t15
		link add switch mtu 1600 up type bridge
		link add t16 mtu 1600 master switch up type geneve id 16 remote 10.0.0.$other df set
		address add 10.16.0.$own/24 dev switch
		address add fd16::$own/64 dev switch nodad
	END
}

make() {
	peer_up
	end 1 2 | ip -force -batch -
	end 2 1 | ip -n peer -force -batch -
	quietly ethtool -K veth0 tx off
	quietly in_peer ethtool -K veth1 gro on
}

use() {
	traffic -c 2 -s 12000 -t 2 {tcp,udp}:10.{11..15}.0.2 tcp:fd{11..15}::2

	# A bridged tunnel answers a packet that is too large for it with an ICMP error.
	traffic -c 1 udp:10.16.0.2 udp:fd16::2
	quietly traffic -c 1 -s 1500 -w 50 udp:10.16.0.2 udp:fd16::2 || :
	ip -d -force -batch - <<-END | scrub | grep ^geneve
		link set t11 type geneve id 11 remote 10.0.0.9 ttl 4
		link set t11 type geneve id 11 remote 10.0.0.2 ttl inherit
		link set t12 type geneve id 99 remote fd00::2
		link set t12 mtu 1300
		link set t13 down
		link set t13 up
		address replace fd13::1/64 dev t13 nodad
		link add twin type geneve id 11 remote 10.0.0.2
		link add brief up type geneve id 30 remote 10.0.0.9 dstport 6090
		route add 10.30.0.0/24 encap ip id 3 dst 10.0.0.9 vxlan_opts 7 dev t15
		route add 10.31.0.0/24 encap ip id 3 dst 10.0.0.9 erspan_opts 1:2:0:0 dev t15
		route show dev t15
		route flush root 10.30.0.0/15
		link del brief
		link show t11
		link show t13
	END
}

destroy() {
	{
		printf 'link set %s group 9\n' t{11..16} switch
		printf '%s\n' 'link del group 9' 'link show type geneve'
	} | ip -force -batch -
	peer_down
}
