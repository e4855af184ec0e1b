# Snapshots of both kinds: thin volumes in a pool, and copy-on-write snapshots that are merged.
# options: DM_THIN_PROVISIONING DM_SNAPSHOT BLK_DEV_LOOP
# packages: dmsetup
. /livesmith/mapper.sh

make() {
	disk=$(loop_device 32)
	slice "$disk" meta:4 data:12 real:2 cow:4 spare:4
	blockops "$dm-real" fill
	pool="thin-pool $dm-meta $dm-data 128 8"
	create <<<"pool 0 16384 $pool"
	message pool create_thin 1
	create <<-END
		thin 0 8192 thin $dm-pool 1
		snapshot 0 4096 snapshot $dm-real $dm-cow P 16
		origin 0 4096 snapshot-origin $dm-real
	END
	blockops "$dm-thin" zeros fill
}

use() {
	each suspend thin
	message pool create_snap 2 1
	each resume thin
	message pool create_thin 3
	create <<-END
		clone 0 8192 thin $dm-pool 2
		outside 0 4096 thin $dm-pool 3 $dm-snapshot
		brief 0 4096 snapshot $dm-real $dm-spare N 8 1 discard_zeroes_cow
	END
	blockops "$dm-thin" fill all "$dm-clone" read direct "$dm-outside" read direct \
		"$dm-origin" direct "$dm-snapshot" read buffered "$dm-brief" read discard
	message pool reserve_metadata_snap
	message pool release_metadata_snap
	show table pool thin clone snapshot origin brief
	quietly each status pool thin clone snapshot brief
	each remove clone outside brief
	message pool delete 2
	message pool delete 3
}

destroy() {
	reload pool "0 24576 $pool 2 skip_block_zeroing error_if_no_space"
	message pool set_transaction_id 0 1
	blockops "$dm-thin" read
	each remove thin
	message pool delete 1
	each status pool | cut -d' ' -f4,6-

	# Merging takes the origin back to what it held when the snapshot was made.
	dd if=/dev/zero "of=$dm-origin" bs=64k count=2 oflag=direct status=none
	each remove snapshot
	dmsetup reload "$ID-origin" --table "0 4096 snapshot-merge $dm-real $dm-cow P 16"
	each resume origin
	await has_status origin 'merge 32/8192 32$'
	blockops "$dm-real" read
	each remove origin pool meta data real cow spare
	losetup -d "$disk"
}
