# nftables rules that count packets by every kind of header, metadata, route and connection state.
# options: NF_TABLES NF_TABLES_INET NFT_CT NFT_FIB_INET NFT_HASH NFT_NUMGEN NFT_SOCKET NFT_XFRM TUN
# packages: nftables conntrack

make() {
	modprobe -a nft_{ct,connlimit,fib_inet,hash,numgen,socket,xfrm}
	frames up
	nft -f - <<-EOF
		table inet matches {
			chain early {
				type filter hook prerouting priority -450
				ip frag-off & 0x3fff != 0 counter
				frag more-fragments 1 counter
				udp dport 55 counter
				vlan id 10 counter
			}
			chain arriving {
				type filter hook prerouting priority 0
				$(sed 's/$/ counter/' <<-RULES
					ip dscp af11
					ip ttl < 2
					ip length 60-100
					ip length != 60-100
					ip saddr 10.0.0.0/23 ip daddr > 10.0.0.1
					ip6 saddr fd00::2 ip6 daddr != fd00::/61
					ip6 flowlabel 0 ip6 hoplimit >= 64
					ether saddr 02:00:00:00:00:02
					@nh,8,8 0x28
					@ih,0,32 0x61626364
					tcp flags & (syn | ack) == syn
					tcp option maxseg size 1460
					tcp option sack-perm exists
					tcp option timestamp tsval 1
					tcp option window missing
					ip option ra value 0
					ip option rr exists
					ip option lsrr missing
					exthdr hbh exists
					dst hdrlength 0
					rt type 0
					srh tag 7
					mh type 0
					sctp chunk init init-tag 7
					sctp chunk data exists
					dccp type request
					ah spi 512
					esp spi 256
					comp cpi 2
					icmp type echo-request
					icmpv6 type destination-unreachable
					meta length > 1000
					meta protocol ip6
					meta nfproto ipv4 meta l4proto udplite
					iif tap0 iifname "tap*" iiftype ether iifgroup 0
					meta pkttype multicast
					meta priority none meta mark 0
					meta cpu < 4096
					meta time > "2000-01-01 00:00:00"
					meta day 0-6
					meta hour "00:00"-"23:59:59" meta mark 1
					meta random 0 meta mark 1
					meta ipsec missing
					ipsec in reqid 1
					ipsec in ip saddr 10.0.0.2
					fib saddr . iif oif exists
					fib saddr oifname "tap0"
					fib daddr . mark type local
					fib daddr . iif type unicast
					socket transparent 0
					jhash ip saddr . ip daddr mod 4 seed 0x1 offset 1 < 3
					symhash mod 2 <= 1
					numgen inc mod 1 offset 5 5
					numgen random mod 4 <= 3
					ct state new
					ct state established
					ct state related,invalid
					ct direction reply
					ct status assured
					ct expiration > 1s
					ct original ip saddr 10.0.0.2 ct reply ip daddr 10.0.0.2
					ct original ip6 daddr fd01::2
					ct original protocol 17
					meta l4proto tcp ct original proto-dst 80 ct reply proto-src 80
					ct l3proto ipv6
					ct packets > 2
					ct original bytes > 200
					ct avgpkt > 100
					ct zone 0 ct mark 0 ct id != 0
					ct helper "ftp"
					ct label 1
					udp dport 53 ct count over 1000
				RULES
				)
			}
			chain forwarded {
				type filter hook forward priority 0
				oif tap1 oifname "tap1" oiftype ether oifgroup 0 counter
				rt ip nexthop 10.1.0.2 counter
				rt ip6 nexthop fd01::2 counter
				rt classid 0 meta rtclassid 0 rt ipsec missing counter
				rt mtu 1460 counter
				fib daddr . oif type unicast counter
				ipsec out spi 1 counter
			}
			chain delivered {
				type filter hook input priority 0
				meta sdif 0 counter
				meta sdifname "none" counter
				th dport 5001 socket wildcard 1 socket mark 0 counter
			}
			chain leaving {
				type filter hook output priority 0
				udp dport 5001 meta skuid 0 meta skgid 0 meta cgroup 0 counter
			}
		}
	EOF
}

use() {
	quietly frames send
	quietly frames send -l 'udp*' 'tcp?-syn' '*-echo'
	traffic -n . udp:10.0.0.1 udp:fd00::1
	nft list table inet matches | increase counted
	conntrack -F 2>/dev/null
}

destroy() {
	nft delete table inet matches
	nft list ruleset
	frames down
}
