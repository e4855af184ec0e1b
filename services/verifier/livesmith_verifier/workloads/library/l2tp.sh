# L2TPv3 tunnels over UDP and IP whose Ethernet sessions have cookies and sequence numbers.
# options: L2TP_V3 L2TP_ETH L2TP_IP VETH

# Session N joins the network 10.N.0.0/24.
end() {
	local own=$1 other=$2 n
	local ports="udp_sport 170$own udp_dport 170$other"
	local tunnels=(
		[11]="encap udp local 10.0.0.$own remote 10.0.0.$other $ports udp_csum on"
		[12]="encap udp local fd00::$own remote fd00::$other ${ports//170/171}"
		[13]="encap ip local 10.0.0.$own remote 10.0.0.$other"
		[14]="encap ip local fd00::$own remote fd00::$other"
	) sessions=(
		[11]='cookie 01020304 peer_cookie 01020304 seq both'
		[12]='l2spec_type none'
		[13]='cookie 0102030405060708 peer_cookie 0102030405060708'
		[14]='seq both'
	)
	for n in "${!tunnels[@]}"; do
		echo "l2tp add tunnel tunnel_id $n peer_tunnel_id $n ${tunnels[n]}"
		echo "l2tp add session name s$n tunnel_id $n session_id $n peer_session_id $n" \
			"${sessions[n]}"
		echo "link set s$n up"
		echo "address add 10.$n.0.$own/24 dev s$n"
	done
}

make() {
	modprobe -a l2tp_eth l2tp_ip l2tp_ip6
	peer_up
	end 1 2 | ip -force -batch -
	end 2 1 | ip -n peer -force -batch -
}

tunnel_is_gone() { [[ $(ip l2tp show tunnel) != *"Tunnel $1,"* ]]; }

use() {
	traffic -c 2 -s 6000 {tcp,udp}:10.{11..14}.0.2
	ip -force -batch - <<-END
		l2tp add tunnel tunnel_id 20 peer_tunnel_id 20 encap udp local 10.0.0.1 remote 10.0.0.2 \
			udp_sport 1800 udp_dport 1800
		l2tp add tunnel tunnel_id 11 peer_tunnel_id 11 encap ip local 10.0.0.1 remote 10.0.0.9
		l2tp add session name brief tunnel_id 20 session_id 21 peer_session_id 21
		l2tp add session name briefer tunnel_id 20 session_id 22 peer_session_id 22
		l2tp add session name twin tunnel_id 13 session_id 14 peer_session_id 14
		link set brief up
		l2tp del session tunnel_id 20 session_id 22
		l2tp show tunnel
		l2tp show session
		l2tp del tunnel tunnel_id 20
	END
	await tunnel_is_gone 20
	modprobe -q l2tp_debugfs && grep -c ^TUNNEL.1 /sys/kernel/debug/l2tp/tunnels
}

destroy() {
	printf 'l2tp del tunnel tunnel_id %s\n' {11..14} | ip -force -batch -
	await tunnel_is_gone 14
	peer_down
}
