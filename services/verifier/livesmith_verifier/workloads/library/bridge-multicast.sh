# Bridges that snoop on IGMP and MLD and send queries, for whole bridges and for each VLAN.
# options: BRIDGE_IGMP_SNOOPING BRIDGE_VLAN_FILTERING VETH DUMMY

# The bridge is here, and joins the peer to a third namespace.
make() {
	peer_up
	ip netns add far
	ip -force -batch - <<-END
		address flush dev veth0 scope global
		link add switch address 02:00:00:00:00:10 type bridge vlan_filtering 1 mcast_querier 1 \
			mcast_igmp_version 3 mcast_mld_version 2 mcast_stats_enabled 1 \
			mcast_query_response_interval 10 mcast_last_member_interval 10 \
			mcast_startup_query_interval 100 mcast_query_interval 200 mcast_query_use_ifaddr 1
		link add out master switch up type veth peer name in netns far
		link set veth0 master switch
		address add 10.0.0.1/24 dev switch
		address add fd00::1/64 dev switch nodad
		link set switch up
	END
	ip -n far -force -batch - <<-END
		link set in up
		address add 10.0.0.4/24 dev in
		address add fd00::4/64 dev in nodad
	END
	{
		printf 'vlan add vid 10-12 dev %s\n' out 'switch self'
		printf 'mdb add dev switch port out grp 239.5.0.%s permanent vid 1\n' {1..30}
	} | bridge -force -batch -
}

groups() {
	multicast peer/veth1 far/in 239.1.1.1 232.1.1.1,10.0.0.2 ff0e::1 ff3e::1,fd00::2
}

use() {
	groups
	multicast peer/veth1 ./switch 239.1.1.2 ff0e::2
	multicast ./switch far/in 239.1.1.3 ff0e::3

	# Entries that an operator adds, with and without sources.
	ip link add brief master switch up type dummy
	bridge -force -batch - <<-END
		vlan add vid 10 dev brief
		mdb add dev switch port brief grp 239.6.0.1 permanent vid 10
		mdb add dev switch port brief grp 239.6.0.1 permanent vid 10
		mdb add dev switch port out grp 239.6.0.1 src 10.0.0.9 permanent vid 10
		mdb add dev switch port brief grp ff0e::6 temp
		mdb add dev switch port brief grp 03:00:00:00:00:06 permanent vid 1
		mdb add dev switch port switch grp 239.6.0.2 vid 10
		link set dev brief mcast_router 2
		link set dev out fastleave on mcast_to_unicast on
	END
	bridge -d mdb show | grep -E '239\.6|ff0e::6|03:00' | sort
	bridge mdb show | grep -c 239.5.0

	# The same groups with a context for each VLAN, and older versions of the protocols.
	ip link set switch type bridge mcast_vlan_snooping 1
	bridge -force -batch - <<-END
		vlan global set vid 1 dev switch mcast_querier 1 mcast_igmp_version 3 mcast_mld_version 2 \
			mcast_query_response_interval 10 mcast_last_member_interval 10
		vlan global set vid 11-12 dev switch mcast_snooping 0 mcast_query_interval 500
		vlan set vid 10 dev brief mcast_router 2
		vlan global show vid 11
		mdb del dev switch port out grp 239.6.0.1 src 10.0.0.9 vid 10
		mdb del dev switch port switch grp 239.6.0.2 vid 10
	END
	ip netns exec far sysctl -q net.ipv4.conf.in.force_igmp_version=2 \
		net.ipv6.conf.in.force_mld_version=1
	multicast peer/veth1 far/in 239.1.1.4 ff0e::4
	ip netns exec far sysctl -q net.ipv{4.conf.in.force_igmp,6.conf.in.force_mld}_version=0
	quietly ip stats show group xstats
	ip -force -batch - <<-END
		link del brief
		link set out type bridge_slave fastleave off mcast_to_unicast off
		link set switch type bridge mcast_vlan_snooping 0 mcast_router 2 mcast_hash_max 1024
		link set switch type bridge mcast_snooping 0 mcast_router 1
		link set switch type bridge mcast_snooping 1
	END
}

destroy() {
	ip link del switch
	bridge mdb show
	ip netns delete far
	peer_down
}
