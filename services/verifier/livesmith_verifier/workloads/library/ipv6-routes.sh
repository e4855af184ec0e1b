# IPv6 routes of every type, with multipath, source prefixes, expiry, policy rules and neighbours.
# options: IPV6_MULTIPLE_TABLES IPV6_SUBTREES VETH DUMMY

make() {
	peer_up
	ip -n peer address add fd20:7::1/128 dev lo
	ip -n peer route add ::/0 via fd00::1
	{
		for i in {1..60}; do
			echo "route add fd20:$i::/$((48 + i % 17)) via fd00::2 metric $((1 + i % 4))"
			echo "route add fd21:$i::/64 via fd00::1:$((i % 20)) table 10"
			echo "neigh add fd00::1:$i lladdr 02:00:00:00:01:$((10 + i)) dev veth0"
		done
		cat <<-END
			link add side address 02:00:00:00:00:03 up type dummy
			address add fd01::1/64 dev side nodad
			route add fd30::/32 nexthop via fd00::2 weight 3 nexthop via fd01::2
			route add fd36::/32 nexthop via fd01::2 nexthop via fd01::3
			route add fd31::/32 from fd00::/64 via fd00::2
			route add fd31::/32 from fd01::/64 via fd01::2
			route add unreachable fd32::/32
			route add prohibit fd33::/32
			route add blackhole fd34::/32
			route add throw fd21:5::/80 table 10
			route add fd35::/32 via fd00::2 expires 9000 pref high
			rule add pref 100 fwmark 5 table 10
			rule add pref 101 ipproto udp dport 50-60 table 10
			rule add pref 102 from fd00::99 iif veth0 prohibit
			rule add pref 103 from fd01::/64 to fd21::/16 table 10 suppress_prefixlength 8
		END
	} | ip -6 -force -batch -
	sysctl -q net.ipv6.conf.all.{forwarding,proxy_ndp}=1 net.ipv6.fib_multipath_hash_policy=1
}

use() {
	local policy

	traffic tcp:fd20:7::1 ping:fd20:7::1 udp:fd32::1 udp:fd33::1 udp:fd34::1
	ip -6 -force -batch - <<-END | scrub
		route get fd20:41::1
		route get fibmatch fd30::1 oif veth0
		route get fd31::1 from fd01::1
		route get fd21:9::1 mark 5
		route get fd21:5::1 mark 5
		route get fd21:9::1 ipproto udp dport 53
		route get fd21:9::1 from fd01::1
		route get fd01::9 from fd00::2 iif veth0
		route get fd01::9 from fd00::99 iif veth0
		route get ff02::1 oif side
		route add fd40::/64 via fd00::2 mtu 1300 hoplimit 9 congctl reno
		route add fd40::/64 via fd00::2
		route append fd40::/64 via fd00::3
		route append fd40::/64 nexthop via fd01::2 nexthop via fd01::3 weight 2
		route del fd40::/64 via fd00::3
		route show fd40::/64
		route replace fd40::/64 nexthop via fd00::4 nexthop via fd00::5
		route replace fd40::/64 via fd09::9 dev side onlink proto static
		route change fd41::/64 dev side
		route add fd40:1::/64 via fd09::9
		route add fd40:2::/64 dev side src fd01::1 expires 1
		route replace fd40:2::/64 dev side src fd01::1
		route add fd40:3::/64 from fd05::/64 dev side
		route add local fd40:4::/64 dev lo table main
		route add fd40:5::/64 encap ip6 id 7 dst fd00::2 hoplimit 9 dev side
		route add fd40:6::/64 nexthop via fd00::4 nexthop via fd00::4
		route add default via fe80::2 dev veth0 pref low
		route get fd99::1
		route add fd40:7::/64 nexthop via fd00::4 nexthop via fd00::5 nexthop via fd01::4
		route del fd40:7::/64 nexthop via fd00::5
		route del fd40:7::/64
		address add fd01::8/64 dev side nodad
		route add fd40:8::/64 dev side src fd01::8
		address del fd01::8/64 dev side
		route show root fd40::/16
		route flush root fd40::/16
		route del default
		link add brief address 02:00:00:00:00:04 up type dummy
		address add fd02::1/64 dev brief nodad metric 7
		address add ff05::2/128 dev brief autojoin
		route add fd42::/32 nexthop via fd02::9 nexthop via fd00::2
		route add fd43::/32 via fd02::9
		link set brief carrier off mtu 1300
		link set brief down
		route show fd42::/32
		link set brief up
		link del brief
		route flush root fd42::/15
		rule add pref 120 tos 0x10 oif side unreachable
		rule show
		rule del pref 120
		neigh replace fd00::200 lladdr 02:00:00:00:02:00 dev veth0 nud noarp router
		neigh get fd00::200 dev veth0
		neigh del fd00::200 dev veth0
		neigh add proxy fd01::7 dev veth0
		neigh show proxy
		neigh del proxy fd01::7 dev veth0
		neigh get fd00::1:31 dev veth0
	END

	# Forwarded packets choose among paths by each kind of hash, or meet a route that refuses them.
	for policy in 0 2 3 1; do
		echo $policy >/proc/sys/net/ipv6/fib_multipath_hash_policy
		quietly in_peer traffic -n . -c 1 -w 1 udp:fd36::1 ping:fd3{2,3,4}::1 || :
		ip -6 route get fibmatch fd36::1 | grep -c nexthop
	done
	ip -6 route show table all root fd00::/8 | scrub | sort | md5sum
	quietly cat /proc/net/{ipv6_route,rt6_stats,if_inet6,dev_snmp6/side}
	echo 1 >/proc/sys/net/ipv6/route/flush
	rewrite-settings /proc/sys/net/ipv6/{conf/side,neigh/side,route,icmp}
}

destroy() {
	rewrite-settings /proc/sys/net/ipv6/*_* | grep -c ': 1 written'
	ip -6 -force -batch - <<-END
		route flush table 10
		route flush root fd20::/11
		neigh flush nud permanent dev veth0
		link del side
		route show table 10
		route show root fd20::/11
	END
	peer_down
}
