# A USB gadget that is plugged into its own machine: a serial port, a disk and a network card.
# options: USB_DUMMY_HCD USB_CONFIGFS_ACM USB_CONFIGFS_MASS_STORAGE USB_CONFIGFS_NCM
# options: USB_ACM USB_STORAGE USB_NET_CDC_NCM BLK_DEV_SD

gadget=/sys/kernel/config/usb_gadget/$ID
functions=(acm.0 mass_storage.0 ncm.0)

# Sets $port and $disk, once the host has found all three functions.
is_found() {
	local serial device
	serial=$(grep -lsx "$ID" /sys/bus/usb/devices/*/serial) || return
	device=${serial%/serial}
	port=("$device"/*/tty/*) disk=("$device"/*/host*/target*/*/block/*)
	port=/dev/${port##*/} disk=/dev/${disk##*/}
	[[ -c $port && -b $disk && -e $device/${device##*/}:1.3/driver ]] &&
		blockdev --getsz "$disk" &>/dev/null
}

exchange() {
	exec {host_end}<>"$port" {gadget_end}<>"/dev/ttyGS$(<"$gadget/functions/acm.0/port_num")"
	stty raw -echo <&"$host_end"
	stty raw -echo <&"$gadget_end"
	echo 'to the gadget' >&"$host_end"
	timeout 10 head -n 1 <&"$gadget_end"
	echo 'to the host' >&"$gadget_end"
	timeout 10 head -n 1 <&"$host_end"
}

# The controller is shared, so instances take turns at it.
use() {
	local each lock
	modprobe --all dummy_hcd libcomposite cdc_acm cdc_ncm usb-storage sd_mod
	exec {lock}<"${gadget%/*}"
	flock "$lock"
	echo 0 >/sys/module/usb_storage/parameters/delay_use
	truncate -s 2M image
	mkdir -p "$gadget"/{strings/0x409,configs/c.1} "${functions[@]/#/$gadget/functions/}"
	echo 0x1209 >"$gadget/idVendor"
	echo 1 >"$gadget/idProduct"
	echo "$ID" >"$gadget/strings/0x409/serialnumber"
	echo /work/image >"$gadget/functions/mass_storage.0/lun.0/file"
	for each in "${functions[@]}"; do ln -s "$gadget/functions/$each" "$gadget/configs/c.1"; done
	echo dummy_udc.0 >"$gadget/UDC"
	if await is_found; then
		cat /sys/class/udc/dummy_udc.0/{state,current_speed}
		blockops "$disk" fill read
		# A subshell is no session leader, so neither end becomes its terminal.
		(exchange)
	else
		echo 'the host did not find it'
	fi
	echo >"$gadget/UDC"
	await test ! -e "$disk"
	rm "${functions[@]/#/$gadget/configs/c.1/}"
	rmdir "${functions[@]/#/$gadget/functions/}" "$gadget"/{strings/0x409,configs/c.1,}
	exec {lock}<&-
}
