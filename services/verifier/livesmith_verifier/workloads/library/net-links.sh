# Network devices that are renamed, reconfigured and moved, with their sysfs and procfs files.
# options: VETH DUMMY

make() {
	peer_up
	for i in {1..12}; do
		echo "link add d$i address 02:00:00:00:01:$((10 + i)) group $((i % 3 + 1)) type dummy"
		echo "link property add dev d$i altname a-longer-name-for-device-$i"
	done | ip -force -batch -
	ip link add wide numtxqueues 3 numrxqueues 3 up type veth peer name wide-end numrxqueues 3
}

use() {
	local queues=/sys/class/net/wide/queues

	# Every attribute of a device, and refusals.
	ip -force -batch - <<-END | scrub
		link add brief index 900 mtu 2000 txqueuelen 50 address 02:00:00:00:02:01 type dummy
		link add d1 type dummy
		link set brief alias "for a moment" arp on multicast on allmulticast on promisc on
		link set brief broadcast 02:00:00:00:02:ff gso_max_size 30000 gso_max_segs 20
		link set brief gro_max_size 30000 mode dormant addrgenmode none name moved
		link property add dev moved altname other-name
		link property add dev moved altname d2
		link set moved up carrier off
		link set moved carrier on state up
		link show other-name
		link set moved netns peer
		link set group 2 mtu 1300
		link set veth0 mtu 10
		link show a-longer-name-for-device-7
		link set group 2 mtu 1500
		link add gone1 group 9 type dummy
		link add gone2 group 9 type ifb
		link del group 9
		netns list-id
	END
	ip -n peer -force -batch - <<-END | scrub
		link property del dev moved altname other-name
		link show moved
		link del moved
	END
	ip maddress add 03:00:00:00:00:01 dev d5
	ip maddress del 03:00:00:00:00:01 dev d5
	bridge -force -batch - <<-END
		fdb add 02:00:00:00:03:01 dev d3 self
		fdb show dev d3
		fdb del 02:00:00:00:03:01 dev d3 self
	END
	ip -s -s -d -force -batch - >/dev/null <<-END
		link show
		link show type dummy
		stats show
		netconf show
		address show
	END

	# A namespace that ends with devices in it.
	unshare --net ip -force -batch - <<-END
		link set lo up
		link add inner up type veth
		link add left up type dummy
	END

	# Packets steered between CPUs, and the files that describe devices.
	echo 3 >/sys/class/net/veth0/queues/rx-0/rps_cpus
	echo 64 >/sys/class/net/veth0/queues/rx-0/rps_flow_cnt
	echo 1 >$queues/tx-1/xps_cpus
	echo 2 >$queues/tx-1/xps_rxqs
	traffic -s 20000 tcp:10.0.0.2 udp:fd00::2
	rewrite-settings /sys/class/net/d4/. $queues /proc/sys/net/core
	echo 0 >/sys/class/net/veth0/queues/rx-0/rps_cpus
	echo 0 >/sys/class/net/veth0/queues/rx-0/rps_flow_cnt
	quietly cat /proc/net/{dev,dev_mcast,ptype,softnet_stat,protocols,sockstat,sockstat6,snmp,snmp6}
}

destroy() {
	ip -force -batch - <<-END | scrub
		link del group 1
		link del group 2
		link del group 3
		link del wide
		link show type dummy
	END
	peer_down
}
