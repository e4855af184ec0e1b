# A router between two hosts: fragments, path MTU, redirects, ICMP errors and proxied neighbours.
# options: IPV6 VETH
# packages: ethtool iputils-ping

make() {
	peer_up
	ip netns add far
	ip -n peer -force -batch - <<-END
		link add out mtu 1300 up type veth peer name in netns far
		address add 10.1.0.1/24 dev out
		address add fd01::1/64 dev out nodad
		route add prohibit 10.2.0.0/16
		route add prohibit fd02::/32
		route add 10.0.0.77/32 via 10.1.0.2
		route add fd00::77/128 via fd01::2
		neigh add proxy fd00::77 dev veth1
		route add 10.3.0.0/16 via 10.0.0.5
		route add fd03::/32 via fe80::ff:fe00:5 dev veth1
	END
	ip -n far -force -batch - <<-END
		link set in mtu 1300 up
		link set lo up
		address add 10.1.0.2/24 dev in
		address add fd01::2/64 dev in nodad
		address add 10.0.0.77/32 dev lo
		address add fd00::77/128 dev lo
		route add default via 10.1.0.1
		route add ::/0 via fd01::1
	END
	# A second router on the first link, which the peer redirects to.
	ip netns add second
	ip -force -batch - <<-END
		link add other link veth0 address 02:00:00:00:00:05 netns second type macvlan mode bridge
		route add default via 10.0.0.2
		route add ::/0 via fe80::ff:fe00:2 dev veth0
	END
	ip -n second -force -batch - <<-END
		link set other up
		address add 10.0.0.5/24 dev other
	END
	ip -n peer neigh add fe80::ff:fe00:5 lladdr 02:00:00:00:00:05 dev veth1
	in_peer sysctl -q net.ipv4.{ip_forward=1,icmp_ratemask=0,conf.veth1.proxy_arp=1} \
		net.ipv6.{conf.all.{forwarding,proxy_ndp}=1,icmp.ratelimit=0} \
		net.ipv{4,6}.neigh.veth1.proxy_delay=1 net.ipv4.conf.all.rp_filter=2
	quietly ethtool -K veth0 tso off
	quietly in_peer ethtool -K veth1 gro on
	quietly in_peer ethtool -K out tx off
	await quietly traffic -n far -c 1 ping:10.1.0.2 ping:fd01::2
}

# The first line of an answer, without its time.
probe() { ping -n -c 1 -W 10 "$@" | sed -n '2{s/ time=.*//;p}'; }

use() {
	# The host learns the path's MTU, and then fragments.
	probe -M do -s 1400 10.1.0.2
	probe -M do -s 1400 fd01::2
	ip -force -batch - <<-END | scrub
		route get 10.1.0.2
		route get fd01::2
	END
	traffic -n far -c 2 -s 20000 {udp,ping,tcp}:{10.1.0.2,fd01::2}
	ip route show cache | grep -c 10.1.0.2
	ip -6 route show cache | grep -c fd01::2
	ip link set veth0 mtu 1450
	ip link set veth0 mtu 1500

	# The router fragments, records its address, and reports errors.
	probe -M dont -s 1400 -R 10.0.0.77
	probe -T tsandaddr 10.1.0.2
	probe -t 1 10.1.0.2
	probe -t 1 fd01::2
	probe fd02::1
	probe fd09::1
	traffic -n far -c 1 tcp:fd02::1 udp:fd00::77
	quietly traffic -c 1 -w 20 ping:10.3.0.1 ping:fd03::1 ping:10.2.0.1 || :

	ip -force -batch - <<-END
		route flush cache
		neigh flush dev veth0
	END
	ip -6 route flush cache
}

destroy() {
	ip netns delete second
	ip netns delete far
	peer_down
}
