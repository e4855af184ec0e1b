# nftables sets and maps of every backend, looked up by packets while their elements change.
# options: NF_TABLES NF_TABLES_INET TUN
# packages: nftables

. /livesmith/nftables.sh

make() {
	frames up
	local i ports= ranges= hosts= pairs= pairs6=
	for i in {1..40}; do
		ports+="$((i * 37 % 41 * 100)), "
		ranges+="10.1.$((i * 37 % 41)).8-10.1.$((i * 37 % 41)).20, "
		hosts+="10.1.$i.9, "
		pairs+="10.1.$i.0/28 . $((i * 100))-$((i * 100 + 50)), "
		pairs6+="fd01:$i::/32 . udp . $((i * 100))-$((i * 100 + 50)), "
	done
	nft -f - <<-EOF
		table inet store {
			set bitmap { type inet_service; size 99; elements = { $ports } }
			set protocols { type inet_proto; elements = { tcp, sctp, * } }
			set fixed { type ipv4_addr; size 100; elements = { $hosts } }
			set fixed6 { type ipv6_addr . inet_service; size 9; elements = { fd01::2 . 53 } }
			set growing { type ipv4_addr; flags timeout; gc-interval 1s; elements = { $hosts } }
			set tree { type ipv4_addr; flags interval, timeout; gc-interval 1s
				elements = { $ranges } }
			set pairs { type ipv4_addr . inet_service; flags interval, timeout; gc-interval 1s
				elements = { $pairs } }
			set pairs6 { type ipv6_addr . inet_proto . inet_service; flags interval
				elements = { $pairs6 } }
			set macs { type ether_addr . ipv4_addr; flags interval; counter
				elements = { 02:00:00:00:00:00-02:00:00:00:00:ff . 10.1.0.0/16 } }
			set seen { type ipv4_addr; flags dynamic, timeout; size 50; timeout 1h; }
			map learnt { type ipv4_addr : mark; flags dynamic; size 50; }
			counter low { }
			counter other { }
			map tallies { type inet_service : counter; flags interval
				elements = { 1-999 : "low", * : "other" } }
			map marks { type ipv4_addr . inet_service : mark; flags interval
				elements = { 10.1.0.0/22 . 0-500 : 1, * : 2 } }
			chain known { counter; }
			chain unknown { counter; }
			map verdicts { type ipv4_addr : verdict; flags timeout
				elements = { 10.1.1.9 : jump known, 10.1.2.9 : drop, * : jump unknown } }
			chain lookups {
				type filter hook prerouting priority 0
				udp dport @bitmap counter
				meta l4proto @protocols counter
				ip daddr @fixed counter
				ip6 daddr . udp dport @fixed6 counter
				ip daddr != @growing counter
				ip daddr @tree counter
				ip daddr . udp dport @pairs counter
				ip6 daddr . meta l4proto . udp dport @pairs6 counter
				ether saddr . ip daddr @macs counter
				udp dport { 53, 100, 300-800 } counter
				update @seen { ip saddr counter limit rate 1000/second burst 1000 packets }
				add @learnt { ip daddr : meta mark }
				ip daddr 10.1.3.9 delete @seen { ip saddr }
				meta mark set ip daddr . udp dport map @marks
				meta mark 1 counter
				counter name udp dport map @tallies
				ip daddr vmap @verdicts
				drop
			}
		}
	EOF
}

probes() {
	local i
	for i in 1 2 3 7 20 33 40 41 50; do
		echo "in ip,dst=10.1.$i.9 udp,dport=${i}00"
		echo "out ip,dst=10.1.$i.21 udp,dport=${i}51"
		echo "in6 ip6,dst=fd01:$i::9 udp,dport=${i}00"
	done | quietly frames send -f
}

use() {
	nft_lines <<-EOF
		add element inet store bitmap { 5000 }; add element inet store fixed { 10.1.50.9 }
		add element inet store tree { 10.1.50.0/24 timeout 1h comment "new", 10.1.7.21 }
		add element inet store pairs { 10.1.50.0/24 . 5000 timeout 1h }
		delete element inet store tree { 10.1.20.8-10.1.20.20 }
		delete element inet store pairs { 10.1.20.0/28 . 2000-2050 }
		delete element inet store growing { 10.1.20.9 }
		create element inet store fixed { 10.1.1.9 }
		add element inet store pairs { 10.1.1.0/24 . 120-130 }
		add element inet store verdicts { 10.1.1.9 : drop }
		delete element inet store bitmap { 7 }
		get element inet store tree { 10.1.33.9 }
		get element inet store pairs { 10.1.33.9 . 3310 }
		get element inet store bitmap { 700 }
		get element inet store fixed { 10.1.7.9 }
		get element inet store growing { 10.1.7.9 }
		get element inet store verdicts { * }
	EOF
	probes
	nft_lines <<-EOF
		delete element inet store bitmap { 5000 }; delete element inet store fixed { 10.1.50.9 }
		delete element inet store tree { 10.1.50.0/24, 10.1.7.21 }
		delete element inet store pairs { 10.1.50.0/24 . 5000 }
		add element inet store tree { 10.1.20.8-10.1.20.20 }
		add element inet store pairs { 10.1.20.0/28 . 2000-2050 }
		add element inet store growing { 10.1.20.9 }
		flush set inet store seen; flush map inet store learnt
		delete element inet store verdicts { * }; add element inet store verdicts { * : jump unknown }
		add element inet store growing { 10.2.0.1 timeout 8ms }
		add element inet store tree { 10.2.0.0/24 timeout 8ms }
		add element inet store pairs { 10.2.0.0/24 . 1-2 timeout 8ms }
		add element inet store verdicts { 10.2.0.1 timeout 8ms : jump known }
	EOF
	sleep 0.05
	nft list table inet store | increase counted
}

destroy() {
	# Flushing a set fails while an expired element waits to be collected, so those are deleted.
	{
		echo 'flush chain inet store lookups'
		printf 'flush set inet store %s\n' bitmap protocols fixed fixed6 pairs6
		printf 'flush map inet store %s\n' tallies marks
		printf 'delete set inet store %s\n' bitmap fixed growing tree pairs macs
		echo 'delete map inet store verdicts'
	} | nft -f -
	nft -s list table inet store
	nft delete table inet store
	frames down
}
