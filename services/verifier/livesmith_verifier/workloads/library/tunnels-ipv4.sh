# IPIP, SIT, GRE and ERSPAN tunnels over IPv4, bare, inside UDP, and steered by routes.
# options: NET_IPIP NET_IPGRE IPV6_SIT NET_FOU_IP_TUNNELS VETH
# packages: ethtool

# Tunnel N joins the networks 10.N.0.0/24 and fdN::/64.
tunnels=(
	[11]='ipip ttl 32 tos inherit'
	[12]='sit mode any'
	[13]='gre key 13 csum seq'
	[14]='gretap key 14 ignore-df nopmtudisc'
	[15]='erspan key 15 seq erspan_ver 1 erspan 7'
	[16]='erspan key 16 seq erspan_ver 2 erspan_dir egress erspan_hwid 3'
	[17]='gre key 17 encap fou encap-sport auto encap-dport 5555 encap-csum'
	[18]='gre key 18 encap gue encap-sport 99 encap-dport 6080 encap-csum encap-remcsum'
)

end() {
	local own=$1 other=$2 n
	echo 'fou add port 5555 ipproto 47'
	echo 'fou add port 6080 gue'
	for n in "${!tunnels[@]}"; do
		echo "link add t$n up type ${tunnels[n]} local 10.0.0.$own remote 10.0.0.$other"
		echo "address add 10.$n.0.$own/24 dev t$n"
		echo "address add fd$n::$own/64 dev t$n nodad"
	done
	cat <<-END
		link add routed up type gre external
		address add 10.19.0.$own/32 dev routed
		route add 10.19.0.$other encap ip id 19 dst 10.0.0.$other key dev routed
		link add many up type gre key 20 local 10.0.0.$own
		address add 10.20.0.$own/24 dev many
		neigh add 10.20.0.$other lladdr 10.0.0.$other dev many
	END
}

make() {
	modprobe -a fou ipip sit ip_gre
	peer_up
	end 1 2 | ip -force -batch -
	end 2 1 | ip -n peer -force -batch -
	quietly ethtool -K veth0 tx off
	quietly in_peer ethtool -K veth1 gro on
}

use() {
	traffic -c 1 -s 12000 tcp:10.{{11..16},19,20}.0.2 tcp:fd{12..14}::2
	traffic -c 1 -s 12000 udp:10.{11,13,17}.0.2 udp:fd12::2
	traffic -c 2 -s 1000 tcp:10.{17,18}.0.2
	ip -force -batch - <<-END | scrub
		link set t11 type ipip local 10.0.0.1 remote 10.0.0.9 ttl 9 fwmark 3
		link set t11 type ipip local 10.0.0.1 remote 10.0.0.2 ttl 32 tos inherit
		link set t13 type gre key 99
		link set t13 type gre key 13 dev veth0
		link set t15 type erspan erspan_ver 1 erspan 8
		link set t12 type sit local 10.0.0.1 remote 10.0.0.2 ttl 20 mode any
		link set t14 mtu 1300
		link add twin type ipip local 10.0.0.1 remote 10.0.0.2
		link add crowd up type gre local 10.0.0.1 remote 239.1.1.1 dev veth0 ttl 2
		link del crowd
		fou add port 5556 ipproto 4 local 10.0.0.1 peer 10.0.0.2 peer_port 7 dev veth0
		fou del port 5556 local 10.0.0.1 peer 10.0.0.2 peer_port 7 dev veth0
		fou show
		tunnel add old mode gre local 10.0.0.1 remote 10.0.0.7 key 5
		tunnel change old mode gre local 10.0.0.1 remote 10.0.0.8 key 5 ttl 4
		tunnel show old
		tunnel del old
		tunnel add old mode ipip local 10.0.0.1 remote 10.0.0.7
		tunnel del old
		tunnel add old mode sit local 10.0.0.1
		tunnel 6rd dev old 6rd-prefix fd60::/32 6rd-relay_prefix 10.0.0.0/8
		tunnel show old
		link set old up
		route add fd60::/32 dev old
		tunnel add auto mode isatap local 10.11.0.1
		tunnel prl dev auto prl-default 10.0.0.2
		tunnel show auto
		tunnel prl dev auto prl-delete 10.0.0.2
		tunnel del auto
		link add stray up type gre key 77 local 10.0.0.1 remote 10.0.0.2
		route add 10.77.0.0/24 dev stray
	END

	# The peer has no such tunnels, and answers with ICMP errors.
	quietly traffic -c 1 -w 1 ping:10.77.0.2 ping:fd60:0:0:200::2 || :
	ip -d -force -batch - <<-END | scrub | grep -E '^(gre|erspan|ipip|sit)'
		link del stray
		link del old
		link show t11
		link show t12
		link show t16
		link show t18
	END
}

destroy() {
	{
		printf 'link set %s group 9\n' t{11..18} routed many
		printf '%s\n' 'link del group 9' 'fou del port 5555' 'fou del port 6080' 'fou show'
	} | ip -force -batch -
	peer_down
}
