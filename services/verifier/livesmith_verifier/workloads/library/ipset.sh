# IP sets of every type, with timeouts, counters and comments, used by iptables and swapped in use.
# options: IP_SET IP_SET_HASH_NET IP_SET_BITMAP_IP IP_SET_LIST_SET NETFILTER_XT_SET IP_NF_MANGLE TUN
# packages: ipset iptables

MAC=02:00:00:00:00:02
# Each line: a type, what iptables looks up, an element that some packets match, and a range to add.
# A and B stand for the two hosts, and NET for their prefix length.
HASHES=(
	'hash:ip src A 10.7.0.1-10.7.0.200'
	'hash:ip,mark src,src A,0 10.7.0.0/29,5'
	"hash:ip,mac src,src A,$MAC 10.7.0.1,$MAC"
	'hash:ip,port dst,dst B,udp:53 10.7.0.0/30,tcp:1-4'
	'hash:ip,port,ip src,dst,dst A,tcp:80,B 10.7.0.0/30,sctp:1-2,10.8.0.1'
	'hash:ip,port,net src,dst,dst A,udp:53,B/NET 10.7.0.0/31,udp:1-2,10.8.0.1-10.8.0.9'
	'hash:net src A/NET 10.7.0.1-10.7.3.77'
	'hash:net,net src,dst A/NET,B/NET 10.7.0.1-10.7.0.6,10.8.0.1-10.8.0.6'
	'hash:net,port dst,dst B/NET,tcp:80 10.7.0.1-10.7.0.6,udplite:1-2'
	'hash:net,port,net src,dst,dst A/NET,tcp:80,B/NET 10.7.0.1-10.7.0.3,1-2,10.8.0.1-10.8.0.3'
	'hash:net,iface src,src A/NET,tap0 10.7.0.1-10.7.0.6,tap1'
)
EXTRAS='timeout 0 counters comment skbinfo'

element() {
	local text=${1//NET/$4}
	text=${text/A/$2}
	ELEMENT=${text/B/$3}
}

make() {
	modprobe -a ip{,6}_tables
	frames up
	local i type lookup sample range rules4= rules6=
	for i in "${!HASHES[@]}"; do
		read -r type lookup sample range <<<"${HASHES[i]}"
		echo "create h$i $type hashsize 64 bucketsize 2 $EXTRAS"
		echo "create s$i $type family inet6 $EXTRAS"
		element "$sample" 10.0.0.2 10.1.0.2 24
		echo "add h$i $ELEMENT comment kept skbmark 0x7/0xff skbprio 1:2 skbqueue 0"
		echo "add h$i $range"
		element "$sample" fd00::2 fd01::2 64
		echo "add s$i $ELEMENT"
		rules4+="-A PREROUTING -m set --match-set h$i $lookup"$'\n'
		rules6+="-A PREROUTING -m set --match-set s$i $lookup"$'\n'
	done >sets
	ipset restore <<-EOF
		$(<sets)
		add h6 10.0.0.3 nomatch
		create macs hash:mac $EXTRAS
		add macs $MAC
		create learnt hash:ip netmask 24 timeout 900 maxelem 2 forceadd
		create addresses bitmap:ip range 10.0.0.0/24 $EXTRAS
		add addresses 10.0.0.2-10.0.0.9 comment kept
		create networks bitmap:ip range 10.0.0.0/8 netmask 16
		add networks 10.1.0.0/16
		create stations bitmap:ip,mac range 10.0.0.0/24 timeout 0 counters
		add stations 10.0.0.2,$MAC
		add stations 10.0.0.3
		create ports bitmap:port range 1-1024 $EXTRAS
		add ports 53-55
		create all list:set size 8 $EXTRAS
		add all macs
		add all addresses before macs
		add all h0 after macs comment last
	EOF
	iptables-legacy-restore <<-EOF
		*mangle
		$rules4
		-A PREROUTING -m set --match-set macs src
		-A PREROUTING -m set --match-set addresses src --packets-lt 999999 ! --update-counters
		-A PREROUTING -m set --match-set networks dst
		-A PREROUTING -m set --match-set stations src,src
		-A PREROUTING -m set --match-set ports dst
		-A PREROUTING -m set --match-set all src --return-nomatch
		-A PREROUTING -j SET --add-set learnt src --exist --timeout 600
		-A PREROUTING -p esp -j SET --del-set learnt src
		-A PREROUTING -p gre -j SET --add-set all dst
		-A PREROUTING -p gre -j SET --del-set all dst
		-A FORWARD -j SET --map-set h0 src --map-mark --map-prio --map-queue
		-A FORWARD -m mark --mark 7
		COMMIT
	EOF
	printf '*mangle\n%sCOMMIT\n' "$rules6" | ip6tables-legacy-restore
}

use() {
	quietly frames send
	iptables-legacy -t mangle -L -Z -n -v -x | grep -E '^ +[0-9]' | tr -s ' '
	ip6tables-legacy -t mangle -L -Z -n -v -x | grep -E '^ +[0-9]' | tr -s ' '

	# Delete and add again, fill and swap a second set, and leave elements to expire.
	local i type lookup sample range
	for i in "${!HASHES[@]}"; do
		read -r type lookup sample range <<<"${HASHES[i]}"
		element "$sample" fd00::2 fd01::2 64
		printf '%s\n' "del h$i $range" "add h$i $range" "del s$i $ELEMENT" "add s$i $ELEMENT"
	done >changes
	ipset -exist restore <<-EOF
		$(<changes)
		create spare hash:ip hashsize 64 $EXTRAS
		add spare 10.6.0.0/23
		swap spare h0
		swap spare h0
		rename spare gone
		del all h0
		add all h0 after macs comment last
		add all gone
		del all gone
		flush gone
		destroy gone
		del ports 54
		add ports 54
		del stations 10.0.0.3
		add stations 10.0.0.3
		create brief hash:net timeout 1
		create briefly bitmap:port range 1-9 timeout 1
		create brief-list list:set timeout 1
		add brief 10.6.0.0/24
		add briefly 1-3
		add brief-list briefly
	EOF
	ipset - <<-EOF
		test h6 10.7.2.1
		test h6 10.0.0.3
		test all macs before h0
		test addresses 10.0.0.10
		add ports 53
		add ports 2000
		destroy macs
		swap h0 s0
		quit
	EOF
	ipset save | grep -v -e brief -e 'add learnt' |
		sed -E 's/ (packets|bytes|initval|hashsize|bucketsize) \w+//g' | sort | cksum
}

destroy() {
	ipset list -terse | grep -E '^(Name|References|Number)' | paste - - - |
		grep -v -e brief -e learnt
	iptables-legacy -t mangle -F
	ip6tables-legacy -t mangle -F
	ipset flush
	await ipset -q destroy
	ipset list
	frames down
}
