# RAID 1, 10 and 5 arrays with bitmaps, whose members fail and come back.
# options: MD_RAID1 MD_RAID10 MD_RAID456 BLK_DEV_LOOP
# packages: mdadm
. /livesmith/arrays.sh

mirror=md$((4 * N)) ten=md$((4 * N + 1)) five=md$((4 * N + 2))

make() {
	local common=(--run --metadata=1.0 --bitmap=internal --bitmap-chunk=128)
	add_disks 8
	md -C /dev/$mirror "${common[@]}" -l 1 -n 2 --write-behind=8 ./disk1 -W ./disk2
	md -C /dev/$ten "${common[@]}" -l 10 -n 3 -c 32 --assume-clean ./disk{3,4,5}
	md -C /dev/$five "${common[@]}" -l 5 -n 3 -c 32 --assume-clean ./disk{6,7,8}
	blockops /dev/$mirror fill /dev/$ten fill /dev/$five fill
	await is_whole $mirror
}

# member ARRAY NUMBER STATE
member() { echo "$3" >"/sys/block/$1/md/dev-${disks[$2]#/dev/}/state"; }

use() {
	local array
	blockops /dev/$mirror all /dev/$ten all /dev/$five direct buffered read
	member $mirror 1 faulty
	member $ten 4 faulty
	member $five 7 faulty
	blockops /dev/$mirror direct read /dev/$ten direct read /dev/$five direct read

	# The bitmap says what has to be copied.
	await member $mirror 1 re-add 2>/dev/null
	await member $ten 4 re-add 2>/dev/null
	await member $five 7 re-add 2>/dev/null
	for array in $mirror $ten $five; do
		await is_whole $array
		state $array
	done
	echo 64 >/sys/block/$five/md/stripe_cache_size
	grep -rs '' /sys/block/{$mirror,$ten,$five}/md /proc/mdstat >/dev/null || true
	md --detail /dev/$five
}

destroy() {
	md --stop /dev/{$mirror,$ten,$five}
	md -A /dev/$five --run ./disk{7,8}
	blockops /dev/$five read ./disk1 read
	md --stop /dev/$five
	losetup -d "${disks[@]}"
}
