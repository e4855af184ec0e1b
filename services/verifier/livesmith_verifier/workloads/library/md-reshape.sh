# md arrays that change their level and size, are scrubbed, and keep a journal or a parity log.
# options: MD_RAID0 MD_RAID1 MD_RAID10 MD_RAID456 BLK_DEV_LOOP
# packages: mdadm
. /livesmith/arrays.sh

array=md$((4 * N))

build() { md -C /dev/$array --run "$@" && blockops /dev/$array fill direct; }

settle() {
	await is_whole $array
	state $array
	blockops /dev/$array read
}

scrub() {
	echo "$1" >/sys/block/$array/md/sync_action
	settle
}

use() {
	add_disks 5
	build -e 0.90 -l 1 -n 2 -z 1024 ./disk{1,2}
	md --grow /dev/$array --size=2048 --assume-clean
	await is_whole $array
	md --grow /dev/$array --bitmap=internal
	md --grow /dev/$array --bitmap=none
	md /dev/$array --add ./disk3 --replace ./disk1
	await grep -q faulty "/sys/block/$array/md/dev-${disks[1]#/dev/}/state"
	await md /dev/$array --remove ./disk1
	scrub repair
	echo raid5 >/sys/block/$array/md/level
	md /dev/$array --add ./disk4
	echo 3 >/sys/block/$array/md/raid_disks
	echo reshape >/sys/block/$array/md/sync_action
	settle
	md --stop /dev/$array

	build -e 1.2 -l 0 -n 2 -c 32 ./disk{1,2}
	blockops /dev/$array discard
	echo raid10 >/sys/block/$array/md/level
	md /dev/$array --add ./disk{3,4}
	await is_whole $array
	scrub check
	md --stop /dev/$array

	build -e 1.2 -l 6 -n 4 -c 16 -z 1024 --write-journal ./disk5 ./disk{1,2,3,4}
	await is_whole $array
	echo write-back >/sys/block/$array/md/journal_mode
	blockops /dev/$array direct
	md /dev/$array --fail ./disk{1,2}
	blockops /dev/$array read
	md --stop /dev/$array

	build -e 1.2 -l 5 -n 3 -c 16 -z 1024 -k ppl --assume-clean ./disk{1,2,3}
	md --readonly /dev/$array
	md --readwrite /dev/$array
	md --stop /dev/$array
	build -e 1.2 -l linear -n 2 ./disk{1,2}
	md --grow /dev/$array --add ./disk5
	md --stop /dev/$array
	losetup -d "${disks[@]}"
}
