# What the workloads of flash memory share.

# Makes an erased flash device of 8 MB on a loop device, and sets $mtd to its number.
flash_up() {
	local disk
	modprobe block2mtd
	head -c 8M /dev/zero | tr '\0' '\377' >flash
	disk=$(losetup --find --show flash)
	echo "$disk,65536,$ID" >/sys/module/block2mtd/parameters/block2mtd
	mtd=$(sed -n "s/^mtd\([0-9]*\):.*\"$ID\"/\1/p" /proc/mtd)
}
