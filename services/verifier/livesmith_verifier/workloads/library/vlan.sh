# 802.1Q and stacked 802.1ad VLANs, with priority maps, GVRP and MVRP, and changes underneath.
# options: VLAN_8021Q VETH DUMMY
# packages: ethtool

end() {
	local own=$1 under=veth$(($1 - 1)) n
	cat <<-END
		link add v11 link $under up type vlan id 11 egress-qos-map 0:3 6:5 ingress-qos-map 3:2
		link add v12 link $under up type vlan id 12 reorder_hdr off gvrp on mvrp on
		link add v13 link $under up type vlan id 13 protocol 802.1ad loose_binding on
		link add v14 link v13 address 02:00:00:00:14:0$own up type vlan id 14
	END
	for n in {11..14}; do
		echo "address add 10.$n.0.$own/24 dev v$n"
		echo "address add fd$n::$own/64 dev v$n nodad"
	done
}

make() {
	peer_up
	{
		end 1
		for n in {500..4000..500}; do
			echo "link add v$n link veth0 group 9 type vlan id $n"
		done
	} | ip -force -batch -
	end 2 | ip -n peer -force -batch -
	quietly in_peer ethtool -K veth1 gro on
}

use() {
	local offload

	for offload in off on; do
		quietly ethtool -K veth0 txvlan $offload tx-vlan-stag-hw-insert $offload tso $offload
		traffic -c 1 -s 12000 -t 0x10 tcp:10.{11..13}.0.2 udp:fd{11..14}::2
	done
	ip -d -force -batch - <<-END | scrub | grep ^vlan
		link set v11 type vlan egress-qos-map 1:1 17:2 gvrp on
		link set v11 type vlan egress-qos-map 1:0 17:0 gvrp off
		link show v11
		link add twin link veth0 type vlan id 2500
		link set v11 mtu 9000
		link add under up type dummy
		link add brief link under up type vlan id 7 gvrp on mvrp on
		link add zero link under up type vlan id 0
		link set brief promisc on allmulticast on address 02:00:00:00:07:01
		link set under mtu 1300 address 02:00:00:00:07:01
		link set under address 02:00:00:00:07:02 carrier off
		link set under down
		link set under name renamed up
		link show brief
		link del renamed
	END
	ethtool -i v12 | grep driver
	cat /proc/net/vlan/config
	grep -i priority /proc/net/vlan/v11
}

destroy() {
	printf 'link del %s\n' 'group 9' v{11..13} | ip -force -batch -
	cat /proc/net/vlan/config
	peer_down
}
