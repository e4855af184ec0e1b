# Encrypted TIPC links over UDP and Ethernet, with their settings, monitor and failover.
# options: TIPC TIPC_MEDIA_UDP TIPC_CRYPTO VETH

links_up() { [ "$(tipc link list | grep -c ':.*: up')" = "$1" ]; }

node() {
	local run=$1 own=$2 other=$3
	$run tipc node set clusterid 77
	$run tipc node set identity "node$own"
	$run tipc node set key 0123456789abcdef0123 algname 'gcm(aes)'
	$run tipc media set tolerance 30000 media udp
	$run tipc bearer enable media udp name four localip "10.0.0.$own" remoteip "10.0.0.$other"
}

make() {
	modprobe tipc
	peer_up
	node '' 1 2
	node in_peer 2 1
	await links_up 1
}

use() {
	local link=node1:four-node2:four

	await links_up 1

	# Settings of a link and of its bearer.
	tipc link set window 80 link $link
	tipc link set priority 12 link $link
	tipc link get priority link $link
	tipc link stat reset link $link
	tipc link stat show | grep -o 'Link <.*'
	tipc bearer set mtu 1400 media udp name four
	tipc bearer get media udp name four remoteip
	tipc media get mtu media udp
	tipc node list | grep -c node2
	tipc link monitor set threshold 1
	quietly tipc link monitor list
	tipc bearer enable media udp name four localip 10.0.0.1

	# A second link is synchronised with the first, and then fails over to it.
	tipc bearer enable media udp name six localip fd00::1 remoteip fd00::2 priority 20
	in_peer tipc bearer enable media udp name six localip fd00::2 remoteip fd00::1
	await links_up 2
	tipc bearer add media udp name six remoteip fd00::7
	tipc bearer disable media udp name six
	in_peer tipc bearer disable media udp name six
	await links_up 1

	# A bearer follows its device.
	ip link add brief up type dummy
	tipc bearer enable media eth device brief
	ip -force -batch - <<-END
		link set brief mtu 1400
		link set brief address 02:00:00:00:00:09
		link set brief down
		link del brief
	END
	tipc bearer list
}

destroy() {
	tipc bearer disable media udp name four
	tipc node flush key
	await links_up 0
	quietly tipc peer remove identity node2
	tipc node list
	peer_down
}
