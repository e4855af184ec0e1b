# MPLS labels that are pushed, swapped and popped, with multipath and expiring TTLs.
# options: MPLS_ROUTING MPLS_IPTUNNEL VETH DUMMY

make() {
	modprobe -a mpls_router mpls_iptunnel mpls_gso
	peer_up
	sysctl -q net.mpls.{platform_labels=1000,conf.{veth0,lo}.input=1}
	in_peer sysctl -q net.mpls.{platform_labels=1000,conf.{veth1,lo}.input=1}

	# Label 200 goes back and forth once more before it is popped.
	ip -force -batch - <<-END
		route add 10.21.0.1 encap mpls 100 via 10.0.0.2
		route add 10.22.0.1 encap mpls 200 ttl 9 via 10.0.0.2
		route add 10.23.0.1 encap mpls 100/100 via inet6 fd00::2
		route add 10.24.0.1 encap mpls 200 ttl 2 via 10.0.0.2
		route add fd21::1 encap mpls 300 via fd00::2
	END
	{
		echo 'route add 201 nexthop as 100 via inet 10.0.0.2 nexthop as 100/100 via inet6 fd00::2'
		echo 'route add 301 via inet6 fd00::2 ttl-propagate disabled'
		for label in {400..430}; do
			echo "route add $label as $((label + 100)) via link 02:00:00:00:00:02 dev veth0"
		done
	} | ip -M -force -batch -
	ip -n peer -force -batch - <<-END
		route add local 10.16.0.0/12 dev lo
		address add fd21::1/128 dev lo
	END
	ip -n peer -M -force -batch - <<-END
		route add 100 dev lo
		route add 200 as 201 via inet 10.0.0.1
		route add 300 as 301 via inet6 fd00::1
	END
}

use() {
	traffic -c 2 -s 9000 tcp:10.{21..23}.0.1 tcp:fd21::1
	traffic udp:10.{21..23}.0.1
	traffic -c 1 -w 50 udp:10.24.0.1
	ip -M -force -batch - <<-END | scrub
		link add brief up type dummy
		route add 600 as 601/602 via link 02:00:00:00:00:09 dev brief
		route add 601 nexthop via inet 10.0.0.2 nexthop via link 02:00:00:00:00:09 dev brief
		route add 600 dev lo
		route add 5000 dev lo
		route replace 600 as 603 via link 02:00:00:00:00:09 dev brief
		route get 417
		route get 600
		link set brief carrier off
		link set brief down
		link set brief name renamed
		link set renamed up
		link del renamed
		route del 601
		netconf show dev veth0
	END
	ip -M route | md5sum
	ip route show 10.22.0.1
	quietly ip stats show group afstats
	sysctl -q net.mpls.platform_labels={2000,1000}
	rewrite-settings /proc/sys/net/mpls/{ip_ttl_propagate,default_ttl,conf/veth0}
}

destroy() {
	sysctl -q net.mpls.platform_labels=0
	ip -M route
	peer_down
}
