# What the workloads of the SCSI target share.

target=/sys/kernel/config/target

settings() {
	local directory=$1 each
	for each in "${@:2}"; do echo -n "${each#*=}" >"$directory/${each%%=*}"; done
}

# backstore KIND PARAMETERS makes $target/core/KIND_$N/disk.
backstore() {
	local store=$target/core/$1_$N/disk
	mkdir -p "$store"
	settings "$store" "control=$2" enable=1 "wwn/vpd_unit_serial=$N-${#1}" wwn/product_id=scratch
}

# Sets $disk and $device for the SCSI address, which may be a pattern.
find_disk() {
	local found=(/sys/bus/scsi/devices/$1/block/*)
	device=${found%/block/*} disk=/dev/${found##*/}
	[[ -e $disk && $(<"$found/size") != 0 ]]
}
