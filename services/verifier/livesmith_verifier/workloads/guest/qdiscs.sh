# For the workloads that use queueing disciplines.

# backlogs DEVICE...: each qdisc and class, with the number of packets in it. The classes that a
# qdisc makes up for its flows are left out, since a random hash may name them.
backlogs() {
	local device
	for device; do
		printf '%s show dev %s\n' qdisc "$device" class "$device"
	done | tc -s -batch - | awk '
		/^(qdisc|class)/ { name = $0; gsub(/ (refcnt|direct_packets_stat) [0-9]+/, "", name) }
		/ backlog .* requeues/ && name !~ /^class (sfq|fq_codel|cake|skbprio)/ {
			print name ": " $(NF - 2)
		}'
}
