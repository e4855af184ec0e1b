# WireGuard peers over IPv4 and IPv6, with many allowed addresses, new keys and roaming.
# options: WIREGUARD VETH
# packages: wireguard-tools

# A key that differs from the others in one character.
key() { echo "AAA${1}AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="; }

end() {
	cat <<-END
		link add wg0 up type wireguard
		address add 10.11.0.$1/16 dev wg0
		address add fd11::$1/64 dev wg0 nodad
	END
}

make() {
	local letter i=0
	peer_up
	end 1 | ip -force -batch -
	end 2 | ip -n peer -force -batch -
	(umask 077; key B >near; key C >far; key D >shared)
	near=$(wg pubkey <near) far=$(wg pubkey <far)
	{
		printf '%s\n' '[Interface]' "PrivateKey=$(<near)" ListenPort=51820 FwMark=5 '[Peer]' \
			"PublicKey=$far" "PresharedKey=$(<shared)" AllowedIPs=10.11.0.2/32,fd11::2/128 \
			Endpoint=10.0.0.2:51820
		for letter in {a..h}; do
			echo -e '[Peer]\nPublicKey=\c'
			key $letter
			echo "AllowedIPs=10.11.$((++i)).0/24,10.11.0.$((i * 16))/28,fd11:$i::/$((32 + i))"
		done
	} >configuration
	wg setconf wg0 configuration
	in_peer wg set wg0 private-key far listen-port 51820 \
		peer "$near" preshared-key shared allowed-ips 10.11.0.1/32,fd11::1/128
	traffic -w 15000 -c 1 ping:10.11.0.2
}

use() {
	traffic -c 2 -s 20000 {tcp,udp}:{10.11.0.2,fd11::2}
	wg set wg0 listen-port 51821 peer "$far" endpoint '[fd00::2]:51820' persistent-keepalive 1
	traffic -b -c 16 udp:10.11.0.2
	traffic -c 1 ping:10.11.3.1 ping:10.11.99.1

	# A new peer takes addresses from an old one, which gets them back.
	wg set wg0 peer "$(key z)" allowed-ips 10.11.2.0/24,10.11.0.0/20,fd11::/16 endpoint 10.0.0.9:9
	wg show wg0 allowed-ips
	wg set wg0 listen-port 51820 peer "$(key z)" remove \
		peer "$(key b)" allowed-ips 10.11.2.0/24,10.11.0.32/28,fd11:2::/34 \
		peer "$far" endpoint 10.0.0.2:51820 persistent-keepalive 0

	# A device whose socket stays behind when it moves to another namespace.
	ip link add brief up type wireguard
	wg set brief private-key shared peer "$(key y)" allowed-ips 0.0.0.0/0 endpoint 10.0.0.2:9 \
		persistent-keepalive 5
	ip link set brief netns peer
	ip -n peer link del brief
}

destroy() {
	wg setconf wg0 /dev/null
	wg show wg0 peers
	ip link del wg0
	peer_down
}
