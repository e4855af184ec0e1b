# For the workloads that use nftables and connection tracking.

# Runs each line of its input as a transaction of its own, and goes on after a refusal.
nft_lines() { nft -i 2>&1 | sed '/termcap database/d; /dumb terminal/d'; }

# Lists the connections that conntrack's options select, without their timeouts and use counts.
connections() {
	conntrack -L "$@" 2>/dev/null | sed -E 's/^(\w+ +[0-9]+) [0-9]+/\1/; s/ use=.*//' | sort
}
