# Disks in memory: zram with its compressors and a backing device, and a RAM disk.
# options: ZRAM BLK_DEV_RAM BLK_DEV_LOOP

make() {
	modprobe -a zram brd
	backing=$(loop_device 8)
	number=$(</sys/class/zram-control/hot_add)
	zram=/sys/block/zram$number
	echo "$backing" >"$zram/backing_dev"
	echo 8M >"$zram/disksize"
	echo 4M >"$zram/mem_limit"
	# A RAM disk comes into being when its node is first opened.
	mknod ram b 1 $((100 + N))
	blockops "/dev/zram$number" fill ./ram fill
}

use() {
	local brief algorithm
	blockops "/dev/zram$number" all ./ram all
	echo all >"$zram/idle"
	echo idle >"$zram/writeback"
	echo 1 >"$zram/compact"
	blockops "/dev/zram$number" read fill
	quietly cat "$zram"/{mm_stat,io_stat,bd_stat,debug_stat,backing_dev} \
		"/sys/kernel/debug/zram/zram$number/block_state"

	brief=$(</sys/class/zram-control/hot_add)
	for algorithm in lz4 zstd; do
		echo $algorithm >"/sys/block/zram$brief/comp_algorithm"
		echo 2M >"/sys/block/zram$brief/disksize"
		blockops "/dev/zram$brief" zeros fill read
		echo 1 >"/sys/block/zram$brief/reset"
	done
	echo "$brief" >/sys/class/zram-control/hot_remove
}

destroy() {
	blockops "/dev/zram$number" read
	echo 1 >"$zram/reset"
	echo "$(<"$zram/mm_stat")"
	echo "$number" >/sys/class/zram-control/hot_remove
	losetup -d "$backing"
}
