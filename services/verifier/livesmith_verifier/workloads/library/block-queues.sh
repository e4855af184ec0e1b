# I/O schedulers, queue settings and cgroup I/O control, on a null_blk disk with memory behind it.
# options: BLK_DEV_NULL_BLK BLK_CGROUP CONFIGFS_FS

config=/sys/kernel/config/nullb/$ID
group=/sys/fs/cgroup/$ID

settings() {
	local directory=$1 each
	for each in "${@:2}"; do echo "${each#*=}" >"$directory/${each%%=*}"; done
}

in_group() { (echo 0 >"$group/$1/cgroup.procs" && exec "${@:2}"); }

make() {
	modprobe null_blk nr_devices=0
	mkdir "$config"
	settings "$config" size=16 memory_backed=1 discard=1 cache_size=1 submit_queues=2 \
		poll_queues=1 hw_queue_depth=8 irqmode=2 completion_nsec=200000 power=1
	name=$ID
	[ -e "/sys/block/$name" ] || name=nullb$(<"$config/index")
	disk=/dev/$name queue=/sys/block/$name/queue number=$(<"/sys/block/$name/dev")
	echo +io +memory >/sys/fs/cgroup/cgroup.subtree_control
	mkdir -p "$group"/{heavy,slow}
	echo +io +memory >"$group/cgroup.subtree_control"
	echo bfq >"$queue/scheduler"
	echo "$number wbps=20000000 riops=2000" >"$group/slow/io.max"
	echo "$number enable=1 ctrl=user rpct=95 rlat=50000 wpct=95 wlat=50000 min=50 max=200" \
		>/sys/fs/cgroup/io.cost.qos
	echo "$number ctrl=user model=linear rbps=99000000 wbps=50000000 wrandiops=3000" \
		>/sys/fs/cgroup/io.cost.model
	blockops "$disk" fill
}

use() {
	settings "$group/heavy" "io.weight=$number 300" io.bfq.weight=300 "io.bfq.weight=$number 200"
	in_group slow ionice -c 3 blockops "$disk" direct >slow.out &
	in_group heavy ionice -c 1 blockops "$disk" read buffered discard
	wait
	echo "$(<slow.out)"
	cut -d' ' -f2- "$group/slow/io.max" "$group"/heavy/io.{,bfq.}weight
	quietly cat "$group"/*/io.{stat,pressure} /sys/fs/cgroup/io.{stat,cost.*} /proc/diskstats

	settings "$queue" scheduler=kyber iosched/read_lat_nsec=1000000 nr_requests=6
	blockops "$disk" direct
	settings "$queue" scheduler=mq-deadline iosched/fifo_batch=4 nr_requests=32 \
		max_sectors_kb=32 wbt_lat_usec=5000 rq_affinity=2 read_ahead_kb=64 io_timeout=60000
	blockops "$disk" direct limits
	settings "$config" submit_queues=1 submit_queues=2 badblocks=+1-2
	blockops "$disk" read
	settings "$config" badblocks=-1-2
	grep -rs '' "/sys/block/$name/" "/sys/kernel/debug/block/$name" >/dev/null || true
	settings "$queue" scheduler=none wbt_lat_usec=-1 scheduler=bfq iosched/slice_idle=2
	echo "$(<"$queue/scheduler")"
}

destroy() {
	blockops "$disk" read
	rmdir "$group/slow"
	echo 0 >"$config/power"
	rmdir "$config" "$group"/{heavy,}
	[ -e "$disk" ] || echo the disk is gone
}
