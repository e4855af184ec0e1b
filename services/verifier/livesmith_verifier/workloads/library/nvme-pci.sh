# An NVMe controller on PCI: I/O, passed-through commands, a format, a reset and a new probe.
# options: BLK_DEV_NVME
# packages: nvme-cli
# devices: nvme

find_controller() {
	local each
	for each in /sys/class/nvme/*; do
		[[ -e $each && $(<"$each/transport") = pcie ]] && controller=$each
	done
	disks=("$controller"/nvme*n[123])
	disks=("${disks[@]##*/}")
	disks=("${disks[@]/c+([0-9])/}")
	[[ ${#disks[@]} = 3 && -e /dev/${disks[2]} && $(<"$controller/state") = live ]]
}

use() {
	local controller= disks address node
	shopt -s extglob
	await find_controller
	node=/dev/${controller##*/} address=$(<"$controller/address")
	blockops "/dev/${disks[0]}" fill all reserve
	nvme id-ctrl $node | grep -E '^(vid|sn|nn) '
	quietly nvme smart-log $node
	nvme get-feature $node -f 6
	nvme set-feature $node -f 6 -v 1
	nvme read "/dev/${disks[0]}" -s 0 -c 7 -z 4096 2>&1 | cksum
	nvme write-zeroes "/dev/${disks[1]}" -s 0 -c 7
	nvme flush "/dev/ng${disks[1]#nvme}" -n 2
	nvme read "/dev/${disks[1]}" -s 99999999 -c 0 -z 512

	# Blocks of 4 kB, then blocks with protection information, and back.
	for format in '-l 4' '-l 1 -i 1' '-l 0'; do
		nvme format "/dev/${disks[2]}" --force $format
		blockops "/dev/${disks[2]}" limits direct
	done
	nvme ns-rescan $node
	grep -rs '' "$controller/" /sys/class/nvme-subsystem/*/ >/dev/null || true
	nvme reset $node
	blockops "/dev/${disks[0]}" read

	echo "$address" >/sys/bus/pci/drivers/nvme/unbind
	echo "$address" >/sys/bus/pci/drivers/nvme/bind
	await find_controller
	blockops "/dev/${disks[0]}" read
}
