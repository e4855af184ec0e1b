# nftables rules that rewrite, copy, reject, log, trace and ration packets, with stateful objects.
# options: NF_TABLES NF_TABLES_INET NFT_CT NFT_REJECT_INET NFT_LIMIT NFT_QUOTA NFT_LOG NFT_DUP_IPV4 TUN
# packages: nftables conntrack

. /livesmith/nftables.sh

make() {
	# Left to nftables, each missing module makes it start the transaction again.
	modprobe -a nft_{ct,quota,limit,objref,connlimit,log} nft_reject_{inet,ipv4,ipv6} \
		nft_dup_ipv{4,6} nf_conntrack_ftp nf_log_syslog nfnetlink_log
	frames up
	LISTENER=$(nft-listener)
	nft -f - <<-EOF
		table inet edits {
			counter seen { }
			quota plenty { until 900 mbytes }
			quota spent { over 1 bytes used 1 bytes }
			limit roomy { rate 10000/second burst 1000 packets }
			limit wide { rate 100 mbytes/second burst 10 mbytes }
			ct timeout patient { protocol tcp; l3proto ip; policy = { established: 900, close: 90 }; }
			ct timeout brief { protocol udp; l3proto ip6; policy = { unreplied: 60 }; }
			ct helper files { type "ftp" protocol tcp; }
			ct expectation follow { protocol udp; dport 9000; timeout 1m; size 4; l3proto ip; }
			set crowds { type ipv4_addr; size 100; flags dynamic; }
			chain raw {
				type filter hook prerouting priority raw
				udp dport 54 notrack
				meta l4proto sctp ct zone set 4
				meta l4proto dccp ct original zone set 5
				udp dport 56 meta nftrace set 1
			}
			chain tracked {
				type filter hook prerouting priority 0
				ct state new meta l4proto tcp ct timeout set "patient"
				ct state new meta l4proto udp ct timeout set "brief"
				ct state new tcp dport 443 ct helper set "files"
				ct state new ip protocol udp udp dport 53 ct expectation set "follow"
				ct state new ct mark set 0x11 ct label set 3 ct event set new,destroy
				ct state new udp dport 53 add @crowds { ip saddr ct count over 900 } drop
				meta mark set ct mark and 0xf0 or 1
				meta mark set meta mark << 4
				meta mark set meta mark >> 2
				meta priority set 1:2 meta pkttype set host
			}
			chain forwarded {
				type filter hook forward priority 0
				counter name "seen" quota name "plenty" limit name "roomy" limit name "wide"
				limit rate over 10000/second burst 1000 packets drop
				limit rate over 100 mbytes/second drop
				quota over 900 mbytes drop
				meta l4proto esp quota name "spent" drop
				meta mark 0x44 ip dscp set cs2 ip ttl set 9
				ip6 dscp set cs3 ip6 hoplimit set 9
				udp dport 53 udp sport set 1053 ip daddr set 10.1.0.3
				tcp flags syn tcp option maxseg size set 1200
				tcp flags syn,ack / syn,ack tcp option maxseg size set rt mtu
				tcp flags syn reset tcp option sack-perm
				sctp dport 80 sctp dport set 81
				icmp type echo-request icmp id set 9
				udp dport 57 log prefix "edits " level debug flags all
				tcp dport 443 log level debug flags all
				meta l4proto icmp log level audit
				udp dport 58 log group 7 snaplen 64 queue-threshold 2
			}
			chain delivered {
				type filter hook input priority 0
				meta l4proto tcp reject with tcp reset
				udp dport 53 reject with icmpx admin-prohibited
				udp dport 54 reject with icmp host-unreachable
				udp dport 54 reject with icmpv6 no-route
				reject
			}
			chain rerouted {
				type route hook output priority mangle
				meta l4proto != udp meta mark set 3
			}
		}
		table ip copies {
			chain arriving {
				type filter hook prerouting priority 10
				udp dport 53 ip daddr 10.1.0.2 dup to 10.2.0.2 device tap2
				udp dport 54 ip daddr 10.1.0.2 reject with icmp net-prohibited
				tcp dport 443 ip daddr 10.0.0.1 reject with tcp reset
			}
			chain rerouted { type route hook output priority 0; ip protocol icmp ip dscp set cs1; }
		}
		table ip6 copies {
			chain arriving {
				type filter hook prerouting priority 10
				udp dport 53 ip6 daddr fd01::2 dup to fd02::2 device tap2
				udp dport 54 ip6 daddr fd01::2 reject with icmpv6 policy-fail
			}
			chain rerouted {
				type route hook output priority 0
				meta l4proto != udp ip6 hoplimit set 33
			}
		}
	EOF
}

use() {
	frames send
	frames send -l 'tcp?-syn' 'tcp?-data' '*-reset' tcp4-bare 'udp?' '*-options' '*-echo' 'sctp?-init'
	connections
	conntrack -F 2>/dev/null
	nft_lines <<-EOF
		reset counters
		reset quota inet edits plenty
		add quota inet edits plenty { until 800 mbytes }; add quota inet edits plenty { 900 mbytes }
		flush set inet edits crowds
		delete limit inet edits roomy
	EOF
	nft -s list ruleset
}

destroy() {
	nft flush ruleset
	nft list ruleset
	kill "$LISTENER"
	frames down
}
