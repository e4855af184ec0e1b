# IPv4 addresses, routes of every type, policy rules and ARP entries.
# options: IP_MULTIPLE_TABLES IP_ROUTE_MULTIPATH VETH DUMMY

make() {
	peer_up
	ip -n peer address add 10.20.7.1/32 dev lo
	{
		for i in {1..60}; do
			echo "route add 10.20.$i.0/$((24 + i % 7)) via 10.0.0.2 metric $((i % 4))"
			echo "route add 10.$((100 + i)).0.0/16 via 10.0.0.$((10 + i % 20)) table 10"
			echo "neigh add 10.0.0.$((10 + i)) lladdr 02:00:00:00:01:$((10 + i)) dev veth0"
		done
		cat <<-END
			link add side up type dummy
			address add 10.1.0.1/24 broadcast + dev side
			route add 10.30.0.0/16 nexthop via 10.0.0.2 weight 3 nexthop via 10.1.0.2
			route add 10.31.0.0/16 via inet6 fd00::2 dev veth0
			route add unreachable 10.32.0.0/16
			route add prohibit 10.33.0.0/16
			route add blackhole 10.34.0.0/16
			route add throw 10.110.1.0/24 table 10
			route add 10.20.7.0/24 tos 0x10 via 10.1.0.2
			rule add pref 100 fwmark 5/0xff table 10 realms 3
			rule add pref 101 ipproto udp dport 50-60 table 10
			rule add pref 102 uidrange 1000-2000 goto 110
			rule add pref 103 from 10.0.0.99 iif veth0 prohibit
			rule add pref 110 to 10.150.0.0/16 table 10 suppress_prefixlength 8
		END
	} | ip -force -batch -
	sysctl -q net.ipv4.{ip_forward=1,conf.all.promote_secondaries=1,fib_multipath_use_neigh=1}
}

use() {
	traffic tcp:10.20.7.1 ping:10.20.7.1 udp:10.32.0.1 udp:10.33.0.1 udp:10.34.0.1
	ip -4 -force -batch - <<-END | scrub
		route get 10.20.41.1
		route get fibmatch 10.30.1.1
		route get 10.31.0.1
		route get 10.20.7.1 tos 0x10
		route get 10.120.0.1 mark 5
		route get 10.110.1.1 mark 5
		route get 10.121.0.1 ipproto udp dport 53
		route get 10.150.0.1 uid 1500
		route get 10.1.0.9 from 10.0.0.2 iif veth0
		route get 10.1.0.9 from 10.0.0.99 iif veth0
		route get 10.1.0.255
		route get 239.1.1.1 oif side
		route add 10.40.0.0/24 via 10.0.0.2 mtu lock 1300 advmss 1200 initcwnd 5 congctl reno
		route add 10.40.0.0/24 via 10.0.0.2
		route append 10.40.0.0/24 via 10.0.0.3 features ecn rto_min 50ms
		route prepend 10.40.0.0/24 dev side scope link src 10.1.0.1
		route replace 10.40.0.0/24 via 10.9.9.9 dev side onlink proto static
		route change 10.41.0.0/24 dev side
		route add 10.40.1.0/24 via 10.9.9.9
		route add 10.40.2.0/24 encap ip id 7 dst 10.0.0.2 ttl 9 dev side
		route add default via 10.0.0.2 metric 5
		route append default via 10.1.0.2 metric 5
		route get 10.200.0.1 oif veth0
		route show root 10.40.0.0/16
		route flush root 10.40.0.0/16
		route flush exact 0.0.0.0/0
		link add brief up type dummy
		address add 10.2.0.1/24 dev brief metric 7
		address add 10.2.0.2/24 dev brief label brief:1 valid_lft 900 preferred_lft 800
		address add 10.3.0.1 peer 10.3.0.2 dev brief noprefixroute
		address add 239.2.2.2/32 dev brief autojoin
		address change 10.2.0.1/24 dev brief metric 8
		route add 10.42.0.0/16 nexthop via 10.2.0.9 nexthop via 10.0.0.2
		route add 10.43.0.0/16 via 10.0.0.2 src 10.2.0.1
		rule add pref 120 oif brief table 10
		address del 10.2.0.1/24 dev brief
		address show dev brief
		link set brief carrier off mtu 1200
		link set brief down
		link set brief name renamed
		route show 10.42.0.0/16
		link set renamed up
		link del renamed
		rule show
		rule del pref 120
		route show root 10.42.0.0/15
		neigh replace 10.0.0.200 lladdr 02:00:00:00:02:00 dev veth0 nud stale extern_learn
		neigh change 10.0.0.200 lladdr 02:00:00:00:02:01 dev veth0 nud noarp protocol static
		neigh get 10.0.0.200 dev veth0
		neigh del 10.0.0.200 dev veth0
		neigh replace 10.0.0.2 dev veth0 managed
		neigh del 10.0.0.2 dev veth0
		neigh add proxy 10.1.0.7 dev veth0
		neigh show proxy
		neigh del proxy 10.1.0.7 dev veth0
		neigh get 10.0.0.41 dev veth0
		ntable change name arp_cache dev veth0 queue 50 ucast_probes 4 base_reachable 40000
	END
	ip -4 route show table all | scrub | md5sum
	quietly ip ntable show
	quietly cat /proc/net/{route,fib_trie,fib_triestat,arp,rt_cache}
	echo 1 >/proc/sys/net/ipv4/route/flush
	rewrite-settings /proc/sys/net/ipv4/{conf,neigh}/side /proc/sys/net/ipv4/conf/all
}

destroy() {
	rewrite-settings /proc/sys/net/ipv4/[d-t]*_* | grep -c ': 1 written'
	ip -4 -force -batch - <<-END
		route flush table 10
		route flush root 10.16.0.0/12
		route flush root 10.32.0.0/12
		neigh flush nud permanent dev veth0
		link del side
		route show table 10
		route show
	END
	peer_down
}
