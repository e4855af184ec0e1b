# IP, GRE and ERSPAN tunnels over IPv6, bare, inside UDP, and steered by routes.
# options: IPV6_TUNNEL IPV6_GRE VETH
# packages: ethtool

# Tunnel N joins the networks 10.N.0.0/24 and fdN::/64, and runs between fd00::N:1 and fd00::N:2.
tunnels=(
	[11]='ip6tnl mode any encaplimit 4 tclass inherit flowlabel inherit'
	[12]='ip6tnl mode any encaplimit none encap gue encap-sport auto encap-dport 6080 encap-csum'
	[13]='ip6gre key 13 csum seq dscp inherit'
	[14]='ip6gretap key 14 hoplimit 9'
	[15]='ip6erspan key 15 seq erspan_ver 1 erspan 7'
	[16]='ip6erspan key 16 seq erspan_ver 2 erspan_dir egress erspan_hwid 3'
	[17]='ip6gre key 17 encaplimit none encap fou encap-sport 99 encap-dport 5555 encap-csum'
)

end() {
	local own=$1 other=$2 n
	echo 'fou add port 5555 ipproto 47 -6'
	echo 'fou add port 6080 gue -6'
	for n in "${!tunnels[@]}"; do
		echo "address add fd00::$n:$own/64 dev veth$((own - 1)) nodad"
		echo "link add t$n up type ${tunnels[n]} local fd00::$n:$own remote fd00::$n:$other"
		echo "address add 10.$n.0.$own/24 dev t$n"
		echo "address add fd$n::$own/64 dev t$n nodad"
	done
	for n in 18 19; do
		echo "link add t$n up type $([ $n = 18 ] && echo ip6gre || echo ip6tnl) external"
		echo "address add 10.$n.0.$own/32 dev t$n"
		echo "route add 10.$n.0.$other encap ip6 id $n src fd00::$own dst fd00::$other" \
			"hoplimit 9 dev t$n"
	done
}

make() {
	modprobe -a fou6 ip6_gre
	peer_up
	end 1 2 | ip -force -batch -
	end 2 1 | ip -n peer -force -batch -
	quietly ethtool -K veth0 tx off
	quietly in_peer ethtool -K veth1 gro on
}

use() {
	traffic -c 1 -s 12000 tcp:10.{11,{13..16},18,19}.0.2 tcp:fd{11,{13..15}}::2
	traffic -c 1 -s 12000 udp:10.{11,13}.0.2 udp:fd{11,13}::2
	traffic -c 2 -s 1000 tcp:10.{12,17}.0.2 tcp:fd12::2
	ip -6 -force -batch - <<-END | scrub
		link set t11 type ip6tnl remote fd00::9 hoplimit 9 fwmark 3
		link set t11 type ip6tnl remote fd00::11:2 dev veth0
		link set t13 type ip6gre key 99
		link set t13 type ip6gre key 13 dev veth0
		link set t15 type ip6erspan erspan_ver 1 erspan 8
		link set t14 mtu 1300
		link add twin type ip6tnl local fd00::12:1 remote fd00::12:2
		tunnel add old mode ip6gre local fd00::1 remote fd00::7 key 5
		tunnel change old mode ip6gre remote fd00::8 hoplimit 4
		tunnel show old
		tunnel del old
		tunnel add old mode ip6ip6 local fd00::1 remote fd00::7
		tunnel change old remote fd00::8 encaplimit 2
		tunnel show old
		tunnel del old
		link add stray up type ip6gre key 77 local fd00::1 remote fd00::2 encaplimit none
		route add fd77::/64 dev stray
		link add astray up type ip6tnl mode any local fd00::1 remote fd00::2
		route add fd78::/64 dev astray
	END

	# The peer has no such tunnels.
	quietly traffic -c 1 -w 1 ping:fd77::2 ping:fd78::2 || :
	ip -d -force -batch - <<-END | scrub | grep -E '^ip6'
		link del stray
		link del astray
		link show t11
		link show t13
		link show t16
	END
}

destroy() {
	{
		printf 'link set %s group 9\n' t{11..19}
		printf '%s\n' 'link del group 9' 'fou del port 5555 -6' 'fou del port 6080 -6' 'fou show'
	} | ip -force -batch -
	peer_down
}
