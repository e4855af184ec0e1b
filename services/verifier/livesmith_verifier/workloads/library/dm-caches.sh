# The cache, writecache and era targets, which are flushed, resized and reloaded from their metadata.
# options: DM_CACHE DM_WRITECACHE DM_ERA BLK_DEV_LOOP
# packages: dmsetup
. /livesmith/mapper.sh

make() {
	disk=$(loop_device 48)
	slice "$disk" meta:4 fast:2 slow:8 log:4 behind:2 eras:4 tracked:2 old:4 small:1 large:2
	cache="cache $dm-meta $dm-fast $dm-slow 64 2 metadata2"
	create <<-END
		cache 0 8192 $cache writeback smq 0
		writes 0 4096 writecache s $dm-behind $dm-log 4096 2 high_watermark 50
		era 0 4096 era $dm-eras $dm-tracked 128
		through 0 4096 cache $dm-old $dm-small $dm-large 128 1 writethrough default 0
	END
	blockops "$dm-cache" fill "$dm-writes" fill "$dm-era" fill "$dm-through" fill
}

use() {
	blockops "$dm-cache" all "$dm-writes" all "$dm-era" direct read "$dm-through" direct read
	message cache migration_threshold 4096
	message writes flush
	message era checkpoint
	message era take_metadata_snap
	message era drop_metadata_snap
	reload cache "0 8192 $cache writeback smq 0"
	each suspend writes era through
	each resume writes era through
	show table cache writes era through
	quietly each status cache writes era through
}

destroy() {
	reload cache "0 16384 $cache writeback cleaner 0"
	await has_status cache ' 0 [0-9] metadata2'
	reload cache "0 16384 $cache passthrough smq 0"
	message cache invalidate_cblocks 0-8
	blockops "$dm-cache" fill read
	message writes flush_on_suspend
	each remove cache writes era through
	blockops "$dm-slow" read "$dm-behind" read "$dm-large" read
	each remove meta fast slow log behind eras tracked old small large
	losetup -d "$disk"
}
