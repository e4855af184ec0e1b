# Sourced by kpatch-build once it has defined its own functions. Each override gives the answer
# that the original would, without working out again what is the same for every patch.
# The LS_* variables come from the lines that kpatch_build.py puts before this file.

# Only ever used to find the version banner in vmlinux.
strings() {
	echo "$LS_BANNER"
}

# With IBT, objtool adds them to the linked file, where all of them seem to be its last unit's.
# create-diff-object knows a unit by its local symbols, and would not find that one.
without_padding_symbols() {
	grep -v ' LOCAL .* __pfx_'
}

readelf() {
	if [[ $* == "-s --wide $VMLINUX" ]]; then
		without_padding_symbols <"$LS_FACTS/symtab"
	elif [[ $* == "-s --wide "* ]]; then
		command readelf "$@" | without_padding_symbols
	else
		command readelf "$@"
	fi
}

find_special_section_data() {
	local sizes
	sizes=$(<"$LS_FACTS/struct-sizes") || die "can't find special struct sizes"
	# shellcheck disable=SC2086,SC2163
	export $sizes
}

# Its file is only for running kpatch's tools by hand.
save_env() { :; }

# The original follows Kbuild's .cmd files, which only a full build leaves behind.
find_kobj() {
	local parents
	read -ra parents <<<"${LS_PARENTS[$1]}"
	[[ ${#parents[@]} -gt 0 ]] || die "invalid ancestor for $1"
	KOBJFILE=${parents[0]}
	ERROR_IF_DIFF=
	[[ ${#parents[@]} -eq 1 ]] || ERROR_IF_DIFF="multiple parent matches for $1: ${parents[*]}"
}

# The check of exported symbols runs grep once for each line that it is given.
differing_symvers() {
	cmp -s "$TEMPDIR/Module.symvers" "$BUILDDIR/Module.symvers" ||
		grep -vxFf "$BUILDDIR/Module.symvers" "$TEMPDIR/Module.symvers"
}

# Likewise the check of the module's imports, with awk.
modprobe() {
	command modprobe "$@" |
		awk 'NR == FNR { crc[$2] = $1 ""; next } ($2 in crc) && crc[$2] != $1' \
			"$TEMPDIR/Module.symvers" -
}

# Objects are linked in the order of this listing, and that must not depend on the file system.
find() {
	command find "$@" | sort
}

make() {
	if [[ $PWD -ef $TEMPDIR/patch ]]; then
		link_module "$@"
	elif [[ -n $KPATCH_GCC_TEMPDIR ]]; then
		KCFLAGS=$LS_OBJECT_FLAGS compile_patched "$@"
	else
		echo "$LS_UNCACHED of ${#LS_PARENTS[@]} original objects are not cached;" \
			"they are compiled beside the patched ones"
	fi
}

# make links the few modules with imports of their own, and says why a link fails.
link_module() {
	local foreign imports said
	cp "$LS_FACTS"/sources/* . && foreign=$(foreign_exports) &&
		imports=$(depend_on_new_modules "$foreign" && import_namespaces "$foreign") || return
	if [[ -z $imports && -e $LS_FACTS/link-commands ]] &&
		said=$(replay_link "$LS_FACTS" "$MODNAME" 2>&1); then
		echo "${said:+$said$'\n'}  LD [M]  $PWD/$MODNAME.ko, by Kbuild's recorded commands"
	else
		rm -f patch-hook.o .patch-hook.o.cmd kpatch.lds && echo "$imports" >>patch-hook.c &&
			KCFLAGS=$(link_flags) command make "$@" "${LS_OBJTOOL[@]}" "KERNELRELEASE=$ARCHVERSION"
	fi
}

undefined_in() {
	$LS_NM --undefined-only "$1" | awk '$1 == "U" { print $2 }' | sort
}

# MODULE SYMBOL, for each export that the patch newly uses and that may be absent when it runs:
# its module is neither the patched one nor one that this depends on.
foreign_exports() {
	local object new
	for object in "${!LS_PARENTS[@]}"; do
		new=$(comm -13 <(undefined_in "$TEMPDIR/orig/$object") <(undefined_in "$TEMPDIR/patched/$object")) ||
			return
		[[ -z $new ]] ||
			awk -v parent="${LS_PARENTS[$object]%% *}" '
				function name(path) {
					sub(/.*\//, "", path); sub(/\.ko.*/, "", path); gsub(/-/, "_", path)
					return path
				}
				BEGIN { present["vmlinux"]; present[name(parent)] }
				FILENAME == ARGV[1] {
					if (name($1) == name(parent)) for (i = 2; i <= NF; i++) present[name($i)]
					next
				}
				FILENAME == ARGV[2] { home[$2] = $3; next }
				($1 in home) && !(name(home[$1]) in present) { print name(home[$1]), $1 }
			' "$LS_MODULES_DEP" "$TEMPDIR/Module.symvers" - <<<"$new" || return
	done
}

# kpatch links to those with livepatch relocations, for which the kernel takes no reference: the
# exporter could be removed under the new code. An ordinary relocation makes it a dependency.
depend_on_new_modules() {
	[[ -z $1 ]] || sort -u <<<"$1" |
		awk '{ printf "asm(\".pushsection .rodata; .balign 8; .quad %s; .popsection\");\n", $2 }'
}

# A module imports the namespaces of its symbols in lines of its own, which kpatch does not carry.
import_namespaces() {
	{ undefined_in output.o && cut -d" " -f2 <<<"$1"; } |
		awk -F'\t' 'NR == FNR { space[$2] = $5; next } space[$1] { print space[$1] }' \
			"$TEMPDIR/Module.symvers" - | sort -u | sed 's/.*/MODULE_INFO(import_ns, "&");/'
}

# The builder compiles the originals meanwhile, and holds the lock until they are there.
compile_patched() {
	local object parent
	"$LS_KBUILD" "NM=$LS_NM" "$@" && flock --shared "$LS_ORIGINALS_LOCK" true || return 1

	# kpatch-build takes an object without an original for a new one, so each link must hold.
	for object in "${!LS_PARENTS[@]}"; do
		[[ -s $LS_PRISTINE/$object ]] || return
		mkdir -p "$TEMPDIR/orig/${object%/*}" && ln -s "$LS_PRISTINE/$object" "$TEMPDIR/orig/$object" ||
			return
	done
	for parent in "${LS_MODULES[@]}"; do
		mkdir -p "$TEMPDIR/module/${parent%/*}" &&
			ln -s "$LS_DEBUG_MODULES/$parent" "$TEMPDIR/module/$parent" || return
	done
}

run_script() {
	PYTHONPATH=$LS_PYTHONPATH "${LS_PYTHON[@]}" -m "livesmith_builder.kpatch.$1" "${@:2}"
}

# create-diff-object, again if padding hid a function pointer from it. function_pointers.py says why.
diff_objects() {
	local original=${*: -7:1} patched=${*: -6:1} output=${*: -1} missed
	diff_with_cold_parts "$@" || return
	[[ $LS_PADDING -ne 0 ]] || return 0
	missed=$(run_script function_pointers find "$output") || return 1
	[[ -n $missed ]] || return 0
	echo "${original##*/}: pointers lead to the kernel's own" "$missed"
	run_script function_pointers shift "$original" "$missed" &&
		run_script function_pointers shift "$patched" "$missed" &&
		rm "$output" && "$TOOLSDIR"/create-diff-object "$@" >/dev/null &&
		run_script function_pointers restore "$output" "$missed" || return 1
}

# create-diff-object, twice if it leaves a cold part behind. cold_parts.py says why.
diff_with_cold_parts() {
	local original=${*: -7:1} output=${*: -1} said status left_behind
	said=$("$TOOLSDIR"/create-diff-object "$@" 2>&1)
	status=$?
	[[ $status -ne 0 ]] ||
		left_behind=$(readelf -p .kpatch.strings "$output" | grep -oE '[[:alnum:]_.]+\.cold(\.[0-9]+)?$')
	if [[ -z $left_behind ]]; then
		[[ -z $said ]] || echo "$said"
		return $status
	fi
	# shellcheck disable=SC2086
	echo "${original##*/}: also carrying" $left_behind
	# shellcheck disable=SC2086
	run_script cold_parts "$original" $left_behind &&
		rm "$output" && "$TOOLSDIR"/create-diff-object "$@"
}
