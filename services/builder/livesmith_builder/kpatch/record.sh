# Sourced by kpatch-build in place of hooks.sh, for the one run on a target that has no patch. It
# puts what is the same for every patch into $LS_FACTS, and ends where a build starts to compile.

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
	mkdir -p "$LS_FACTS/sources" && cd "$TEMPDIR/patch" && edit_patch_hook || die
	# Where this fails, every module is linked by make.
	{ record_link || rm -f "$LS_FACTS/link-commands"; } >"$LS_FACTS/link.log" 2>&1 &
	stock_find_special_section_data &&
		env | grep '^[A-Z_]*_STRUCT_SIZE=[0-9]*$' >"$LS_FACTS/struct-sizes" &&
		readelf -s --wide "$VMLINUX" >"$LS_FACTS/symtab" &&
		printf %s "$KCFLAGS -ffile-prefix-map=$DATADIR=kpatch" >"$LS_FACTS/cflags" &&
		wait $!
	exit
}

# Its messages take the module's name at run time, so that one object serves every module.
edit_patch_hook() {
	sed -i '/^#include "kpatch-patch.h"/a #undef pr_fmt\n#define pr_fmt(fmt) "%s: " fmt, THIS_MODULE->name' \
		livepatch-patch-hook.c && undo_predecessors && cp livepatch-patch-hook.c "$LS_FACTS/sources"
}

# replacing.c says why. Before Linux 5.5 there are no system states, and its users fail to link.
undo_predecessors() {
	grep -q '^struct klp_state' "$KERNEL_SRCDIR/include/linux/livepatch.h"
	[[ $? -ne 1 ]] || return 0
	sed -i -e '/^static int __init patch_init/i #include "replacing.c"' \
		-e 's/ret = add_callbacks_to_patch_objects()/& ?: livesmith_add_callback()/' \
		-e 's/lpatch->mod = THIS_MODULE;/& lpatch->states = livesmith_states;/' \
		livepatch-patch-hook.c && tee replacing.c <"$LS_JOB/replacing.c" >"$LS_FACTS/sources/replacing.c"
}

# Links an empty livepatch by make, and again by make's commands. The two must be the same.
record_link() {
	local name=$LS_STAND_IN compile
	echo '.section .kpatch.funcs, "a"; .quad 0' | as --noexecstack -o output.o && : >.output.o.cmd &&
		KCFLAGS=$(link_flags) KPATCH_BUILD=$KERNEL_SRCDIR KPATCH_NAME=$name \
			KPATCH_LDFLAGS=$KPATCH_LDFLAGS make "${LS_OBJTOOL[@]}" "KERNELRELEASE=$ARCHVERSION" &&
		compile=$(command_for "$name.mod.o") && precompile_headers "${compile% -c -o *}" || return
	# Without -include of their own, and with no module.h beside it, gcc uses module.h.gch or fails.
	compile=$(sed -E 's/ -include +[^ ]+//g' <<<"$compile")
	{
		command_for "$name.mod" "$name.o" modules.order Module.symvers &&
			echo "$compile -include @FACTS@/module.h -include @TEMPDIR@/patch/name.h" &&
			command_for "$name.ko"
	} | without_our_folders >"$LS_FACTS/link-commands" &&
		without_our_folders <.patch-hook.o.cmd >"$LS_FACTS/patch-hook.cmd" &&
		mkdir "$LS_FACTS/linked" && mv patch-hook.o kpatch.lds "$LS_FACTS/linked" &&
		# From Linux 6.12 on, what is the same in every module's .mod.c is an object of its own.
		{ [[ ! -e .module-common.o ]] || mv .module-common.o "$LS_FACTS/linked"; } &&
		without_debug_information "$name.ko" by-make.ko && rm "$name".* modules.order Module.symvers &&
		replay_link "$LS_FACTS" "${name//_/-}" &&
		without_debug_information "${name//_/-}.ko" replayed.ko && cmp by-make.ko replayed.ko
}

precompile_headers() {
	cd "$KERNEL_SRCDIR" &&
		sh -ec "$1 -x c-header -o $LS_FACTS/module.h.gch ./include/linux/module.h" && cd "$OLDPWD"
}

# From Kbuild's .cmd files, which are in make's syntax.
command_for() {
	local made
	for made; do
		sed -e 's/^[^ ]* := //; s/\$(pound)/#/g; s/\$\$/$/g; q' ".$made.cmd" || return
	done
}

without_our_folders() {
	local text
	text=$(cat)
	text=${text//"$TEMPDIR"/@TEMPDIR@}
	echo "${text//"$KERNEL_SRCDIR"/@TREE@}"
}

# The build id is a digest that covers it.
without_debug_information() {
	objcopy --strip-debug --remove-section=.note.gnu.build-id "$@"
}
