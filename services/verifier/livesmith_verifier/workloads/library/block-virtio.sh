# Virtio block and SCSI disks, which are used, unbound from their drivers and probed again.
# options: VIRTIO_BLK SCSI_VIRTIO BLK_DEV_SD
# packages: sg3-utils
# devices: virtio-blk virtio-scsi

find_disks() {
	local each
	block= scsi=
	for each in /sys/block/vd*; do
		[ "$(<"$each/serial")" = scratch ] && block=${each##*/}
	done
	for each in /sys/bus/virtio/drivers/virtio_scsi/virtio*/host*/target*/*/block/*; do
		scsi=${each##*/}
	done
	[[ -b /dev/$block && -b /dev/$scsi ]]
}

probe_again() {
	local driver=/sys/bus/virtio/drivers/$1 device=${2##*/}
	echo "$device" >"$driver/unbind"
	echo "$device" >"$driver/bind"
}

use() {
	local block scsi
	await find_disks || return
	blockops "/dev/$block" fill all "/dev/$scsi" fill all
	echo 'write through' >"/sys/block/$block/cache_type"
	cat "/sys/block/$block/cache_type"
	sg_inq -p 0x80 "/dev/$scsi"
	sg_reset -N -d "/dev/$scsi"
	echo 1 >"/sys/block/$scsi/device/rescan"
	probe_again virtio_blk "$(readlink "/sys/block/$block/device")"
	probe_again virtio_scsi /sys/bus/virtio/drivers/virtio_scsi/virtio*
	await find_disks || return
	blockops "/dev/$block" read "/dev/$scsi" read
}
