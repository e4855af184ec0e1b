# Bonds in every mode that carry traffic, fail over, change options, and gain and lose links.
# options: BONDING BRIDGE VLAN_8021Q VETH DUMMY

# Bond N has two links, and joins the networks 10.N.0.0/24 and fdN::/64.
bonds=(
	[11]='balance-rr miimon 100 packets_per_slave 2'
	[12]='active-backup miimon 100 num_grat_arp 2'
	[13]='802.3ad miimon 100 xmit_hash_policy layer3+4 ad_select bandwidth'
	[14]='balance-alb miimon 100'
	[15]='balance-xor xmit_hash_policy encap3+4'
)

# Modes that need no partner meet a bridge at the peer, as they would a switch.
end() {
	local own=$1 n link kind
	for n in "${!bonds[@]}"; do
		kind="bond mode ${bonds[n]} all_slaves_active $((n == 13))"
		[[ $own$n != 21[24] ]] || kind='bridge mcast_snooping 0'
		echo "link add b$n address 02:00:00:00:$n:0$own up type $kind"
		for link in l${n}a l${n}b; do
			[ "$own" = 2 ] || echo "link add $link type veth peer name $link netns peer"
			echo "link set $link master b$n"
			echo "link set $link up"
		done
		echo "address add 10.$n.0.$own/24 dev b$n"
		echo "address add fd$n::$own/64 dev b$n nodad"
	done
	echo 'link add tagged link b11 up type vlan id 5'
	echo "address add 10.16.0.$own/24 dev tagged"
}

make() {
	modprobe bonding max_bonds=0
	peer_up
	end 1 | ip -force -batch -
	end 2 | ip -n peer -force -batch -
	# An active-backup bond that watches its links by ARP and neighbour solicitations.
	ip -force -batch - <<-END
		link add watched up type bond mode active-backup arp_interval 200 arp_validate all \
			arp_ip_target 10.0.0.2 ns_ip6_target fd00::2 fail_over_mac active
		address flush dev veth0 scope global
		link set veth0 down
		link set veth0 master watched
		address add 10.0.0.1/24 dev watched
		address add fd00::1/64 dev watched nodad
	END
	await quietly traffic -c 1 -w 300 ping:10.{11..16}.0.2
}

use() {
	local settings=/sys/class/net/brief/bonding mode

	traffic -c 2 -s 3000 {tcp,udp}:10.{11..16}.0.2 udp:fd{11..15}::2
	ip link set b12 type bond active_slave l12b
	traffic -c 1 udp:10.12.0.2
	ip -force -batch - <<-END
		link set b12 type bond active_slave l12a
		link set l12b type bond_slave queue_id 2 prio 0
		link set b15 type bond xmit_hash_policy layer2+3
		link set b12 type bond mode broadcast
		link set b11 master b11
	END
	grep -hE '^(Bonding Mode|Currently|Transmit|Slave Int)' /proc/net/bonding/b1[1235] | sort -u
	quietly cat /proc/net/bonding/{b14,watched}

	for mode in active-backup 802.3ad balance-tlb balance-alb broadcast; do
		cat <<-END
			link add brief up type bond mode $mode miimon 100 updelay 100 downdelay 100
			link add one address 02:00:00:00:20:01 master brief type dummy
			link add two address 02:00:00:00:20:02 master brief type dummy
			link add over link brief up type vlan id 7
			link set brief mtu 1400 promisc on allmulticast on address 02:00:00:00:20:03
			link set one down
			link set one nomaster
			link del two
			link del one
			link del brief
		END
	done | ip -force -batch -

	echo +brief >/sys/class/net/bonding_masters
	ip link add one type dummy
	echo active-backup >$settings/mode
	echo 100 >$settings/arp_interval
	echo +10.0.0.9 >$settings/arp_ip_target
	echo -10.0.0.9 >$settings/arp_ip_target
	echo +one >$settings/slaves
	echo one >$settings/primary
	echo one:1 >$settings/queue_id
	rewrite-settings $settings/{primary*,min_links,resend_igmp,use_carrier,lp_interval,num_*}
	quietly cat $settings/* /sys/class/net/l13a/bonding_slave/*
	ip -d link show brief | scrub | grep ^bond
	echo -one >$settings/slaves
	echo -brief >/sys/class/net/bonding_masters
	ip link del one
	quietly ip -d link show type bond_slave
}

destroy() {
	{
		printf 'link set %s group 9\n' b{11..15} watched
		printf '%s\n' 'link del group 9' 'link show type bond'
	} | ip -force -batch -
	peer_down
}
