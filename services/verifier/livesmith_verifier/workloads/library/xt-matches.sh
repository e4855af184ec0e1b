# Every iptables and ip6tables match, counting packets in the legacy tables and through nft_compat.
# options: IP_NF_IPTABLES IP6_NF_IPTABLES IP_NF_MANGLE IP6_NF_MANGLE NFT_COMPAT NF_CONNTRACK TUN
# packages: iptables conntrack nfacct

BOTH='
-p tcp --sport 1024: --dport 80 --tcp-flags SYN,ACK SYN
-p tcp --tcp-option 4
-p tcp -m tcpmss --mss 1400:1500
-p tcp -m ecn --ecn-tcp-ece --ecn-tcp-cwr
-m ecn --ecn-ip-ect 2
-p udp ! --dport 53:55
-p udplite -m multiport --ports 80,90:100
-p sctp --dport 80 --chunk-types any INIT,DATA:BE
-p sctp --chunk-types only ABORT
-p sctp --chunk-types all COOKIE_ECHO
-p dccp --dport 80 --dccp-types REQUEST
-p dccp --dccp-option 32
-p esp -m esp --espspi 256
-m addrtype --src-type UNICAST ! --dst-type LOCAL
-m addrtype --dst-type LOCAL --limit-iface-in
-m bpf --bytecode "4,48 0 0 9,21 0 1 6,6 0 0 1,6 0 0 0"
-m cluster --cluster-total-nodes 2 --cluster-local-nodemask 3 --cluster-hash-seed 1
-m comment --comment text -m cpu ! --cpu 4000 -m devgroup --src-group 0
-m connbytes --connbytes 3: --connbytes-dir both --connbytes-mode packets
-m connbytes --connbytes 100: --connbytes-dir original --connbytes-mode avgpkt
-m connlabel --label 2 --set
-p udp --dport 53 -m connlimit --connlimit-upto 1000 --connlimit-mask 24
-m connmark --mark 0 -m mark --mark 0/0xff
-m conntrack --ctstate NEW,RELATED
-m conntrack --ctproto tcp --ctorigdstport 80 --ctstatus ASSURED --ctdir REPLY --ctexpire 1:999999
-m state --state ESTABLISHED
-m dscp --dscp 10
-m tos --tos 0x28/0xff
-m helper --helper ftp
-m length --length 100:1000
-m limit --limit 1000/second --limit-burst 1000
-m mac --mac-source 02:00:00:00:01:02
-m nfacct --nfacct-name seen
-m pkttype --pkt-type multicast
-m policy --dir in --pol none
-m quota --quota 900000000
-m rpfilter --validmark
-m rpfilter --loose --accept-local --invert
-m socket --nowildcard
-m statistic --mode random --probability 1
-m statistic --mode nth --every 1 --packet 0
-m string --algo bm --string defgh --from 20 --to 200
-m string --algo kmp --icase --string XYZAB
-m time --datestart 2000-01-01 --weekdays 1,2,3,4,5,6,7
-m u32 --u32 "0>>22&0x3C@0&0xFFFF=53:55"
'
IPV4='
-s 10.0.0.0/24 ! -d 10.0.0.1 -i tap+ ! -f
-p icmp --icmp-type port-unreachable
-p ah -m ah --ahspi 500:600
-p 108 -m ipcomp --ipcompspi 2
-m ttl --ttl-lt 2
-m iprange --src-range 10.0.0.1-10.0.0.9 ! --dst-range 10.0.0.1-10.0.0.9
-m conntrack --ctorigsrc 10.0.0.2 --ctrepldst 10.0.0.0/24
'
IPV6='
-s fd00::/64 ! -d fd00::1 -i tap+
-p icmpv6 --icmpv6-type echo-request
-p mh --mh-type 0:3
-m hl --hl-eq 1
-m iprange --src-range fd00::1-fd00::9
-m ah --ahspi 500:600
-m eui64
-m frag --fragid 1 --fragmore
-m hbh --hbh-opts 1:4
-m dst --dst-len 8 --dst-opts 30:2
-m ipv6header --soft --header hop,dst
-m rt --rt-type 0 --rt-segsleft 0 --rt-0-res --rt-0-addrs fd09::1
-m rt --rt-type 0 --rt-0-addrs fd09::1 --rt-0-not-strict
-m srh --srh-segs-left-eq 0 --srh-tag 7 --srh-lsid fd01::2/128
'

# table NAME MATCHES: NAME tells apart the lists that the matches keep.
table() {
	local match
	echo '*mangle'
	while read -r match; do
		[[ $match ]] && echo "-A PREROUTING $match"
	done <<<"$BOTH$2"
	cat <<-EOF
		-A PREROUTING -m recent --name $1 --set --rsource
		-A PREROUTING -m recent --name $1 --update --seconds 900 --reap --hitcount 3 --rttl
		-A PREROUTING -p esp -m recent --name $1 --remove
		-A PREROUTING -m hashlimit --hashlimit-name $1 --hashlimit-upto 1000/s \
			--hashlimit-burst 500 --hashlimit-mode srcip,dstport --hashlimit-srcmask 24
		-A PREROUTING -m hashlimit --hashlimit-name $1b --hashlimit-above 9mb/s \
			--hashlimit-mode dstip --hashlimit-htable-expire 100 --hashlimit-htable-gcinterval 500
		-A OUTPUT -p udp -m owner --uid-owner 0 --gid-owner 0-9 --suppl-groups --socket-exists
		-A OUTPUT -p udp -m cgroup ! --cgroup 7
		-A OUTPUT -p udp -m cgroup --path /
		COMMIT
	EOF
}

make() {
	modprobe -a ip{,6}_tables
	frames up
	nfacct add seen
	table l4 "$IPV4" | iptables-legacy-restore
	table l6 "$IPV6" | ip6tables-legacy-restore
	table n4 "$IPV4" | iptables-nft-restore
	table n6 "$IPV6" | ip6tables-nft-restore
}

use() {
	local list tool
	for list in l4 l6 n4 n6; do
		echo / >/proc/net/xt_recent/$list
		echo +10.9.0.1 >/proc/net/xt_recent/$list
	done
	quietly frames send
	traffic -n . -c 1 udp:10.0.0.1 udp:fd00::1
	for tool in ip{,6}tables-{legacy,nft}; do
		$tool -t mangle -L -Z -n -v -x 2>&1 | awk '/^ +[0-9]/ { print ++rule ":", $1, $2 }'
	done
	cut -d ' ' -f 1-3 /proc/net/xt_recent/l[46] | sort
	quietly cat /proc/net/ip{,6}t_hashlimit/l? /proc/net/ip{,6}_tables_{names,matches,targets}
	quietly nfacct list reset
	conntrack -F 2>/dev/null
}

destroy() {
	local tool
	nfacct del seen
	for tool in ip{,6}tables-{legacy,nft}; do
		$tool -t mangle -F
	done
	await nfacct del seen 2>/dev/null
	ls /proc/net/xt_recent
	frames down
}
