# ebtables and arptables on a bridge, and bridged IP packets that pass through iptables.
# options: BRIDGE_NETFILTER BRIDGE_NF_EBTABLES IP_NF_ARPTABLES IP_NF_NAT IP6_NF_NAT TUN
# packages: ebtables arptables iptables conntrack

make() {
	frames up
	modprobe -a br_netfilter ip{,6}_tables arptable_filter ebtable_{broute,nat,filter}
	ip -force -batch - <<-EOF
		address flush dev tap0
		address flush dev tap1
		link add bridge address 02:00:00:00:00:01 type bridge mcast_snooping 0
		link set tap0 master bridge
		link set tap1 master bridge
		link set bridge up
		address add 10.0.0.1/24 dev bridge
		address add fd00::1/64 dev bridge nodad
		$(for host in 2 3 4; do
			echo "neighbour add 10.0.0.$host lladdr 02:00:00:00:00:0$host dev bridge"
			echo "neighbour add fd00::$host lladdr 02:00:00:00:00:0$host dev bridge"
		done)
	EOF
	sysctl -q net.bridge.bridge-nf-{filter-vlan-tagged,filter-pppoe-tagged,pass-vlan-input-dev}=1
	ebtables-legacy-restore <<-EOF
		*broute
		:BROUTING ACCEPT
		-A BROUTING -p IPv4 --ip-dst 10.2.0.2 -j redirect --redirect-target DROP
		*nat
		:PREROUTING ACCEPT
		:OUTPUT ACCEPT
		:POSTROUTING ACCEPT
		-A PREROUTING -p ARP --arp-op Request --arp-ip-dst 10.0.0.9 -j arpreply --arpreply-mac 2:0:0:0:0:9
		-A PREROUTING -p IPv4 --ip-proto 50 -j dnat --to-dst 2:0:0:0:0:4
		-A POSTROUTING -p ARP --arp-op Reply -o tap1 -j snat --to-src 2:0:0:0:0:8 --snat-arp
		*filter
		:INPUT ACCEPT
		:FORWARD ACCEPT
		:OUTPUT ACCEPT
		:counted RETURN
		-A FORWARD --logical-in bridge --logical-out bridge -s 2:0:0:0:0:0/ff:ff:ff:ff:ff:f0 -j counted
		-A FORWARD -p IPv6 --ip6-proto 50 -j DROP
		-A counted -p IPv4 --ip-src 10.0.0.0/24 --ip-proto tcp --ip-dport 70:90 -j CONTINUE
		-A counted -p IPv4 --ip-tos 0x28 -j mark --mark-set 5 --mark-target CONTINUE
		-A counted -p IPv4 --ip-proto icmp --ip-icmp-type echo-request -j CONTINUE
		-A counted -p IPv6 --ip6-dst fd00::3 --ip6-proto udp --ip6-dport 53 -j CONTINUE
		-A counted -p IPv6 --ip6-proto ipv6-icmp --ip6-icmp-type echo-request -j CONTINUE
		-A counted -p ARP --arp-htype 1 --arp-ip-src 10.0.0.2 --arp-mac-src 2:0:0:0:0:2 -j CONTINUE
		-A counted -p 802_1Q --vlan-id 10 --vlan-encap 0800 -j CONTINUE
		-A counted -p LENGTH --802_3-sap 0xaa -j CONTINUE
		-A counted -d BGA --stp-type 0 --stp-root-prio 0:100 -j CONTINUE
		-A counted --mark 5 -j CONTINUE
		-A counted --pkttype-type multicast -j CONTINUE
		-A counted --among-src 2:0:0:0:0:2=10.0.0.2,2:0:0:0:0:7 -j CONTINUE
		-A counted --limit 1000/second --limit-burst 1000 -j CONTINUE
		-A counted -p IPv4 --ip-proto 136 --log-level debug --log-ip --log-arp -j CONTINUE
		-A counted -p IPv6 --ip6-proto 136 --log-level debug --log-ip6 --nflog-group 3 -j RETURN
	EOF
	arptables-legacy -A FORWARD -s 10.0.0.7 -j DROP
	arptables-legacy -A OUTPUT -o bridge --opcode 2 --h-length 6 -j mangle --mangle-ip-s 10.0.0.6 \
		--mangle-mac-s 02:00:00:00:00:06
	rules 10.0.0.4 10.2.0.2 | iptables-legacy-restore
	rules fd00::4 fd02::2 | ip6tables-legacy-restore
}

# rules BRIDGED ROUTED: translates to one address on the bridge, and to one beyond it.
rules() {
	cat <<-EOF
		*nat
		-A PREROUTING -p udp --dport 1000 -j DNAT --to-destination $1
		-A PREROUTING -p udp --dport 1001 -j DNAT --to-destination $2
		COMMIT
		*filter
		-A FORWARD -m physdev --physdev-is-bridged --physdev-in tap0 --physdev-out tap+ -p udp
		-A FORWARD -m physdev --physdev-is-in -p tcp --dport 443 -j REJECT --reject-with tcp-reset
		-A FORWARD -p udp --dport 56 -j LOG --log-level debug
		COMMIT
	EOF
}

use() {
	frames send -b
	frames send -b -f <<-EOF
		bridged4 ip udp,dport=1000 data
		bridged6 ip6 udp,dport=1000 data
		routed4 ip udp,dport=1001 data
		routed6 ip6 udp,dport=1001 data
		reset6 ip6 tcp,dport=443,flags=2
		brouted ip,dst=10.2.0.2 udp data
		answered arp,dst=10.0.0.9
		dropped arp,src=10.0.0.7
		mangled eth,dst=ff:ff:ff:ff:ff:ff arp,dst=10.0.0.1
		bpdu eth,dst=01:80:c2:00:00:00 raw,type=38,hex=42420300000000000001 data
	EOF
	frames send -b -l '*-echo' 'udp?'
	ebtables-legacy -L counted --Lc -Z
	ebtables-legacy -I counted 2 -p ARP -j DROP
	ebtables-legacy -D counted 2
	arptables-legacy -L -Z -n -v | grep -v ^Chain
	arptables-legacy -A INPUT -s 10.0.0.8 -j DROP
	arptables-legacy -D INPUT 1
	iptables-legacy -L FORWARD -Z -n -v -x
	conntrack -F 2>/dev/null
}

destroy() {
	ebtables-legacy --init-table
	ebtables-legacy -L
	arptables-legacy -F
	ip link del bridge
	frames down
}
