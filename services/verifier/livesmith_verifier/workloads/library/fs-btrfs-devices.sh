# btrfs on several devices: RAID profiles, balance, scrub, replace, resize and seeding.
# options: BTRFS_FS BLK_DEV_LOOP
# packages: btrfs-progs

profiles() {
	btrfs filesystem df mnt | cut -d: -f1
}

use() {
	local disks=() i
	mkdir -p mnt
	for i in 0 1 2 3; do disks+=("$(loop_device 400)"); done
	quietly mkfs.btrfs -qf -n 4096 --csum xxhash -d raid1 -m raid1 "${disks[@]::2}"
	mount -o "device=${disks[1]},discard" "${disks[0]}" mnt
	fileops mnt fill
	btrfs -q subvolume snapshot mnt mnt/snapshot
	btrfs quota enable mnt

	btrfs -q device add -K "${disks[2]}" mnt
	btrfs -q balance start --force -dconvert=raid5 -mconvert=raid1c3 mnt &>/dev/null
	profiles
	fileops mnt update
	btrfs scrub start -BR mnt | grep _errors
	btrfs -q replace start -BfK 1 "${disks[3]}" mnt
	btrfs device stats -z mnt | awk '{ errors += $2 } END { print errors, "errors" }'
	btrfs -q balance start -dconvert=raid0,soft -musage=0 mnt
	btrfs balance status mnt
	btrfs -q filesystem resize 2:-16M mnt
	btrfs -q filesystem resize 2:max mnt
	btrfs filesystem label mnt renamed
	quietly btrfs filesystem usage mnt
	grep -rs '' /sys/fs/btrfs/*-*/ >/dev/null || true
	fileops mnt/snapshot read
	umount mnt

	# A read-only seed, and a device that takes over from it.
	quietly mkfs.btrfs -qfK -n 4096 -m single "${disks[0]}"
	mount "${disks[0]}" mnt
	echo seeded >mnt/file
	umount mnt
	btrfstune -S 1 "${disks[0]}"
	mount -o ro "${disks[0]}" mnt
	btrfs -q device add -fK "${disks[1]}" mnt
	mount -o remount,rw mnt
	btrfs -q device remove "${disks[0]}" mnt
	cat mnt/file
	umount mnt
	losetup -d "${disks[@]}"
}
