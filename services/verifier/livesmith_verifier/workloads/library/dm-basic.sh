# Device mapper's tables, suspension and statistics, and its simple targets.
# options: BLK_DEV_DM BLK_DEV_LOOP
# packages: dmsetup
. /livesmith/mapper.sh

make() {
	disk=$(loop_device 32)
	slice "$disk" a:2 b:2 c:2 d:2 log:8
	create <<-END
		stripe 0 8192 striped 2 64 $dm-a 0 $dm-b 0
		top 0 4096 linear $dm-stripe 0,4096 1024 zero,5120 1024 error
	END
	blockops "$dm-top" fill
}

use() {
	quietly message top @stats_create - /4 2 precise_timestamps histogram:1000,1000000 program
	blockops "$dm-top" all
	quietly message top @stats_print_clear 0
	message top @stats_set_aux 0 note
	message top @stats_list
	message top @stats_delete 0
	each suspend stripe
	reload stripe "0 8192 striped 2 64 $dm-a 0 $dm-b 0"

	create <<-END
		delay 0 4096 delay $dm-c 0 1 $dm-c 0 2
		flakey 0 4096 flakey $dm-d 0 0 60 5 corrupt_bio_byte 1 r 255 0
		switch 0 4096 switch 2 128 0 $dm-top 0 $dm-stripe 0
		half 0 4096 unstriped 2 64 0 $dm-stripe 0
		logged 0 4096 log-writes $dm-c $dm-log
	END
	message switch set_region_mappings 0:1 :0 R2,4
	message logged mark here
	blockops "$dm-delay" direct "$dm-flakey" fill read "$dm-switch" read "$dm-half" limits \
		"$dm-logged" direct discard
	show table top stripe delay flakey switch half logged
	quietly each status stripe delay switch logged
	dmsetup rename "$ID-half" "$ID-renamed"
	dmsetup reload "$ID-renamed" --table '0 8 zero'
	each clear renamed
	quietly each deps top
	quietly dmsetup ls
	quietly dmsetup targets
	quietly dmsetup measure "$ID-top"
	each remove delay flakey switch renamed logged
}

destroy() {
	blockops "$dm-top" read
	exec {held}<"$dm-top"
	each 'remove --deferred' top
	exec {held}<&-
	each 'remove --retry' stripe a b c d log
	losetup -d "$disk"
}
