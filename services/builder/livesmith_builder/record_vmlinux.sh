# Sourced by kpatch-build in place of hooks.sh, for a run that has no patch. It records what
# kpatch-build would read from vmlinux for every patch, and ends where a build starts to compile.

# Only ever used to find the version banner in vmlinux.
strings() {
	echo "$LS_BANNER"
}

verify_patch_files() { :; }
apply_patches() { :; }
remove_patches() { :; }

# The search for struct sizes needs no member, and nothing that is inside a function.
readelf() {
	if [[ $1 == -wi ]]; then
		command readelf --debug-dump=info,no-follow-links --dwarf-depth=2 "$2" |
			grep -B1 DW_AT_byte_size
	else
		command readelf "$@"
	fi
}

eval "stock_$(declare -f find_special_section_data)"
find_special_section_data() {
	stock_find_special_section_data &&
		env | grep '^[A-Z_]*_STRUCT_SIZE=[0-9]*$' >"$LS_JOB/struct-sizes" &&
		readelf -s --wide "$VMLINUX" >"$LS_JOB/symtab" &&
		printf %s "$KCFLAGS -ffile-prefix-map=$DATADIR=kpatch" >"$LS_JOB/cflags"
	exit
}
