# IPsec policies of many prefixes, interfaces that are bound to states, lifetimes and events.
# options: XFRM_USER XFRM_INTERFACE NET_IPVTI IPV6_VTI INET_ESP INET6_ESP VETH

gcm='aead rfc4106(gcm(aes)) 0x0123456789abcdef0123456789abcdef01234567 128'

# Interface N is in the networks 10.N.0.0/24 and fdN::/64, over addresses that start with PREFIX.
interface() {
	local own=$1 other=$2 n=$3 prefix=$4 tag=$5 type=$6 any
	local out="src $prefix$own dst $prefix$other proto esp spi $n$own mode tunnel"
	local in="src $prefix$other dst $prefix$own proto esp spi $n$other mode tunnel"

	cat <<-END
		link add t$n up type $type
		address add 10.$n.0.$own/24 dev t$n
		address add fd$n::$own/64 dev t$n nodad
		xfrm state add $out $gcm $tag flag af-unspec
		xfrm state add $in $gcm $tag flag af-unspec
	END
	for any in 0.0.0.0/0 ::/0; do
		echo "xfrm policy add src $any dst $any dir out $tag tmpl $out"
		echo "xfrm policy add src $any dst $any dir in $tag tmpl $in"
	done
}

end() {
	echo "address add 10.0.0.1$1/24 dev veth$(($1 - 1))"
	interface "$@" 11 10.0.0.1 'if_id 11' "xfrm dev veth$(($1 - 1)) if_id 11"
	interface "$@" 12 10.0.0. 'mark 12' "vti local 10.0.0.$1 remote 10.0.0.$2 key 12"
	interface "$@" 13 fd00:: 'mark 13' "vti6 local fd00::$1 remote fd00::$2 key 13"
}

make() {
	local i
	peer_up
	{
		end 1 2
		for i in {1..20}; do
			echo "xfrm policy add dst 10.50.$i.0/$((24 + i % 9)) dir out priority $i action block"
			echo "xfrm policy add src 10.0.0.0/$((8 + i)) dst 10.51.$i.0/24 dir out action block"
			echo "xfrm policy add src fd00::/$((40 + i)) dst fd50:$i::/64 dir out action block"
			echo "xfrm policy add src 10.0.0.1 dst 10.52.0.$i dir out action block"
			echo "xfrm state add src 10.0.0.1 dst 10.53.0.$i proto esp spi $((5000 + i)) $gcm"
		done
		echo 'xfrm policy add dst 10.50.9.0/24 proto icmp dir out priority 1 action allow'
		echo 'route add default via 10.0.0.2'
		echo 'route add ::/0 via fd00::2'
	} | ip -force -batch -
	{
		end 2 1
		echo 'route add local 10.48.0.0/12 dev lo'
	} | ip -n peer -force -batch -
}

use() {
	local state='src 10.0.0.1 dst 10.54.0.1 proto esp spi 6000' events

	exec {events}< <(exec ip xfrm monitor acquire expire)
	local monitor=$!
	traffic -c 2 -s 1200 tcp:fd11::2
	traffic -c 2 -s 5000 {tcp,udp}:{10.{11..13}.0.2,fd{12,13}::2}
	traffic -c 1 udp:10.{50.9.1,51.7.1,52.0.13,52.0.99} ping:10.50.9.1 udp:fd50:7::1
	ip -force -batch - <<-END | grep -v -e lastused -e 'add 20' -e 'sel src 10'
		xfrm policy set hthresh4 24 24 hthresh6 64 64
		xfrm policy add dst 10.50.0.0/16 dir out priority 50 index 8001 limit time-hard 900
		xfrm policy update dst 10.50.0.0/16 dir out priority 60 flag icmp
		xfrm policy add src fd00::/16 dst fd50::/16 dir out priority 70
		xfrm policy add dst 10.55.0.0/16 dir fwd ptype sub mark 3 mask 7 \
			tmpl proto comp level use tmpl proto esp
		xfrm policy get dst 10.55.0.0/16 dir fwd ptype sub mark 3 mask 7
		xfrm policy get index 8001 dir out
		xfrm policy delete index 8001 dir out
		xfrm policy delete src fd00::/16 dst fd50::/16 dir out
		xfrm policy flush ptype sub
		xfrm policy set hthresh4 32 32 hthresh6 128 128
		xfrm policy setdefault fwd block
		xfrm policy getdefault
		xfrm policy setdefault fwd accept
		xfrm state allocspi src 10.0.0.1 dst 10.54.0.1 proto esp min 6000 max 6000
		xfrm state update $state $gcm encap espinudp 4500 4500 0.0.0.0 output-mark 4
		xfrm state update $state $gcm encap espinudp 4501 4500 0.0.0.0 limit time-soft 900
		xfrm state delete $state
		xfrm state get src 10.0.0.1 dst 10.53.0.17 proto esp spi 5017
		xfrm state add src fd00::1 dst fd00::9 proto route2 mode ro coa fd00::8
		xfrm state add src fd00::1 dst fd00::9 proto hao mode ro coa fd00::8
		link set t11 type xfrm dev veth0 if_id 19
		link set t11 type xfrm dev veth0 if_id 11
		link set t12 type vti local 10.0.0.1 remote 10.0.0.2 key 12 fwmark 1
		link set t13 type vti6 local fd00::1 remote fd00::2 key 13 fwmark 1
		link add twin type xfrm if_id 11
		xfrm state add $state $gcm limit packet-soft 1 limit packet-hard 2
		xfrm policy add dst 10.54.0.1 dir out tmpl proto esp
	END
	ip xfrm state deleteall dst fd00::9
	ip xfrm state add $state $gcm
	ip xfrm policy add dst 10.54.0.1 dir out

	# The state runs out after two packets, and the kernel asks for another.
	quietly traffic -b -c 4 -w 1 udp:10.54.0.1 || :
	quietly traffic -c 1 -w 1 udp:10.54.0.1 udp:10.54.0.1 || :
	timeout 10 grep -m 1 -o '^.*acquire proto esp' <&$events
	kill $monitor
	exec {events}<&-
	ip -force -batch - <<-END
		xfrm policy delete dst 10.54.0.1 dir out
		xfrm policy count
		xfrm state deleteall dst 10.54.0.1
	END
	quietly ip -s xfrm policy
	quietly ip -s xfrm state
	quietly ip -s -d link show
	quietly cat /proc/net/xfrm_stat
}

destroy() {
	ip -force -batch - <<-END
		link del t11
		link del t12
		link del t13
		xfrm policy flush
		xfrm state flush
		xfrm policy count
		xfrm state count
	END
	peer_down
}
