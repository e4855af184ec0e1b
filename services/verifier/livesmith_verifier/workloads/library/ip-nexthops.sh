# Nexthop objects and their groups, plain and resilient, under IPv4 and IPv6 routes.
# options: IPV6 VETH DUMMY

make() {
	peer_up
	ip -n peer -force -batch - <<-END
		address add 10.0.0.3/24 dev veth1
		address add fd00::3/64 dev veth1 nodad
		route add local 10.20.0.0/16 dev lo
		address add fd20::1/128 dev lo
		address add fd21::1/128 dev lo
	END
	{
		for i in {100..140}; do
			echo "nexthop add id $i via 10.0.0.$i dev veth0"
		done
		cat <<-END
			nexthop add id 1 via 10.0.0.2 dev veth0
			nexthop add id 2 via 10.0.0.3 dev veth0 protocol static
			nexthop add id 3 via fd00::2 dev veth0
			nexthop add id 4 via fd00::3 dev veth0
			nexthop add id 5 blackhole
			nexthop add id 10 group 1,3/2
			nexthop add id 11 group 1/2/3 type resilient buckets 8 idle_timer 0
			nexthop add id 12 group 3/4,2
			route add 10.20.1.0/24 nhid 10
			route add 10.20.2.0/24 nhid 11
			route add 10.20.3.0/24 nhid 3
			route add 10.20.4.0/24 nhid 5
			route add fd20::/64 nhid 12
			route add fd21::/64 nhid 3
		END
	} | ip -force -batch -
}

use() {
	traffic -c 2 {tcp,udp}:10.20.{1,2,3}.1 udp:10.20.4.1 {tcp,udp}:fd2{0,1}::1
	ip -force -batch - <<-END | scrub
		nexthop get id 127
		nexthop replace id 3 via fd00::3 dev veth0
		route get fd21::1
		nexthop replace id 3 via 10.0.0.3 dev veth0
		nexthop replace id 3 via fd00::2 dev veth0
		nexthop replace id 12 group 4
		nexthop replace id 12 group 3/4,2
		nexthop replace id 11 group 1,4/2 type resilient
		nexthop replace id 11 group 1/2/3 type resilient unbalanced_timer 100
		nexthop add id 1 blackhole
		nexthop add id 20 group 1/10
		nexthop add id 20 group 1/5
		link add brief address 02:00:00:00:00:04 up type dummy
		address add 10.2.0.1/24 dev brief
		nexthop add id 20 via 10.2.0.2 dev brief
		nexthop add id 21 via fd09::9 dev brief onlink
		nexthop add id 22 encap mpls 100 via 10.2.0.3 dev brief
		nexthop add id 23 group 1/20/22
		nexthop add id 24 group 3/21 type resilient buckets 4 idle_timer 0
		nexthop add id 25 via 10.5.0.1 fdb
		nexthop add id 26 group 25 fdb
		route add 10.30.0.0/16 nhid 23
		route add 10.31.0.0/16 nhid 20
		route add 10.32.0.0/16 nhid 26
		route add fd30::/32 nhid 24
		route add fd31::/32 nhid 21 metric 5
		route add fd32::/32 nhid 23
		route replace fd31::/32 nhid 3 metric 5
		nexthop bucket list id 24
		nexthop bucket get id 24 index 1
		nexthop list dev brief
		nexthop list groups
		route show root 10.16.0.0/12
		route show fd30::/32
		link set brief mtu 1300
		link del brief
		nexthop get id 23
		route del fd31::/32
		nexthop del id 23
		nexthop del id 24
		nexthop del id 25
		nexthop list fdb
		route show root 10.30.0.0/15
	END
	ip nexthop | md5sum
	quietly cat /proc/net/{route,ipv6_route}
}

destroy() {
	ip -force -batch - <<-END
		nexthop del id 1
		nexthop flush
		nexthop list
		route show
	END
	peer_down
}
