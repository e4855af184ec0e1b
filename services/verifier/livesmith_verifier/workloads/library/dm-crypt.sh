# The targets that encrypt and authenticate: crypt, integrity, and verity with error correction.
# options: DM_CRYPT DM_VERITY DM_INTEGRITY BLK_DEV_LOOP
# packages: dmsetup cryptsetup-bin
. /livesmith/mapper.sh

key=000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f

make() {
	disk=$(loop_device 32)
	slice "$disk" a:2 b:2 c:4 d:4 e:4 data:1 hashes:1 parity:1
	blockops "$dm-data" fill
	root=$(veritysetup format --salt=00 --data-blocks=64 "--fec-device=$dm-parity" \
		--no-superblock "$dm-data" "$dm-hashes" | awk '/^Root hash/ { print $3 }')
	# One block goes bad, which the parity makes up for.
	dd if=/dev/zero "of=$dm-data" bs=4k seek=9 count=1 oflag=direct status=none
	verity="0 512 verity 1 $dm-data $dm-hashes 4096 4096 64 0 sha256 $root 00"
	create <<-END
		crypt 0 4096 crypt aes-xts-plain64 $key 0 $dm-a 0 2 allow_discards sector_size:4096
		journal 0 2048 integrity $dm-c 0 4 J 3 internal_hash:crc32c allow_discards \
			journal_sectors:1024
		tags 0 2048 integrity $dm-d 0 28 D 1 block_size:4096
		sealed 0 2048 crypt capi:gcm(aes)-random $key 0 $dm-tags 0 2 integrity:28:aead \
			sector_size:4096
	END
	blockops "$dm-crypt" fill "$dm-journal" fill "$dm-sealed" fill
	dmsetup create -r "$ID-verity" --table "$verity 9 ignore_zero_blocks \
		use_fec_from_device $dm-parity fec_roots 2 fec_blocks 65 fec_start 0"
}

use() {
	blockops "$dm-crypt" all "$dm-journal" direct discard read "$dm-sealed" read \
		"$dm-verity" read
	head -c 4096 "$dm-a" | cksum
	each suspend crypt journal
	message crypt key wipe
	message crypt key set $key
	each resume crypt journal

	create <<-END
		essiv 0 4096 crypt aes-cbc-essiv:sha256 $key 0 $dm-b 0 2 no_read_workqueue \
			no_write_workqueue
		bitmap 0 2048 integrity $dm-e 0 4 B 1 internal_hash:crc32c
	END
	dmsetup create -r "$ID-strict" --table "$verity 1 check_at_most_once"
	blockops "$dm-essiv" fill read "$dm-bitmap" fill read "$dm-strict" read
	show table crypt journal sealed verity bitmap
	show status strict journal
	each remove essiv bitmap strict
}

destroy() {
	blockops "$dm-crypt" read "$dm-journal" read
	each remove verity sealed tags journal crypt a b c d e data hashes parity
	losetup -d "$disk"
}
