# The NVMe target and host over TCP on loopback, with two paths, digests and discovery.
# options: NVME_TARGET_TCP NVME_TCP BLK_DEV_LOOP CONFIGFS_FS
# packages: nvme-cli

target=/sys/kernel/config/nvmet
name=nqn.2014-08.org.example:$ID
subsystem=$target/subsystems/$name port=$target/ports/$N
printf -v uuid '00000000-0000-4000-8000-%010d' "$N"

settings() {
	local directory=$1 each
	for each in "${@:2}"; do echo "${each#*=}" >"$directory/${each%%=*}"; done
}

# The kernel reconnects from the initial namespace, so that is where both ends are.
connect() {
	local options=transport=tcp,traddr=127.0.0.1,trsvcid=$((4400 + N)),nqn=$name
	in_initial_net bash -c 'exec 3<>/dev/nvme-fabrics; echo -n "$0" >&3; head -1 <&3' \
		"$options,hostnqn=$name-host,hostid=${uuid}00,keep_alive_tmo=120,$1" >answer
	[[ $(<answer) =~ instance=([0-9]+) ]] && controller=/sys/class/nvme/nvme${BASH_REMATCH[1]}
}

# Sets $disk to the device of a namespace.
find_disk() {
	local each
	for each in /sys/block/nvme*; do
		disk=/dev/${each##*/}
		[[ -e $disk && $(<"$each/uuid") = ${uuid}0$1 ]] && return
	done 2>/dev/null
	return 1
}

make() {
	modprobe -a nvmet-tcp nvme-tcp
	in_initial_net ip link set lo up
	backing=$(loop_device 4)
	truncate -s 4M file
	mkdir "$subsystem"{,/namespaces/{1,2}} "$port"{,/referrals/other} "$target/hosts/$name-host"
	settings "$subsystem" attr_serial=1234 attr_model=scratch attr_cntlid_min=5
	settings "$subsystem/namespaces/1" "device_path=$backing" "device_uuid=${uuid}01" enable=1
	settings "$subsystem/namespaces/2" device_path=/work/file "device_uuid=${uuid}02" \
		buffered_io=1 enable=1
	settings "$port" addr_trtype=tcp addr_adrfam=ipv4 addr_traddr=127.0.0.1 \
		addr_trsvcid=$((4400 + N)) param_inline_data_size=8192
	ln -s "$target/hosts/$name-host" "$subsystem/allowed_hosts/"
	in_initial_net ln -s "$subsystem" "$port/subsystems/"
	connect nr_io_queues=2,queue_size=32
	kept=$controller
	await find_disk 2
	blockops "$disk" fill
	await find_disk 1
	blockops "$disk" fill
}

use() {
	local node=/dev/${kept##*/}
	find_disk 2
	blockops "$disk" direct discard read
	find_disk 1
	blockops "$disk" all
	in_initial_net nvme discover -t tcp -a 127.0.0.1 -s $((4400 + N)) -q "$name-host" \
		-I "${uuid}00" | grep subnqn
	quietly nvme smart-log "$node"
	quietly nvme error-log "$node" -e 2
	nvme get-feature "$node" -f 7

	# A second path carries the I/O while the first is reset, and then goes.
	connect duplicate_connect,hdr_digest,data_digest,nr_io_queues=1,nr_write_queues=1
	echo round-robin >"/sys/block/${disk#/dev/}/device/iopolicy"
	settings "$port/ana_groups/1" ana_state=non-optimized ana_state=optimized
	blockops "$disk" direct read
	echo 1 >"$kept/reset_controller"
	blockops "$disk" read
	grep -rs '' "$kept/" "$subsystem" "$port" >/dev/null || true
	echo 1 >"$controller/delete_controller"
	echo "$(<"$kept/state")"
}

is_gone() { ! find_disk "$1"; }

destroy() {
	echo 1 >"$subsystem/namespaces/1/revalidate_size"
	echo 0 >"$subsystem/namespaces/2/enable"
	await is_gone 2
	echo 1 >"$kept/delete_controller"
	rm "$port/subsystems/$name" "$subsystem/allowed_hosts/$name-host"
	rmdir "$subsystem"{/namespaces/{1,2},} "$port"{/referrals/other,} "$target/hosts/$name-host"
	losetup -d "$backing"
}
