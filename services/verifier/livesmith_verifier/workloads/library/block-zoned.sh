# A zoned disk: its zones by themselves, and then under device mapper and btrfs.
# options: BLK_DEV_ZONED BLK_DEV_NULL_BLK CONFIGFS_FS
# packages: dmsetup btrfs-progs

export DM_DISABLE_UDEV=1

use() {
	local config=/sys/kernel/config/nullb/$ID each disk=/dev/$ID
	modprobe null_blk nr_devices=0
	mkdir -p "$config" mnt
	for each in size=160 memory_backed=1 blocksize=4096 zoned=1 zone_size=4 zone_nr_conv=6 \
		zone_max_open=12 zone_max_active=14 power=1; do
		echo "${each#*=}" >"$config/${each%=*}"
	done
	[ -e "$disk" ] || disk=/dev/nullb$(<"$config/index")
	blockops "$disk" fill read zones

	dmsetup create "$ID-linear" --table "0 163840 linear $disk 0"
	blockops "/dev/mapper/$ID-linear" zones
	dmsetup remove "$ID-linear"

	quietly mkfs.btrfs -qf -m single -d single "$disk"
	mount -t btrfs "$disk" mnt
	fileops mnt fill update data direct
	umount mnt
	mount -t btrfs "$disk" mnt
	fileops mnt read
	umount mnt
	rmdir "$config"
}
