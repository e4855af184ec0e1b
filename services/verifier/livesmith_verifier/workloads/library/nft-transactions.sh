# nftables transactions of every kind, committed, refused and only checked, with a listener for events.
# options: NF_TABLES NF_TABLES_INET NF_TABLES_NETDEV NFT_FLOW_OFFLOAD NFT_NAT DUMMY TUN
# packages: nftables

. /livesmith/nftables.sh

RULESET='
table inet short {
	comment "lives for one round"
	counter hits { comment "counted"; }
	quota share { 10 mbytes }
	flowtable fast { hook ingress priority 0; devices = { tap1 }; }
	set hosts { type ipv4_addr; comment "hosts"; elements = { 10.1.0.3, * } }
	set nets { type ipv4_addr; flags interval; counter; elements = { 10.7.0.0/16 } }
	set ports { type inet_service; size 9; flags constant; elements = { 1, 2 } }
	chain leaf { comment "leaf"; counter name "hits"; }
	map pairs { type ipv4_addr . inet_service : verdict; flags interval
		elements = { 10.7.0.0/16 . 1-9 : jump leaf, 10.1.0.0/16 . 0-9 : goto leaf } }
	map shares { type mark : quota; elements = { 1 : "share" } }
	chain base {
		type filter hook forward priority 5; policy drop
		ip daddr @hosts ip saddr != @nets th dport @ports accept
		ip daddr . th dport vmap @pairs
		quota name meta mark map @shares
		tcp dport vmap { 22 : jump leaf, 23-25 : drop }
		udp dport { 7, 9 } jump { counter; ip ttl { 1, 2 } goto leaf; }
		flow add @fast
	}
	chain early { type filter hook ingress device tap2 priority 0; }
}
table netdev short {
	chain in { type filter hook ingress devices = { tap1, tap2 } priority 0; }
}'

make() {
	frames up
	local i
	{
		echo 'add table inet kept'
		echo 'add chain inet kept base { type filter hook forward priority 0; }'
		echo 'add chain inet kept c21'
		echo 'add counter inet kept hits'
		echo 'add set inet kept hosts { type ipv4_addr; elements = { 10.1.0.4 } }'
		echo 'add map inet kept jumps { type inet_service : verdict; }'
		for i in {20..1}; do
			echo "add chain inet kept c$i"
			echo "add rule inet kept c$i udp dport $((50 + i)) counter name hits drop"
			echo "add element inet kept jumps { $((50 + i * 2)) : jump c$i }"
		done
		echo 'add rule inet kept c2 goto c4'
		echo 'add rule inet kept base udp dport vmap @jumps'
		echo 'add rule inet kept base ip daddr @hosts drop'
		echo 'add rule inet kept base jump c3'
	} | nft -f -
	LISTENER=$(nft-listener)
}

use() {
	# Checking a file makes the whole transaction, and aborts it.
	nft -c -f - <<<"$RULESET"
	nft -f - <<<"$RULESET"
	nft -c -f - <<-EOF
		flush set inet short nets
		flush map inet short pairs
		delete element inet short hosts { * }
		add element inet kept jumps { 1 : jump c21 }
		rename chain inet kept c21 c22
		add chain inet kept base { policy drop; }
		add quota inet short share { 20 mbytes }
		add flowtable inet short fast { hook ingress priority 0; devices = { tap2 }; }
		flush chain inet short base
		delete table netdev short
		delete table inet short
	EOF
	frames send udp4 udp6-options icmp4-echo

	nft_lines <<-EOF
		add rule inet kept c4 jump c2
		add element inet kept jumps { 2 : jump base }
		add rule inet kept c3 masquerade
		delete chain inet kept c3
		delete set inet kept hosts
		delete counter inet kept hits
		create table inet kept
		create chain inet kept c1
		add chain inet kept base { type filter hook input priority 0; }
		add set inet kept hosts { type ipv6_addr; }
		add chain inet kept nat { type nat hook forward priority 0; }
		add chain netdev short hard { type filter hook ingress device tap0 priority 1; flags offload; }
		add element inet short ports { 3 }
		rename chain inet kept c21 c22
		rename chain inet kept c22 c21
		insert rule inet short base index 1 ip ttl 3 counter comment "second"
		add rule inet short base index 2 ip ttl 4 counter
		add chain inet short base { policy accept; }
		add flowtable inet short fast { hook ingress priority 0; devices = { tap2 }; counter; }
		delete flowtable inet short fast { devices = { tap2 }; }
		add table inet kept { flags dormant; }
		list table inet short
	EOF
	frames send udp4 udp6-options icmp4-echo

	# In a new table, handles count up from 1.
	nft -f - <<-EOF
		add table ip numbered
		add chain ip numbered first
		add set ip numbered second { type ipv4_addr; timeout 1h; counter; }
		add counter ip numbered third
		add flowtable ip numbered fourth { hook ingress priority 7; devices = { tap0 }; }
		add element ip numbered second { 10.9.0.1 counter packets 1 bytes 2 }
		add rule ip numbered first ip ttl 1
		insert rule ip numbered first index 0 ip ttl 2
	EOF
	nft_lines <<-EOF
		add set ip numbered second { type ipv4_addr; timeout 2h; gc-interval 1m; counter; }
		list chain ip numbered first
		delete chain ip numbered handle 1; delete set ip numbered handle 2
		delete counter ip numbered handle 3; delete flowtable ip numbered handle 4
		list table ip numbered
		delete table ip numbered
	EOF

	# Hooks follow their device as it is renamed and removed, and a table follows its owner.
	ip link add short type dummy
	nft -f - <<-EOF
		add table inet kept
		add chain netdev short one { type filter hook egress device short priority 0; }
		add rule netdev short one tcp dport { 1, 2 } counter
		add chain netdev short two { type filter hook ingress devices = { short, tap0 } priority 9; }
		add flowtable inet short slow { hook ingress priority 9; devices = { short }; }
		add table ip owned { flags owner; }
		add chain ip owned base { type filter hook input priority 0; }
		add rule ip owned base ip saddr { 10.9.0.1, 10.9.0.2 } counter
	EOF
	ip -batch - <<<$'link set short name brief\nlink del brief'
	local rule
	rule=$(nft -e -a add rule inet kept c21 counter | sed -n 's/.*# handle //p')
	nft_lines <<-EOF
		replace rule inet kept c21 handle $rule udp dport { 1, 2 } accept
		delete rule inet kept c21 handle $rule
		list table netdev short
		flush chain inet short base; delete flowtable inet short fast; delete map inet short pairs
		delete chain inet short base; delete map inet short shares; delete quota inet short share
		delete table inet short; delete table netdev short
		reset counter inet kept hits
		list tables
	EOF
}

destroy() {
	kill "$LISTENER"
	nft -s list ruleset
	nft flush ruleset
	frames down
}
