# Two virtio network cards that exchange traffic, are reconfigured, and are bound again.
# options: VIRTIO_NET VIRTIO_PCI IPV6
# packages: ethtool
# devices: virtio-net

card_with() {
	in_initial_net ip -brief link | awk -v address="$1" '$3 == address { print $1 }'
}

both_cards_exist() {
	near=$(card_with 02:00:00:00:02:01) far=$(card_with 02:00:00:00:02:02)
	[ "$near" ] && [ "$far" ]
}

use() {
	local device lock
	# The cards are shared, so instances take turns.
	exec {lock}>/dev/virtio-net.lock
	flock $lock
	await both_cards_exist
	ip netns add peer
	in_initial_net ip -batch - <<-END
		link set $near netns $$ name near
		link set $far netns peer name far
	END
	ip -batch - <<-END
		address add 10.0.0.1/24 dev near
		address add fd00::1/64 dev near nodad
		link set near up
		link add link near name tagged up type vlan id 5
		address add 10.5.0.1/24 dev tagged
	END
	ip -n peer -batch - <<-END
		address add 10.0.0.2/24 dev far
		address add fd00::2/64 dev far nodad
		link set far up
		link add link far name tagged up type vlan id 5
		address add 10.5.0.2/24 dev tagged
	END
	await _has_link_local near
	traffic ping:10.0.0.2 tcp:fd00::2 udp:10.5.0.2
	traffic -b -s 20000 udp:10.0.0.2 tcp:10.0.0.2

	ethtool near | grep -E 'Speed|Duplex|Link'
	ethtool --change near speed 1000 duplex full
	for option in --driver --show-ring --show-channels --show-coalesce --show-time-stamping; do
		ethtool $option near | grep -v bus-info
	done
	ethtool --statistics near | cut -d: -f1 | cksum
	ethtool --set-channels near combined 1
	ethtool --set-ring near rx 128
	ethtool --coalesce near tx-frames 1
	quietly ethtool --features near gro off
	ip -force -batch - <<-END
		link set near promisc on allmulticast on
		link set near mtu 1400
		maddress add 01:00:5e:00:00:09 dev near
		link set near address 02:00:00:00:02:09
		link set near promisc off allmulticast off address 02:00:00:00:02:01
		link set near mtu 1500
	END
	traffic udp:fd00::2

	# A card that is bound again is a new device, in the initial namespace.
	for device in /sys/bus/virtio/drivers/virtio_net/virtio*; do
		device=$(realpath "$device/..")
		[[ $device == *:00:1?.0 ]] || continue
		echo "${device##*/}" >/sys/bus/pci/drivers/virtio-pci/unbind
		echo "${device##*/}" >/sys/bus/pci/drivers/virtio-pci/bind
	done
	await both_cards_exist && echo "both cards are back"
	peer_down
	exec {lock}>&-
}
