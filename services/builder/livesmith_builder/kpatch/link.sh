# Links a module by the commands that Kbuild ran for record.sh. It is sourced with that file and
# with hooks.sh. Most of a link by make goes to probing the compiler and to parsing the kernel's
# headers twice, and both are the same for every patch.

# Kbuild's commands have this name for the module. Only NAME.mod.c puts it into the module.
LS_STAND_IN=livepatch_module

link_flags() {
	printf '%s ' "-I$DATADIR/patch" "-ffile-prefix-map=$DATADIR=kpatch" \
		"-ffile-prefix-map=$TEMPDIR=." "-ffile-prefix-map=$KERNEL_SRCDIR=."
}

# FACTS FILE: that recorded file, with this build's folders in it.
with_our_folders() {
	local text
	text=$(<"$1/$2") || return
	text=${text//@TEMPDIR@/"$TEMPDIR"}
	text=${text//@TREE@/"$KERNEL_SRCDIR"}
	echo "${text//@FACTS@/"$1"}"
}

# FACTS NAME: makes NAME.ko of the output.o in the current folder.
replay_link() {
	local commands
	commands=$(with_our_folders "$1" link-commands) &&
		with_our_folders "$1" patch-hook.cmd >.patch-hook.o.cmd &&
		cp -R "$1/linked/." . &&
		printf '#undef KBUILD_MODNAME\n#define KBUILD_MODNAME "%s"\n' "${2//-/_}" >name.h &&
		(cd "$KERNEL_SRCDIR" && srctree=. objtree=. sh -ec "$commands") &&
		mv "$LS_STAND_IN.ko" "$2.ko"
}
