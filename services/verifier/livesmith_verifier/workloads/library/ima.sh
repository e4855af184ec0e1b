# An IMA policy that measures the files of one owner, and the list of what it measured.
# options: IMA

use() {
	local ima=/sys/kernel/security/ima rule='measure fowner=19999' kind
	# A policy can be written once, and then stays.
	if [ -e $ima/policy ] && mkdir /dev/ima-policy-is-written 2>/dev/null; then
		printf '%s\n' 'dont_measure fsmagic=0x9fa0' \
			"$rule func=BPRM_CHECK mask=MAY_EXEC template=ima-ng" \
			"$rule func=MMAP_CHECK mask=MAY_EXEC pcr=11" \
			"$rule func=FILE_CHECK mask=^MAY_READ uid=0 fsname=tmpfs template=ima-sig" \
			'measure func=KEY_CHECK keyrings=.unused|.other' \
			'hash fowner=19998 func=FILE_CHECK' >$ima/policy
	fi
	cp /bin/true "$ID-program"
	for kind in small large; do
		printf '%s' $kind >"$ID-$kind"
	done
	truncate --size 300k "$ID-large"
	chown 19999 "$ID"-*
	"./$ID-program"
	quietly cat "$ID-small" "$ID-large" "$ID-small"
	echo changed >>"$ID-small"
	quietly cat "$ID-small"
	awk -v own="/$ID-" 'index($5, own) { print $1, $3, $5 ~ /program/ ? "" : $4, $5 }' \
		$ima/ascii_runtime_measurements
	quietly cat $ima/{binary_runtime_measurements,runtime_measurements_count,violations}
}
