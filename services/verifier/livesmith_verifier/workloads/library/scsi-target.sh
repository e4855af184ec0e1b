# The SCSI target's backstores, seen as local disks, with reservations and ALUA.
# options: LOOPBACK_TARGET TCM_IBLOCK TCM_FILEIO BLK_DEV_SD BLK_DEV_LOOP CONFIGFS_FS
# packages: sg3-utils
. /livesmith/lio.sh

printf -v portal '%s/loopback/naa.5001405%09d/tpgt_1' $target "$N"
stores=("$target"/core/{iblock,fileio,rd_mcp}_$N/disk)

export_store() {
	mkdir "$portal/lun/lun_$1"
	ln -s "${stores[$1]}" "$portal/lun/lun_$1/store"
}

withdraw() {
	rm "$portal/lun/lun_$1/store"
	rmdir "$portal/lun/lun_$1"
}

make() {
	modprobe -a tcm_loop target_core_iblock target_core_file sd_mod sg
	# The target keeps its reservations in a file, as seen from the initial root.
	mkdir -p "/proc/1/root$(<$target/dbroot)/pr"
	backing=$(loop_device 4)
	backstore iblock "udev_path=$backing"
	backstore fileio fd_dev_name=/work/file,fd_dev_size=4194304,fd_buffered_io=1
	backstore rd_mcp rd_pages=512
	settings "${stores[0]}/attrib" emulate_tpu=1 emulate_tpws=1
	settings "${stores[1]}/attrib" emulate_tpu=1 emulate_tpws=1
	mkdir -p "$portal" "${stores[0]}/alua/other"
	settings "${stores[0]}/alua/other" tg_pt_gp_id=5 alua_access_state=1
	settings "$portal" nexus=naa.5001405999999999
	address=$(<"$portal/address")
	export_store 0
	export_store 1
	await find_disk "$address:1"
	file=$disk
	await find_disk "$address:0"
	block=$disk
	blockops "$block" fill "$file" fill
}

use() {
	blockops "$block" all reserve "$file" direct discard read
	sg_persist -n -o -I -S 7 "$block"
	sg_persist -n -o -R -K 7 -T 5 "$block"
	sg_persist -n -r "$block" | tail -n +2
	sg_persist -n -c "$block"
	quietly sg_persist -n -s "$block"
	grep -rs '' "${stores[0]}" "$portal" >/dev/null || true
	sg_persist -n -o -G -K 7 -S 0 "$block"
	sg_raw "$block" 16 00 00 00 00 00 # RESERVE
	sg_raw "$block" 17 00 00 00 00 00 # RELEASE
	echo other >"$portal/lun/lun_0/alua_tg_pt_gp"
	sg_turs "$block" &>/dev/null || true # takes the news of the change
	quietly sg_rtpg "$block"
	echo default_tg_pt_gp >"$portal/lun/lun_0/alua_tg_pt_gp"
	sg_modes -a "$file" | cksum
	quietly sg_vpd -a "$file"
	sg_luns -q "$block"
	sg_write_same -l 3000 -n 2 "$file"
	sg_compare_and_write -i /dev/zero -l 3000 "$file"
	sg_reset -N -d "$file"

	export_store 2
	await find_disk "$address:2"
	blockops "$disk" fill read "$file" read
	withdraw 2
}

destroy() {
	blockops "$block" read
	withdraw 0
	withdraw 1
	rmdir "$portal" "${portal%/*}" "${stores[0]}/alua/other" "${stores[@]}" "${stores[@]%/*}"
	losetup -d "$backing"
}
