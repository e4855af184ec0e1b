# nftables in the bridge, netdev and arp families, with connection tracking on a bridge.
# options: NF_TABLES_BRIDGE NF_TABLES_NETDEV NF_TABLES_ARP NFT_BRIDGE_META NF_CONNTRACK_BRIDGE TUN
# packages: nftables conntrack

make() {
	frames up -p
	ip -force -batch - <<-EOF
		link add bridge address 02:00:00:00:00:01 type bridge mcast_snooping 0 vlan_filtering 1
		link set tap0 master bridge
		link set tap1 master bridge
		link set bridge up
		address add 10.0.0.1/24 dev bridge
		neighbour add 10.0.0.2 lladdr 02:00:00:00:00:02 dev bridge
		address add 10.2.0.1/24 dev tap2
		neighbour add 10.2.0.2 lladdr 02:00:00:00:02:02 dev tap2
	EOF
	printf 'vlan add vid 10-11 dev %s\n' tap0 tap1 | bridge -batch -
	modprobe -a br_netfilter nf_conntrack_bridge nf_log_syslog nft_{ct,log,meta_bridge} \
		nft_reject_bridge nft_{fib,dup,fwd}_netdev
	sysctl -q net.bridge.bridge-nf-call-{ip,ip6,arp}tables=0
	nft -f - <<-EOF
		table netdev ports {
			chain in {
				type filter hook ingress devices = { tap0, tap1 } priority 0
				vlan id 10 vlan pcp 3 counter
				ether type 8021ad vlan id 20 counter
				ether saddr . vlan id { 02:00:00:00:00:02 . 10 } counter
				meta pkttype broadcast counter
				fib daddr type local counter
				udp dport 53 dup to tap2
				udp dport 56 fwd to tap2
				ip protocol udplite fwd ip to 10.2.0.2 device tap2
				ip protocol gre log level debug
			}
			chain out {
				type filter hook egress device tap1 priority 0
				meta l4proto esp drop
				meta l4proto ah ether saddr set 02:00:00:00:00:09
			}
		}
		table bridge switch {
			chain arriving {
				type filter hook prerouting priority 0
				meta ibrname "bridge" meta ibrpvid 1 meta ibrvproto 0x8100 counter
				meta iifkind "tun" counter
				ct state new counter
				ct state established counter
				tcp dport { 60, 443 } reject with tcp reset
				udp dport 54 reject with icmpx port-unreachable
				tcp dport 444 reject with tcp reset
			}
			chain forwarded {
				type filter hook forward priority 0
				meta obrname "bridge" oif tap1 counter
				udp dport 60 vlan id set 11
				arp operation reply log level debug flags all drop
				icmp type echo-request ip dscp set cs1
			}
			chain delivered { type filter hook input priority 0; ip protocol icmp counter; }
			chain sent { type filter hook output priority 0; ip protocol icmp counter; }
		}
		table arp neighbours {
			chain in {
				type filter hook input priority 0
				arp operation request arp saddr ip 10.0.0.4 counter drop
			}
			chain out { type filter hook output priority 0; arp operation reply counter; }
		}
	EOF
}

use() {
	frames send -b
	frames send -b -l -f <<-EOF
		ping ip icmp,type=8 data
		who-has arp,op=1
		ignored arp,op=1,src=10.0.0.4
		reset6 ip6 tcp,dport=444,flags=2
	EOF
	nft list ruleset | increase counted
	conntrack -F 2>/dev/null
}

destroy() {
	ip link del bridge
	frames down
	nft -s list table netdev ports
	nft flush ruleset
}
