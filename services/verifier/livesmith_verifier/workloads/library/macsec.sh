# MACsec channels with each cipher, replay protection, a change of keys, and statistics.
# options: MACSEC VETH DUMMY

key=0123456789abcdef0123456789abcdef

# Device N is in the network 10.N.0.0/24.
end() {
	local own=$1 other=$2 n secret numbers
	local settings=(
		[11]='encrypt on replay on window 32'
		[12]='cipher gcm-aes-256 icvlen 12 encrypt off validate check'
		[13]='cipher gcm-aes-xpn-128 encrypt on replay on window 32'
	)
	for n in "${!settings[@]}"; do
		secret=$key numbers='pn 1'
		[ $n != 12 ] || secret=$key$key
		[ $n != 13 ] || numbers="xpn 4294967000 salt ${key:8} ssci 1"
		cat <<-END
			link add m$n link veth$((own - 1)) up type macsec port $n ${settings[n]}
			macsec add m$n tx sa 0 $numbers on key 0$own $secret
			macsec add m$n rx port $n address 02:00:00:00:00:0$other
			macsec add m$n rx port $n address 02:00:00:00:00:0$other sa 0 $numbers on \
				key 0$other $secret
			address add 10.$n.0.$own/24 dev m$n
		END
	done
}

make() {
	modprobe macsec
	peer_up
	end 1 2 | ip -force -batch -
	end 2 1 | ip -n peer -force -batch -
}

use() {
	local sender='port 11 address 02:00:00:00:00:01'

	traffic -c 2 -s 6000 {tcp,udp}:10.{11..13}.0.2
	ip -n peer macsec add m11 rx $sender sa 1 pn 1 on key 07 $key
	ip -force -batch - <<-END
		macsec add m11 tx sa 1 pn 1 on key 07 $key
		macsec add m11 tx sa 1 pn 1 on key 07 $key
		link set m11 type macsec encodingsa 1
	END
	traffic udp:10.11.0.2
	ip -force -batch - <<-END | scrub PN
		link set m11 type macsec encodingsa 0
		macsec del m11 tx sa 1
		macsec set m11 tx sa 1 pn 50 off
		macsec del m11 tx sa 1
		macsec offload m11 mac
		link add under address 02:00:00:00:20:01 up type dummy
		link add brief link under up type macsec port 77
		macsec add brief rx sci 88 on
		macsec add brief rx sci 88 sa 2 pn 9 on key 09 $key
		macsec set brief rx sci 88 off
		link set brief promisc on address 02:00:00:00:20:02
		link set under mtu 1300
		macsec show brief
		macsec del brief rx sci 88
		link del under
		macsec show m12
	END
	ip -n peer -force -batch - <<-END
		macsec set m11 rx $sender sa 1 off
		macsec del m11 rx $sender sa 1
	END
	quietly ip -s -d link show type macsec
}

destroy() {
	printf '%s\n' 'link del m'{11..13} 'macsec show' | ip -force -batch -
	peer_down
}
