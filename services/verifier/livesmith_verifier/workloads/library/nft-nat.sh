# Source and destination NAT, masquerading and redirection of every protocol, and of ICMP errors.
# options: NF_TABLES NF_TABLES_INET NFT_NAT NFT_MASQ NFT_REDIR NF_CT_NETLINK DUMMY TUN
# packages: nftables conntrack

. /livesmith/nftables.sh

make() {
	modprobe -a nft_{chain_nat,nat,masq,redir,ct}
	frames up
	nft -f - <<-EOF
		table inet translation {
			chain arriving {
				type nat hook prerouting priority dstnat
				udp dport 1000 dnat ip to 10.1.0.3:2000
				udp dport 1000 dnat ip6 to [fd01::3]:2000
				udp dport 1001 redirect to :5001
				meta l4proto udp dnat ip to udp dport map { 1002 : 10.1.0.4 . 2002 }
				udp dport 1003 dnat ip prefix to ip daddr map { 10.5.0.0/24 : 10.1.0.0/24 }
			}
			chain leaving {
				type nat hook postrouting priority srcnat
				udp dport 1004 snat ip to 10.1.0.8:3000-3999 persistent,random
				udp dport 1005 masquerade to :4000
				oif tap1 masquerade
				oifname "short" masquerade fully-random
			}
			chain sent {
				type nat hook output priority -100
				meta l4proto { tcp, udp } th dport 1006 redirect to :5001
			}
			chain delivered {
				type nat hook input priority 100
				udp dport 1007 snat ip to 10.0.0.3
			}
		}
	EOF
	# These connections last to the end. Later ones are marked, and deleted in each round.
	sysctl -q net.netfilter.nf_conntrack_udp_timeout{,_stream}=3000
	printf 'kept ip udp,sport=%d,dport=1000\n' {100..139} | quietly frames send -f
	nft insert rule inet translation arriving ct mark set 1
}

use() {
	printf 'kept eth,tap=1 ip,src=10.1.0.3,dst=10.1.0.1 udp,sport=2000,dport=%d\n' {100..139..8} |
		frames send -f
	frames send '*-syn' 'udp?' '*-fragments' '*-echo' 'udplite*' 'sctp?-init' '*-request' gre4 esp4
	frames send -l -f <<-EOF
		synack4 eth,tap=1 ip tcp,flags=0x12,seq=500,ack=101
		synack6 eth,tap=1 ip6 tcp,flags=0x12,seq=500,ack=101
		answer4 eth,tap=1 ip udp,sport=53 data
		answer6 eth,tap=1 ip6 udp,sport=53 data
		pong4 eth,tap=1 ip icmp,type=0 data
		pong6 eth,tap=1 ip6 icmp6,type=129 data
		error4 eth,tap=1 ip icmp,type=3,code=3,rest=0 ip,back=1 udp,dport=53 data
		error6 eth,tap=1 ip6 icmp6,type=1,code=4,rest=0 ip6,back=1 udp,dport=53 data
		too-big eth,tap=1 ip6 icmp6,type=2,rest=1400 ip6,back=1 tcp,seq=100
		dnat4 ip udp,dport=1000 data
		dnat6 ip6 udp,dport=1000 data
		redirect4 ip,dst=10.1.0.2 udp,dport=1001 data
		redirect6 ip6,dst=fd01::2 udp,dport=1001 data
		mapped ip udp,dport=1002 data
		prefix ip,dst=10.5.0.4 udp,dport=1003 data
		one-port ip,dst=10.1.0.2 udp,dport=1005 data
		port-taken ip,dst=10.1.0.2 udp,sport=40001,dport=1005 data
		input ip udp,dport=1007 data
	EOF
	traffic -n . -p 1006 -l 5001 tcp:10.0.0.1 udp:10.0.0.1 tcp:fd00::1
	connections -p udp --sport 40000

	# The kernel picks ports, and forgets what was masqueraded when the address or device goes.
	ip -batch - <<-EOF
		link add short up type dummy
		address add 10.9.0.1/24 dev short
		address add fd09::1/64 dev short nodad
	EOF
	frames send -q -f <<-EOF
		random ip udp,dport=1004 data
		clash ip,src=10.0.0.3 udp,dport=53 data
		ping-clash ip,src=10.0.0.3 icmp,type=8 data
		short4 ip,dst=10.9.0.2 udp data
		short6 ip6,dst=fd09::2 udp data
	EOF
	ip link del short
	quietly conntrack -D -m 1 2>/dev/null
}

destroy() {
	nft list ruleset
	conntrack -L -p udp --dport 1000 2>&1 >/dev/null
	nft flush ruleset
	frames down
}
