# What the workloads of md share.

export MDADM_NO_UDEV=1 MDADM_NO_SYSTEMCTL=1

# Makes disks of 4 MB, with the links disk1, disk2 and so on to them.
add_disks() {
	local i
	disks=()
	for ((i = 1; i <= $1; i++)); do
		disks[i]=$(loop_device 4)
		ln -sf "${disks[i]}" disk$i
	done
}

# Its messages name devices, whose numbers vary.
md() { mdadm "$@" &>/dev/null; }

is_whole() { [ "$(<"/sys/block/$1/md/sync_action") $(<"/sys/block/$1/md/degraded")" = 'idle 0' ]; }

state() {
	local file
	for file in level raid_disks degraded chunk_size consistency_policy mismatch_cnt; do
		echo "$file $(<"/sys/block/$1/md/$file")"
	done
}
