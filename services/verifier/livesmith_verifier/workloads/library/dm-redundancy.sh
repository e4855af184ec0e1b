# The targets that keep several copies or paths: mirror, raid and multipath.
# options: DM_MIRROR DM_RAID DM_MULTIPATH BLK_DEV_LOOP
# packages: dmsetup
. /livesmith/mapper.sh

make() {
	disk=$(loop_device 32)
	slice "$disk" log:1 left:2 right:2 m0:1 d0:2 m1:1 d1:2 m2:1 d2:2
	truncate -s 2M shared
	paths=("$(losetup -f --show shared)" "$(losetup -f --show shared)")
	raid="0 8192 raid raid5_ls 3 32 region_size 512 3 $dm-m0 $dm-d0 $dm-m1 $dm-d1 $dm-m2 $dm-d2"
	create <<-END
		mirror 0 4096 mirror disk 2 $dm-log 256 2 $dm-left 0 $dm-right 0 1 handle_errors
		raid $raid
		paths 0 4096 multipath 1 queue_if_no_path 0 2 1 service-time 0 1 2 ${paths[0]} 1 1 \
			queue-length 0 1 1 ${paths[1]} 1
	END
	blockops "$dm-mirror" fill "$dm-raid" fill "$dm-paths" fill
	await has_status mirror ' 16/16 '
	await has_status raid ' AAA .* idle '
}

use() {
	blockops "$dm-mirror" all "$dm-right" read "$dm-raid" direct read "$dm-paths" all reserve
	message paths fail_path "${paths[0]}"
	blockops "$dm-paths" read
	message paths reinstate_path "${paths[0]}"
	message paths switch_group 1
	reload raid "$raid"
	create <<<"bios 0 4096 multipath 2 queue_mode bio 0 1 1 round-robin 0 2 1 $dm-left 1 \
		$dm-right 1"
	blockops "$dm-bios" read
	show table mirror raid bios
	show status mirror bios
	quietly each status raid paths
	quietly each table paths
	each remove bios
}

destroy() {
	message raid check
	await has_status raid ' AAA .* idle 0'
	blockops "$dm-mirror" read "$dm-raid" read "$dm-paths" read
	each remove mirror raid paths log left right m0 d0 m1 d1 m2 d2
	losetup -d "$disk" "${paths[@]}"
}
