# Virtual routing tables that hold devices, carry local and forwarded traffic, and leak routes.
# options: NET_VRF VETH DUMMY

# The link to the peer is in the table red, and the link to a third namespace in the table blue.
make() {
	peer_up
	ip netns add far
	sysctl -q net.ipv4.{ip_forward,{tcp,udp,raw}_l3mdev_accept}=1 \
		net.ipv6.conf.all.{forwarding,keep_addr_on_down}=1
	ip -force -batch - <<-END
		link add red up type vrf table 10
		link add blue up type vrf table 20
		link set veth0 master red
		link add out master blue up type veth peer name in netns far
		address add 10.1.0.1/24 dev out
		address add fd01::1/64 dev out nodad
		address add 127.0.0.1/8 dev red
		route add 10.1.0.0/24 dev blue vrf red
		route add 10.0.0.0/24 dev red vrf blue
		route add fd01::/64 dev out vrf red
		route add fd00::/64 dev veth0 vrf blue
		route add 10.0.0.0/24 dev red
		route add fd00::/64 dev red
	END
	ip -n peer -force -batch - <<-END
		route add default via 10.0.0.1
		route add ::/0 via fd00::1
	END
	ip -n far -force -batch - <<-END
		link set in up
		address add 10.1.0.2/24 dev in
		address add fd01::2/64 dev in nodad
		route add default via 10.1.0.1
		route add ::/0 via fd01::1
	END
	ln -s /proc/$$/ns/net /run/netns/router
	await quietly in_peer traffic -n far -c 1 -w 1500 ping:10.1.0.2 ping:fd01::2
}

use() {
	in_peer traffic -n router -c 2 -s 3000 {tcp,ping}:{10.0.0.1,fd00::1}
	in_peer traffic -n far -c 2 -s 3000 {tcp,udp}:{10.1.0.2,fd01::2}

	# With a qdisc, packets pass through the VRF device instead of around it.
	tc qdisc add dev red root pfifo
	in_peer traffic -n router -c 2 {tcp,ping}:{10.0.0.1,fd00::1}
	tc qdisc del dev red root
	ip -force -batch - <<-END | scrub
		vrf show
		route get 10.0.0.2 vrf red
		route get fd00::2 vrf red
		route get 10.1.0.2 from 10.0.0.2 iif veth0
		link add green up type vrf table 30
		link add brief address 02:00:00:00:00:04 master green up type dummy
		address add 10.2.0.1/24 dev brief
		route show vrf green
		link set green master red
		link set brief master blue
		link set brief nomaster
		link set brief master green
		link del green
		link del brief
		rule show
	END
	echo 1 >/proc/sys/net/vrf/strict_mode
	ip link add twin type vrf table 10
	echo 0 >/proc/sys/net/vrf/strict_mode
}

destroy() {
	printf '%s\n' 'link del red' 'link del blue' 'vrf show' | ip -force -batch -
	ip netns delete far
	peer_down
}
