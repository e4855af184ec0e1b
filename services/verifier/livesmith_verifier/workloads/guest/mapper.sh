# What the workloads of device mapper share. A device NAME is $ID-NAME, and its node is $dm-NAME.

export DM_DISABLE_UDEV=1
dm=/dev/mapper/$ID

# Reads lines of NAME TABLE. The targets of a table have commas between them.
create() {
	local name table devices=
	while read -r name table; do devices+="$ID-$name,,,,$table;"; done
	dmsetup create --concise "${devices%;}"
}

# Cuts a device into parts, each given as NAME:MEGABYTES.
slice() {
	local each start=0 sectors lines=
	for each in "${@:2}"; do
		sectors=$((${each#*:} * 2048))
		lines+="${each%:*} 0 $sectors linear $1 $start"$'\n'
		start=$((start + sectors))
	done
	create <<<"${lines%$'\n'}"
}

# each COMMAND NAME... runs a command of dmsetup on the devices, in their order.
each() {
	local names=("${@:2}")
	dmsetup $1 "${names[@]/#/$ID-}"
}

# As each, but without device numbers in the output.
show() { each "$@" | sed -E 's/\b[0-9]+:[0-9]+\b/DEVICE/g'; }

message() { dmsetup message "$ID-$1" 0 "${@:2}"; }

reload() { dmsetup reload "$ID-$1" --table "$2" && dmsetup resume "$ID-$1"; }

has_status() { [[ $(dmsetup status "$ID-$1") =~ $2 ]]; }
