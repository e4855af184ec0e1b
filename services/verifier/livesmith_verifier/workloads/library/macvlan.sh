# macvlan and ipvlan devices in every mode, between namespaces and towards the outside.
# options: MACVLAN IPVLAN VETH DUMMY

# Device N is in the networks 10.N.0.0/24 and fdN::/64. A link has children of one family and, for
# ipvlan, of one mode, so there are four links.
kinds=(
	[11]='macvlan mode bridge'
	[12]='ipvlan mode l2'
	[13]='ipvlan mode l3'
	[14]='ipvlan mode l3s'
)

addresses() {
	local own=$1 prefix=$2 n
	for n in "${!kinds[@]}"; do
		echo "link set $prefix$n up"
		echo "address add 10.$n.0.$own/24 dev $prefix$n"
		echo "address add fd$n::$own/64 dev $prefix$n nodad"
	done
}

make() {
	local n
	peer_up
	ip netns add sibling
	{
		for n in "${!kinds[@]}"; do
			echo "link add u$n address 02:00:00:00:$n:01 up type veth" \
				"peer name u$n address 02:00:00:00:$n:02 netns peer"
			echo "link add c$n link u$n netns sibling type ${kinds[n]}"
			echo "link add c$n link u$n type ${kinds[n]}"
		done
		addresses 1 c
		cat <<-END
			link add chosen link u11 address 02:00:00:00:15:01 up type macvlan mode source
			link set chosen type macvlan macaddr add 02:00:00:00:11:02
			link add alone link u11 up type macvlan mode private
			link add edge link u11 up type macvlan mode vepa
			address add 10.15.0.1/24 dev edge
		END
	} | ip -force -batch -
	addresses 3 c | ip -n sibling -force -batch -
	{
		addresses 2 u
		echo 'address add 10.15.0.2/24 dev u11'
		for n in 13 14; do
			printf "neigh add %s lladdr 02:00:00:00:$n:01 dev u$n\n" "10.$n.0."{1,3} "fd$n::"{1,3}
		done
	} | ip -n peer -force -batch -
	# In layer 3 modes the parent routes what leaves.
	for n in 13 14; do
		echo "route add 10.$n.0.2/32 dev u$n metric 5"
		echo "route add fd$n::2/128 dev u$n metric 5"
	done | ip -force -batch -
	sysctl -q net.ipv4.conf.all.arp_ignore=1
}

use() {
	traffic -c 2 -s 3000 udp:10.{11,12,15}.0.2 tcp:fd{11,12}::2
	traffic -n sibling -c 2 -s 3000 udp:10.{11..14}.0.3 tcp:fd{11..14}::3
	ip netns exec sibling traffic -c 2 -s 3000 udp:10.{13,14}.0.2 tcp:fd{13,14}::2
	multicast peer/u11 sibling/c11 239.1.1.1 ff0e::1
	multicast ./c11 sibling/c11 239.1.1.2
	multicast peer/u12 sibling/c12 239.1.1.1 ff0e::1
	multicast ./c12 sibling/c12 239.1.1.2
	ip -d -force -batch - <<-END | scrub | grep -E '^(mac|ip)v'
		link set chosen type macvlan macaddr add 02:00:00:00:11:09
		link show chosen
		link set chosen type macvlan macaddr set 02:00:00:00:11:02
		link set alone type macvlan mode bridge bcqueuelen 50
		link set alone type macvlan mode private
		link set alone address 02:00:00:00:15:01
		address add 10.12.0.3/24 dev c12
		link add under up type dummy
		link add whole link under up type macvlan mode passthru
		link add second link under type macvlan
		link set whole address 02:00:00:00:16:01 promisc on allmulticast on
		link set under mtu 1300 address 02:00:00:00:16:02
		link show whole
		link del whole
		link add brief link under up type ipvlan mode l2 private
		link add briefer link brief up type ipvtap
		address add 10.17.0.1/24 dev brief
		address add fd17::1/64 dev brief nodad
		link set brief type ipvlan mode l3s vepa
		link set under mtu 1400 address 02:00:00:00:16:03
		link set under down
		link show brief
		link del under
	END
}

destroy() {
	printf 'link del %s\n' c11 c12 u{11..14} | ip -force -batch -
	ip -n sibling link show type ipvlan
	ip netns delete sibling
	peer_down
}
