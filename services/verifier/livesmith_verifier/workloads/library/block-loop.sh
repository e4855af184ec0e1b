# Loop devices with their settings, and GPT and DOS partition tables on them.
# options: BLK_DEV_LOOP
# packages: fdisk

partitions() {
	local each
	for each in /sys/block/${1#/dev/}/loop*p*; do
		echo "partition $(<"$each/partition"): $(<"$each/size") from $(<"$each/start")"
	done
}

make() {
	truncate -s 16M gpt.img dos.img
	sfdisk -q --no-reread --no-tell-kernel gpt.img <<<$'label: gpt\n,2M\n,2M\n,4M'
	sfdisk -q --no-reread --no-tell-kernel dos.img <<<$',2M\n,,E\n,2M\n,2M'
	disk=$(losetup -fP --show gpt.img)
	blockops "${disk}p1" fill
}

use() {
	local brief
	blockops "${disk}p1" all
	addpart "$disk" 4 20480 4096
	addpart "$disk" 5 22000 4096
	resizepart "$disk" 4 8192
	delpart "$disk" 2
	partitions "$disk"
	blockdev --rereadpt --setra 64 --getra --setro --getro --setrw --getbsz "$disk"
	partitions "$disk"

	brief=$(losetup -fP --show dos.img)
	partitions "$brief"
	blockops "${brief}p6" fill read
	losetup -d "$brief"
	brief=$(losetup -f --show -b 4096 -o 1M --sizelimit 2M gpt.img)
	losetup -c "$brief"
	losetup --direct-io=off "$brief"
	losetup -nO OFFSET,SIZELIMIT,RO,DIO,LOG-SEC,BACK-FILE "$brief"
	blockops "$brief" read limits
	losetup -d "$brief"
}

destroy() {
	blockops "${disk}p1" read
	losetup -d "$disk"
}
