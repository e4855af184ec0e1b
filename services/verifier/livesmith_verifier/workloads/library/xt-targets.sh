# The iptables and ip6tables targets, in every legacy table and then through nft_compat.
# options: IP_NF_RAW IP6_NF_RAW IP_NF_MANGLE IP6_NF_MANGLE IP_NF_NAT IP6_NF_NAT NFT_COMPAT TUN
# packages: iptables conntrack

# rules 4|6 NEIGHBOUR NETWORK
rules() {
	cat <<-EOF
		*raw
		-A PREROUTING -p udp --dport 54 -j CT --notrack
		-A PREROUTING -p udp --dport 1005 -j NOTRACK
		-A PREROUTING -p sctp -j CT --zone 4 --ctevents new,destroy --expevents new
		-A PREROUTING -p dccp -j CT --zone-orig mark
		-A PREROUTING -p tcp --dport 443 -j CT --helper ftp
		-A PREROUTING -p udp --dport 1006 -j TRACE
		COMMIT
		*mangle
		:marks -
		-A PREROUTING -j marks
		-A marks -j MARK --set-xmark 0x10/0xf0
		-A marks -j CONNMARK --save-mark --nfmask 0xff --ctmask 0xff
		-A marks -j CONNMARK --or-mark 0x100
		-A marks -j CONNMARK --restore-mark
		-A marks -m mark --mark 0x110 -j DSCP --set-dscp 12
		-A marks -j CONNSECMARK --save
		-A marks -j CONNSECMARK --restore
		-A marks -j HMARK --hmark-tuple src,dst,sport,dport,proto --hmark-mod 8 --hmark-rnd 1
		-A marks -j HMARK --hmark-tuple ct,src,dst --hmark-mod 8 --hmark-rnd 1 --hmark-offset 8
		-A marks -p esp -j RETURN
		-A marks -j RATEEST --rateest-name rate$1 --rateest-interval 250ms --rateest-ewmalog 500ms
		-A marks -m rateest --rateest rate$1 --rateest-gt --rateest-bps 1gbit -j DROP
		-A marks -j IDLETIMER --timeout 1 --label ${ID}_$1
		-A marks -j IDLETIMER --timeout 900 --label ${ID}_alarm$1 --alarm
		-A marks -j LED --led-trigger-id ${ID}_$1 --led-delay 10 --led-always-blink
		-A FORWARD -p udp -j TOS --set-tos 0x04/0x0c
		-A FORWARD -p tcp --syn -j TCPMSS --set-mss 1200
		-A FORWARD -p tcp --tcp-flags SYN,ACK SYN,ACK -j TCPMSS --clamp-mss-to-pmtu
		-A FORWARD -p tcp -j TCPOPTSTRIP --strip-options sack-permitted,timestamp
		-A FORWARD -p udp --dport 53 -j TEE --gateway $2 --oif tap2
		-A POSTROUTING -p udp -j CHECKSUM --checksum-fill
		-A POSTROUTING -j CLASSIFY --set-class 1:2
		-A OUTPUT -j MARK --set-mark 3
	EOF
	if (($1 == 4)); then
		echo '-A FORWARD -j TTL --ttl-dec 3'
		echo '-A FORWARD -p tcp -j ECN --ecn-tcp-remove'
	else
		echo '-A FORWARD -j HL --hl-inc 3'
		echo '-A POSTROUTING -p udp --dport 1005 -j SNPT --src-pfx fd00::/64 --dst-pfx fd05::/64'
		echo '-A PREROUTING -d fd05::/64 -j DNPT --src-pfx fd05::/64 --dst-pfx fd01::/64'
	fi
	cat <<-EOF
		COMMIT
		*nat
		-A PREROUTING -p udp --dport 1000 -j DNAT --to-destination $2
		-A PREROUTING -p udp --dport 1001 -j REDIRECT --to-ports 53
		-A PREROUTING -p udp --dport 1002 -j NETMAP --to $3
		-A POSTROUTING -p udp --dport 1003 -j SNAT --to-source $2
		-A POSTROUTING -p udp --dport 1004 -j MASQUERADE --to-ports 4000
		COMMIT
		*filter
		:logged -
		-A FORWARD -p udp --dport 56:58 -g logged
		-A FORWARD -p tcp --dport 443 -j logged
		-A FORWARD -p sctp -j AUDIT --type accept
		-A INPUT -p tcp -j REJECT --reject-with tcp-reset
		-A INPUT -j logged
		-A INPUT -j REJECT
		-A logged -j LOG --log-level debug --log-tcp-options --log-ip-options --log-uid \
			--log-tcp-sequence --log-macdecode
		-A logged -j NFLOG --nflog-group 2 --nflog-prefix text --nflog-size 64
		-A logged -j NFQUEUE --queue-balance 2:3 --queue-bypass
		COMMIT
		*security
		-A FORWARD -p udplite -j DROP
		COMMIT
	EOF
}

load() {
	rules 4 10.2.0.2 10.2.0.0/24 | iptables-$1-restore
	rules 6 fd02::2 fd02::/64 | ip6tables-$1-restore
}

send() {
	frames send
	frames send -l 'tcp?-syn' 'udp?' 'icmp?-e*' 'ah?' 'esp?'
	{
		printf 'port%d ip udp,dport=%d data\n' 100{0..5}{,}
		printf 'port%d ip6 udp,dport=%d data\n' 100{0..5}{,}
		echo 'prefix ip6,dst=fd05::fffb:0:0:2 udp,dport=1005 data'
	} | frames send -f
	conntrack -F 2>/dev/null
}

make() {
	modprobe -a ip{,6}_tables
	frames up
	load legacy
}

use() {
	send
	quietly cat /sys/class/xt_idletimer/timers/"$ID"_*
	# Any change replaces the whole table, and carries its counters over.
	iptables-legacy -t mangle -I marks 2 -p gre -j DROP
	iptables-legacy -t mangle -D marks 2
	ip6tables-legacy-restore -n <<<$'*mangle\n-I marks -p gre -j DROP\n-D marks 1\nCOMMIT'
	iptables-legacy -A logged -j logged
}

destroy() {
	local tables
	tables=$(printf '*%s\nCOMMIT\n' raw mangle nat filter security)
	iptables-legacy-save | grep -v '^[#:]'
	iptables-legacy-restore <<<"$tables"
	ip6tables-legacy-restore <<<"$tables"
	load nft
	send
	iptables-nft-restore <<<"$tables"
	ip6tables-nft-restore <<<"$tables"
	frames down
}
