# Spare virtio devices that are used, unbound, reset, removed from the PCI bus and found again.
# options: VIRTIO_PCI HW_RANDOM_VIRTIO VIRTIO_BALLOON VIRTIO_CONSOLE
# devices: virtio-rng virtio-balloon virtio-serial

pci_address_of() {
	local device=(/sys/bus/virtio/drivers/$1/virtio*)
	device=$(realpath "$device/..")
	echo "${device##*/}"
}

is_bound() { quietly compgen -G "/sys/bus/virtio/drivers/$1/virtio*"; }

has_port() { grep -qs scratch /sys/class/virtio-ports/*/name; }

use_devices() {
	local port
	await has_port
	port=$(grep -l scratch /sys/class/virtio-ports/*/name)
	port=${port%/name}
	head -c 10000 /dev/zero | dd of="/dev/${port##*/}" oflag=nonblock status=none 2>/dev/null || :
	quietly cat /sys/kernel/debug/virtio-ports/"${port##*/}"
	head -c 300 /dev/hwrng | wc -c
	cut -d. -f1 /sys/class/misc/hw_random/rng_current
}

use() {
	local driver address device lock pci=/sys/bus/pci
	# The devices are shared, so instances take turns.
	exec {lock}>/dev/driver-core.lock
	flock $lock
	use_devices
	for driver in virtio_rng virtio_balloon virtio_console; do
		address=$(pci_address_of $driver)
		device=$pci/devices/$address
		cat "$device"/{vendor,device,class} "$device"/virtio*/{status,modalias}
		head -c 4 "$device/config" | od -An -tx2
		echo change >"$device/uevent"
		echo auto >"$device/power/control"
		echo on >"$device/power/control"
		echo "$address" >$pci/drivers/virtio-pci/unbind
		is_bound $driver || echo "$driver is unbound"
		echo 1 >"$device/enable"
		echo 0 >"$device/enable"
		[ ! -e "$device/reset" ] || echo 1 >"$device/reset"
		echo nothing >"$device/driver_override"
		echo "$address" >$pci/drivers_probe
		is_bound $driver || echo "$driver stays unbound"
		echo >"$device/driver_override"
		echo "$address" >$pci/drivers/virtio-pci/bind
		echo 1 >"$device/remove"
	done
	echo 1 >$pci/rescan
	await is_bound virtio_balloon
	use_devices
	exec {lock}>&-
}
