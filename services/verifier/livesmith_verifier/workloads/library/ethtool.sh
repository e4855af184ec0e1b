# The settings of ethtool, over netlink and by ioctl, on veths and on virtio network cards.
# options: ETHTOOL_NETLINK VETH VIRTIO_NET
# packages: ethtool
# devices: virtio-net

# Names of the cards that are not the verifier's own.
cards() {
	in_initial_net ip -o link | awk -F'[:@ ]+' '$2 ~ /^eth[1-9]/ { print $2 }'
}

use() {
	local query card

	peer_up
	ip link add wide numtxqueues 4 numrxqueues 4 up type veth \
		peer name wide-end numtxqueues 4 numrxqueues 4
	ethtool -K wide gro on tso off sg off
	ethtool -L wide rx 2 tx 3
	ethtool -L wide rx 9
	ethtool -l wide
	ethtool -K veth0 tx off rxvlan off
	in_peer ethtool -K veth1 gro on
	traffic -s 30000 tcp:10.0.0.2 tcp:fd00::2 udp:10.0.0.2
	ethtool -k veth0 | grep -c ': on'
	ethtool -S wide | grep -c :
	ethtool -i wide | grep driver
	ethtool -T wide

	# What a veth does not have is refused.
	for query in -a -c -g -m -x -n -d -e --show-eee --show-fec --show-priv-flags --show-tunnels; do
		ethtool $query wide
	done
	for query in '-A wide rx on' '-C wide rx-usecs 5' '-G wide rx 64' '-s wide wol g msglvl 1' \
		'--cable-test wide' '-S wide --all-groups'; do
		ethtool $query
	done
	for query in '' -k -l -T; do
		ethtool $query '*' &>/dev/null
	done

	card=$(cards | head -1)
	in_initial_net bash -c "
		ethtool -s $card speed 1000 duplex full autoneg off
		ethtool $card | grep -E 'Speed|Duplex'
		ethtool -g $card; ethtool -c $card | grep frames:; ethtool -l $card
		ethtool -C $card tx-frames 1; ethtool -P $card >/dev/null; ethtool -S $card | grep -c :
	" 2>&1 | sed "s/$card/card/"
	peer_down
}
