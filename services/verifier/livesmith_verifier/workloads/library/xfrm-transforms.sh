# IPsec traffic under ESP, AH and IPComp, in transport, tunnel and BEET modes, over IPv4 and IPv6.
# options: XFRM_USER INET_ESP INET6_ESP INET_AH INET6_AH INET_IPCOMP INET6_IPCOMP VETH
# packages: ethtool

key=0x0123456789abcdef0123456789abcdef
gcm="aead rfc4106(gcm(aes)) ${key}01234567 128"
hmac="auth-trunc hmac(sha256) $key 128"

# Path N protects the traffic of 10.N.0.0/24 and fdN::/64. Its words are a mode, a protocol, and
# the rest of the state. Only a tunnel may cross families, and it runs over the one that follows.
paths=(
	[11]="transport esp $gcm replay-window 128 flag esn"
	[12]="transport ah $hmac replay-window 32"
	[13]="transport comp comp deflate"
	[14]="tunnel4 esp enc cbc(aes) $key $hmac replay-window 64 flag af-unspec tfcpad 600"
	[15]="tunnel6 esp $gcm flag af-unspec"
	[16]="tunnel6 ah $hmac replay-window 64 flag esn af-unspec"
	[17]="beet esp $gcm"
	[18]="tunnel comp comp deflate"
)

protect() {
	local n=$1 family=$2 from=$3 to=$4 direction=$5 mode protocol rest inner outer
	read -r mode protocol rest <<<"${paths[n]}"
	inner="src 10.$n.0.$from dst 10.$n.0.$to"
	[ "$family" = 4 ] || inner="src fd$n::$from dst fd$n::$to"
	case $mode in
	tunnel4) outer="src 10.0.0.$from dst 10.0.0.$to" ;;
	tunnel6) outer="src fd00::$from dst fd00::$to" ;;
	beet) outer=$inner rest+=" sel $inner" ;;
	*) outer=$inner ;;
	esac
	outer+=" proto $protocol spi $n$family$from mode ${mode%[46]} reqid $n$family"
	echo "xfrm state add $outer $rest"
	[ "$protocol$direction" != compin ] || outer+=' level use'
	echo "xfrm policy add $inner dir $direction tmpl $outer"
}

end() {
	local own=$1 other=$2 n family
	for n in "${!paths[@]}"; do
		echo "address add 10.$n.0.$own/24 dev veth$((own - 1))"
		echo "address add fd$n::$own/64 dev veth$((own - 1)) nodad"
		echo "neigh add fd$n::$other lladdr 02:00:00:00:00:0$other dev veth$((own - 1))"
		for family in 4 6; do
			protect "$n" $family "$own" "$other" out
			protect "$n" $family "$other" "$own" in
		done
	done
}

make() {
	modprobe -qa esp4_offload esp6_offload
	peer_up
	end 1 2 | ip -force -batch -
	end 2 1 | ip -n peer -force -batch -
}

use() {
	traffic -c 1 -s 5000 {tcp,udp}:{10.{11..18}.0.2,fd{11..18}::2}
	in_peer ethtool -K veth1 gro on
	quietly ethtool -K veth0 tso off
	traffic -c 1 -s 5000 tcp:{10.{11,14,15,17}.0.2,fd{11,14,15,17}::2}
	traffic -c 1 -s 20 ping:{10.{12,13,18}.0.2,fd{12,13,18}::2}
	in_peer ethtool -K veth1 gro off
	ip xfrm state list reqid 144 | grep -v -e anti-replay -e seq -e lastused -e '^\s*[0-9a-f]\{8\} '
	ip xfrm state count
}

destroy() {
	ip -force -batch - <<-END
		xfrm state flush
		xfrm policy flush
		xfrm state count
		xfrm policy count
	END
	peer_down
}
