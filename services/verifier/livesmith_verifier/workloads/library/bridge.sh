# A bridge that learns, floods and filters by VLAN, with spanning tree and port flags.
# options: BRIDGE BRIDGE_VLAN_FILTERING VLAN_8021Q VETH DUMMY

# The bridge is here, and joins the peer to a third namespace.
make() {
	peer_up
	ip netns add far
	ip -force -batch - <<-END
		address flush dev veth0 scope global
		link add switch address 02:00:00:00:00:10 up type bridge vlan_filtering 1 \
			vlan_stats_enabled 1 vlan_stats_per_port 1 ageing_time 200 mcast_snooping 0
		link add out address 02:00:00:00:00:03 master switch up type veth \
			peer name in address 02:00:00:00:00:04 netns far
		link set veth0 master switch
		address add 10.0.0.1/24 dev switch
		address add fd00::1/64 dev switch nodad
		link add tagged link switch up type vlan id 10 bridge_binding on
		address add 10.10.0.1/24 dev tagged
		link add tree address 02:00:00:00:00:20 up type bridge stp_state 1 hello_time 100 \
			forward_delay 200 priority 100
		link add ring1 address 02:00:00:00:00:21 master tree up type veth \
			peer name ring2 address 02:00:00:00:00:22
		link set ring2 master tree up
		neigh add 10.0.0.4 lladdr 02:00:00:00:00:04 dev switch
		neigh add fd00::4 lladdr 02:00:00:00:00:04 dev switch
	END
	ip -n peer -force -batch - <<-END
		link add tagged link veth1 up type vlan id 10
		address add 10.10.0.2/24 dev tagged
	END
	ip -n far -force -batch - <<-END
		link set in up
		address add 10.0.0.4/24 dev in
		address add fd00::4/64 dev in nodad
		link add tagged link in up type vlan id 10
		address add 10.10.0.4/24 dev tagged
	END
	{
		printf 'vlan add vid 10-40 dev %s\n' veth0 out 'switch self'
		printf 'fdb add 02:00:00:01:00:%s dev out master static vlan 10\n' {10..50}
		echo 'fdb replace 02:00:00:00:00:04 dev out master static vlan 1'
	} | bridge -force -batch -
}

ring_is_cut() { [ "$(</sys/class/net/ring2/brport/state)" = 4 ]; }

use() {
	traffic -s 4000 tcp:10.0.0.2 udp:fd00::2 udp:10.10.0.2
	in_peer traffic -n far -s 4000 tcp:10.10.0.4 udp:fd00::4

	# The bridge answers for the far host, then keeps the two apart.
	bridge link set dev out neigh_suppress on hairpin on isolated on
	ip -n peer neigh flush all
	in_peer traffic -n far -c 1 ping:10.0.0.4 ping:fd00::4
	bridge link set dev veth0 isolated on
	in_peer traffic -n far -c 1 -w 50 ping:10.0.0.4
	ip -force -batch - <<-END
		link add brief address 02:00:00:00:00:30 master switch up type dummy
		link set brief type bridge_slave backup_port out cost 5 priority 3 guard on root_block on \
			proxy_arp on learning off flood off locked on group_fwd_mask 8
		link set brief mtu 1400 address 02:00:00:00:00:31
		link set switch type bridge vlan_protocol 802.1ad
		link set switch type bridge vlan_protocol 802.1Q vlan_default_pvid 1 no_linklocal_learn 1
		link set tree master switch
		link set ring1 type bridge_slave cost 7
	END
	bridge -force -batch - <<-END | scrub
		link set dev out neigh_suppress off hairpin off isolated off
		link set dev veth0 isolated off
		vlan add vid 50-53 dev brief
		vlan add vid 51 dev brief pvid untagged
		vlan set vid 52 dev brief state blocking
		vlan del vid 53 dev brief
		vlan del vid 99 dev brief
		vlan show dev brief
		fdb add 02:00:00:02:00:01 dev brief master dynamic vlan 51
		fdb add 02:00:00:02:00:02 dev brief master static sticky
		fdb add 02:00:00:02:00:03 dev brief master extern_learn vlan 50
		fdb replace 02:00:00:02:00:02 dev out master static vlan 1
		fdb get 02:00:00:02:00:03 br switch vlan 50
		fdb get 02:00:00:01:00:33 br switch vlan 10
		fdb del 02:00:00:02:00:02 dev out master vlan 1
		fdb flush dev switch brport brief nopermanent
		fdb show br switch brport brief vlan 50
	END
	bridge -d -s -force -batch - >/dev/null <<-END
		vlan show
		fdb show
		link show
	END
	rewrite-settings /sys/class/net/brief/brport
	ip link del brief
	await ring_is_cut
	quietly cat /sys/class/net/switch/{bridge/[b-eg-z]*,brforward}
	quietly ip stats show group xstats_slave
}

destroy() {
	rewrite-settings /sys/class/net/switch/bridge | tail -1
	ip -force -batch - <<-END
		link set switch type bridge vlan_default_pvid 5
		link set out nomaster
		link del switch
		link del tree
	END
	bridge vlan show
	ip netns delete far
	peer_down
}
