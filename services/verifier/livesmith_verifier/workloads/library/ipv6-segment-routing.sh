# Segment routing over IPv6 with each kind of endpoint and HMACs, and locator translation (ILA).
# options: IPV6_SEG6_LWTUNNEL IPV6_SEG6_HMAC NET_VRF VETH

# Routes here lead through the peer's segments fc00::N to the addresses 10.N.0.1 and fdN::1, which
# belong to a third namespace.
make() {
	peer_up
	ip netns add far
	in_peer sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
		net.ipv6.conf.{all,veth1}.seg6_enabled=1
	in_peer modprobe -a vrf ila
	in_peer sysctl -q net.vrf.strict_mode=1
	ip -n peer -force -batch - <<-END
		link add out up type veth peer name in address 02:00:00:00:01:02 netns far
		address add 10.1.0.1/24 dev out
		address add fd01::1/64 dev out nodad
		address add fc01::1/128 dev lo
		link add red up type vrf table 10
		route add default via 10.1.0.2
		route add ::/0 via fd01::2
		route add default via 10.1.0.2 dev out onlink table 10
		route add ::/0 via fd01::2 dev out table 10
		route add fc00::1 encap seg6local action End count dev out
		route add fc00::2 encap seg6local action End.X nh6 fd01::2 dev out
		route add fc00::3 encap seg6local action End.T table 10 dev out
		route add fc00::4 encap seg6local action End.DX4 nh4 10.1.0.2 dev out
		route add fc00::6 encap seg6local action End.DX6 nh6 fd01::2 dev out
		route add fc00::7 encap seg6local action End.DT6 table 10 dev out
		route add fc00::8 encap seg6local action End.DT46 vrftable 10 dev red
		route add fc00::9 encap seg6local action End.B6.Encaps srh segs fc00::6 dev out
		route add fc00::a encap seg6local action End.DX2 oif out dev out
		route add fc02::/32 encap seg6local action End flavors next-csid lblen 32 nflen 16 dev out
		route add fc02:0:6::/48 encap seg6local action End.DX6 nh6 fd01::2 dev out
	END
	{
		cat <<-END
			link set lo up
			link set in up
			address add 10.1.0.2/24 dev in
			address add fd01::2/64 dev in nodad
			route add default via 10.1.0.1
			route add ::/0 via fd01::1
			route add local 10.16.0.0/12 dev lo
			ila add loc_match fd31:0:0:0 loc fd30:0:0:0 csum-mode no-action
		END
		printf 'address add fd%s::1/128 dev lo\n' {20..30}
	} | ip -n far -force -batch -
	ip netns exec far sysctl -q net.ipv6.conf.{all,in}.seg6_enabled=1
	printf 'secret\nsecret\n' | setsid ip sr hmac set 7 sha256 2>/dev/null
	printf 'secret\nsecret\n' | in_peer setsid ip sr hmac set 7 sha256 2>/dev/null
	ip -force -batch - <<-END
		sr tunsrc set fd00::1
		route add ::/0 via fd00::2
		route add 10.20.0.1 encap seg6 mode encap segs fc00::1,fc00::4 dev veth0
		route add 10.21.0.1 encap seg6 mode encap.red segs fc00::8 dev veth0
		route add fd20::1 encap seg6 mode encap.red segs fc00::1,fc00::6 dev veth0
		route add fd21::1 encap seg6 mode inline segs fc00::2 via fd00::2
		route add fd22::1 encap seg6 mode inline segs fc00::3 via fd00::2
		route add fd23::1 encap seg6 mode encap segs fc00::7 dev veth0
		route add fd24::1 encap seg6 mode encap segs fc00::8 dev veth0
		route add fd25::1 encap seg6 mode inline segs fc00::9 via fd00::2
		route add fd26::1 encap seg6 mode encap segs fc01::1,fc00::6 hmac 7 dev veth0
		route add fd27::1 encap seg6 mode encap.red segs fc02:0:1:6:: dev veth0
		route add fd28::1 encap seg6 mode encap segs fc01::1 dev veth0
		route add fd30::1 encap ila fd31:0:0:0 csum-mode no-action ident-type luid via fd00::2
	END
	await quietly traffic -n far -c 1 ping:fd01::2
}

use() {
	traffic -n far -c 2 {udp,tcp}:10.2{0,1}.0.1 {udp,tcp}:fd{{20..28},30}::1
	ip -6 -force -batch - <<-END | scrub
		route add fd40:1::/64 encap seg6 mode l2encap segs fc00::a dev veth0
		route add fd40::/64 encap seg6local action End.B6 srh segs fc00::1,fc00::2 dev veth0
		route add fd41::/64 encap ila fd42:0:0:0 csum-mode neutral-map ident-type luid via fd00::2
		route show root fd40::/15
		route show fd26::1
		route flush root fd40::/15
		ila add loc_match fd51:0:0:0 loc fd50:0:0:0 csum-mode adj-transport dev veth0
		ila list
		ila del loc_match fd51:0:0:0 dev veth0
		sr tunsrc show
		sr hmac show
	END
	ip -n peer -6 route show root fc00::/8 | scrub
}

destroy() {
	ip -6 route flush root fd20::/11
	ip -force -batch - <<-END
		route flush root 10.16.0.0/12
		route show
	END
	ip netns delete far
	peer_down
}
