# Virtual servers with every scheduler and way of forwarding, persistence and the sync daemons.
# options: IP_VS IP_VS_RR IP_VS_IPV6 IP_VS_PROTO_TCP IP_VS_PROTO_UDP VETH TUN
# packages: ipvsadm iptables

SCHEDULERS=(rr wrr lc wlc fo ovf lblc lblcr dh sh mh sed nq)

make() {
	peer_up
	frames up
	modprobe -a ip_tables ip_vs_ftp
	ROUND=0
	ip -force -batch - <<-EOF
		address flush dev veth0
		address add 10.8.0.1/24 dev veth0
		address add 10.5.0.1/32 dev lo
		address add fd05::1/128 dev lo
	EOF
	ip -n peer -batch - <<<$'address flush dev veth1\naddress add 10.8.0.2/24 dev veth1'
	local i
	{
		for i in "${!SCHEDULERS[@]}"; do
			echo "-A -u 10.5.0.1:$((100 + i)) -s ${SCHEDULERS[i]} -o"
			echo "-a -u 10.5.0.1:$((100 + i)) -r 10.1.0.2:80 -m -w 2 -x 900 -y 10"
			echo "-a -u 10.5.0.1:$((100 + i)) -r 10.1.0.3:80 -m -w 0"
		done
		cat <<-EOF
			-A -t 10.5.0.1:80 -s wlc -p 900 -M 255.255.255.0
			-a -t 10.5.0.1:80 -r 10.1.0.2:80 -m
			-A -t [fd05::1]:80 -s sh -b sh-fallback,sh-port
			-a -t [fd05::1]:80 -r [fd01::2]:80 -m
			-A -u 10.5.0.1:53 -s mh -b mh-fallback,mh-port
			-a -u 10.5.0.1:53 -r 10.1.0.2:53 -m
			-A -u [fd05::1]:53 -s lblcr
			-a -u [fd05::1]:53 -r [fd01::2]:53 -m
			-A --sctp-service 10.5.0.1:80 -s rr
			-a --sctp-service 10.5.0.1:80 -r 10.1.0.2:80 -m
			-A -u 10.5.0.1:5060 -s rr -p 900 --pe sip
			-a -u 10.5.0.1:5060 -r 10.1.0.2:5060 -m
			-A -t 10.5.0.1:21 -s rr
			-a -t 10.5.0.1:21 -r 10.1.0.2:21 -m
			-A -f 7 -s rr
			-a -f 7 -r 10.1.0.2 -g
			-A -u [fd05::1]:200 -s rr
			-a -u [fd05::1]:200 -r [fd01::2]:200 -g
			-A -u 10.5.0.1:201 -s rr
			-a -u 10.5.0.1:201 -r 10.1.0.2 -i
			-A -u [fd05::1]:201 -s rr
			-a -u [fd05::1]:201 -r [fd01::2]:201 -i
			-A -u 10.5.0.1:202 -s rr
			-a -u 10.5.0.1:202 -r 10.1.0.2 -i --tun-type gue --tun-port 6080 --tun-remcsum
			-A -u [fd05::1]:202 -s rr
			-a -u [fd05::1]:202 -r [fd01::2]:202 -i --tun-type gre --tun-csum
			-A -u 10.5.0.1:204 -s rr
			-A -t 10.5.0.1:205 -s rr
			-a -t 10.5.0.1:205 -r 10.1.0.1:5001 -m
		EOF
	} | ipvsadm -R
	ipvsadm --set 900 900 900
	sysctl -q net.ipv4.vs.{conntrack,expire_nodest_conn,expire_quiescent_template,schedule_icmp}=1 \
		net.ipv4.vs.sync_threshold='0 1'
	iptables-legacy-restore <<-EOF
		*mangle
		-A PREROUTING -p udp --dport 200 -j MARK --set-mark 7
		-A POSTROUTING -m ipvs --vaddr 10.5.0.1 --vport 53 --vmethod MASQ -j TTL --ttl-set 9
		COMMIT
	EOF
	ipvsadm --start-daemon master --mcast-interface veth0 --syncid 1 --sync-maxlen 200
	in_peer ipvsadm --start-daemon backup --mcast-interface veth1 --syncid 1
}

text() {
	local i
	printf raw,hex=
	for ((i = 0; i < ${#1}; i++)); do
		printf %02x "'${1:i:1}"
	done
}

synchronised() {
	in_peer grep -q '^UDP.* 0A050001 0035' /proc/net/ip_vs_conn_sync
}

use() {
	local v4=ip,dst=10.5.0.1 v6=ip6,dst=fd05::1 port=$((20000 + ROUND++))
	frames send -f <<-EOF
		$(printf "port%d $v4 udp,dport=%d data\n" {100..112}{,})
		syn4 $v4 tcp,flags=2,seq=100
		synack4 eth,tap=1 ip tcp,flags=0x12,seq=500,ack=101
		data4 $v4 tcp,seq=101,ack=501 data
		too-big4 $v4 icmp,type=3,code=4,rest=1400 ip,back=1,src=10.5.0.1 tcp
		reset4 $v4 tcp,flags=0x14,seq=133,ack=501
		syn6 $v6 tcp,flags=2,seq=100
		synack6 eth,tap=1 ip6 tcp,flags=0x12,seq=500,ack=101
		data6 $v6 tcp,seq=101,ack=501 data
		too-big6 $v6 icmp6,type=2,rest=1400 ip6,back=1,src=fd05::1 tcp
		reset6 $v6 tcp,flags=0x14,seq=133,ack=501
		query4 $v4 udp,dport=53 data
		answer4 eth,tap=1 ip udp,sport=53 data
		large4 eth,split=1000 $v4 udp,dport=53 data,len=2400
		error4 eth,tap=1 ip icmp,type=3,code=3,rest=0 ip,back=1 udp,dport=53 data
		query6 $v6 udp,dport=53 data
		answer6 eth,tap=1 ip6 udp,sport=53 data
		error6 eth,tap=1 ip6 icmp6,type=1,code=4,rest=0 ip6,back=1 udp,dport=53 data
		init $v4 sctp raw,hex=010000140000000700010000000a000a00000001
		abort eth,tap=1 ip sctp,tag=7 raw,hex=06000004
		invite $v4 udp,dport=5060 $(text $'INVITE sip:a SIP/2.0\r\nCall-ID: 7\r\n\r\n')
		direct4 $v4 udp,dport=200 data
		direct6 $v6 udp,dport=200 data
		ipip $v4 udp,dport=201 data
		ip6ip6 $v6 udp,dport=201 data
		gre $v6 udp,dport=202 data
		no-server $v4 udp,dport=204 data
	EOF
	frames send -q -f <<-EOF
		gue $v4 udp,dport=202 data
		over-mtu4 $v4,df=1 udp,dport=201 data,len=1472
		over-mtu6 $v6 udp,dport=201 data,len=1452
		last-hop $v4,ttl=1 udp,dport=200 data
		ftp-syn $v4 tcp,sport=$port,dport=21,flags=2,seq=100
		ftp-synack eth,tap=1 ip tcp,sport=21,dport=$port,flags=0x12,seq=500,ack=101
		ftp-ack $v4 tcp,sport=$port,dport=21,seq=101,ack=501
		ftp-pasv $v4 tcp,sport=$port,dport=21,seq=101,ack=501 $(text $'PASV\r\n')
		ftp-port $v4 tcp,sport=$port,dport=21,seq=107,ack=501 $(text $'PORT 10,0,0,2,23,1\r\n')
		ftp-227 eth,tap=1 ip tcp,sport=21,dport=$port,seq=501,ack=127 \
			$(text $'227 Entering Passive Mode (10,1,0,2,23,2)\r\n')
	EOF
	traffic -n . -p 205 -l 5001 tcp:10.5.0.1
	await synchronised

	# Servers are reweighted, removed and brought back, and a scheduler is exchanged.
	local i
	{
		for i in {100..112}; do
			echo "-e -u 10.5.0.1:$i -r 10.1.0.2:80 -m -w 2 -x 900 -y 10"
			echo "-d -u 10.5.0.1:$i -r 10.1.0.3:80"
			echo "-a -u 10.5.0.1:$i -r 10.1.0.3:80 -m -w 0"
		done
		printf '%s\n' '-A -t 10.5.0.1:22 -s lblc' '-a -t 10.5.0.1:22 -r 10.1.0.4 -m' \
			'-E -t 10.5.0.1:22 -s mh' '-D -t 10.5.0.1:22' '-Z'
	} | ipvsadm -R
	ipvsadm -S -n | sort
	ipvsadm -L --timeout
	quietly cat /proc/net/ip_vs{,_conn,_stats,_stats_percpu,_app}
}

destroy() {
	ipvsadm -L --daemon
	ipvsadm --stop-daemon master
	in_peer ipvsadm --stop-daemon backup
	ip link set tap1 down
	ipvsadm -C
	ipvsadm -S
	peer_down
	frames down
}
