# Simulated SCSI devices: a disk with protection information and errors, a tape and a CD drive.
# options: SCSI_DEBUG BLK_DEV_SD CHR_DEV_SG
# packages: sg3-utils mt-st

driver=/sys/bus/pseudo/drivers/scsi_debug

# Adds a host with one device of a type, and finds its node of a class.
plug() {
	echo "$1" >$driver/ptype
	echo 1 >$driver/add_host
	await find_device "$2"
}

find_device() {
	local found=(/sys/bus/pseudo/devices/adapter*/host*/target*/*/$1)
	device=${found%/*/*} node=/dev/${found##*/}
	found=("$device"/scsi_generic/*)
	generic=/dev/${found##*/}
	[[ -e $node && -e $generic ]]
}

unplug() { echo -1 >$driver/add_host; }

disk() {
	plug 0 'block/sd*'
	blockops $node fill all
	sg_inq $generic | grep -E 'Vendor|Peripheral'
	sg_readcap -l "/dev/bsg/${device##*/}"
	quietly sg_modes -a $node
	quietly sg_logs -a $generic
	quietly sg_vpd -a $generic
	quietly sg_opcodes $generic
	quietly sg_scan -x $generic
	sg_get_lba_status -b $generic
	sg_verify -c 8 $generic
	sg_dd if=$generic of=- bs=512 count=512 bpt=128 dio=1 2>/dev/null | cksum
	sgm_dd if=$generic of=copy bs=512 count=512 time=0 2>&1
	sgp_dd if=copy of=$generic bs=512 count=512 thr=2 2>&1
	sg_reset -d $generic
	sg_turs $generic &>/dev/null || true
	echo 'write through' >"$device/scsi_disk/${device##*/}/cache_type"
	echo writesame_16 >"$device/scsi_disk/${device##*/}/provisioning_mode"
	echo 4 >"$device/queue_depth"
	echo 1 >"$device/rescan"
	blockops $node discard read

	# A medium error at a known sector, and then a command that is never answered.
	echo 2 >$driver/opts
	dd if=$node of=/dev/null bs=512 skip=4660 count=1 iflag=direct 2>&1 | grep -o 'error reading'
	echo 1 >"$device/timeout"
	echo 4 >$driver/opts
	echo 3 >$driver/every_nth
	dd if=$node bs=4k count=3 iflag=direct status=none | cksum
	echo 0 >$driver/every_nth
	echo 0 >$driver/opts
	echo 30 >"$device/timeout"
	grep -rs '' "$device/" "$device"/../../scsi_host $driver/ >/dev/null || true

	echo 1 >"$device/delete"
	echo '- - -' | quietly tee /sys/bus/pseudo/devices/adapter*/host*/scsi_host/*/scan
	await find_device 'block/sd*'
	blockops $node read
	unplug
}

use() {
	local device node generic
	modprobe -a sd_mod sg
	modprobe scsi_debug add_host=0 dev_size_mb=8 delay=0 lbpu=1 lbpws=1 dif=1 guard=1
	disk

	modprobe st && plug 1 'scsi_tape/nst*[0-9]'
	mt-st -f $node status 2>&1 | grep -v "$node"
	mt-st -f $node stoptions buffer-writes async-writes
	mt-st -f $node rewind
	unplug

	modprobe sr_mod && plug 5 'block/sr*'
	blockdev --getsize64 --getro $node 2>&1 | grep -o '[^:]*$'
	sg_prevent -a $node
	quietly cat /proc/sys/dev/cdrom/info
	unplug
}
