# shellcheck shell=sh disable=SC2034
# A bundle is a folder with livepatch.ko and a `manifest` of "KEY VALUE" lines. One is installed for
# each kernel. Copies of the last three that were loaded are kept, since an upgrade deletes a
# package's files while its module may still be needed.

INSTALLED=$PACKAGES/$RELEASE
KEPT=$STATE/kept/$RELEASE

# field BUNDLE KEY
field() {
	[ -f "$1/manifest" ] || return 0
	while read -r field_key field_value; do
		if [ "$field_key" = "$2" ]; then
			printf '%s\n' "$field_value"
			return
		fi
	done <"$1/manifest"
}

wants_a_module() {
	[ -f "$INSTALLED/manifest" ] && [ "$(field "$INSTALLED" module)" != none ]
}

# Ours are the modules that we loaded, and every bundle of the installed package's line.
is_ours() {
	[ ! -d "$KEPT/$1" ] || return 0
	case $1 in "livepatch_bundle_$(field "$INSTALLED" line)_"[0-9]*) return 0 ;; esac
	[ "$1" = "$(field "$INSTALLED" module)" ]
}

our_livepatches() {
	for livepatch in $(livepatches); do
		if is_ours "$livepatch"; then echo "$livepatch"; fi
	done
}

foreign_livepatches() {
	for livepatch in $(livepatches); do
		is_ours "$livepatch" || echo "$livepatch"
	done
}

our_module_in_effect() {
	for candidate in $(our_livepatches); do
		if is_in_effect "$candidate"; then
			echo "$candidate"
			return
		fi
	done
}

bundle_of_module() {
	if [ "$1" = "$(field "$INSTALLED" module)" ]; then echo "$INSTALLED"; else echo "$KEPT/$1"; fi
}

# Newest first.
kept_modules() {
	[ ! -f "$KEPT/history" ] || cat "$KEPT/history"
}

keep_bundle() (
	module=$(field "$1" module)
	if [ "$1" = "$INSTALLED" ]; then
		mkdir -p "$KEPT/$module" && cp "$1/livepatch.ko" "$1/manifest" "$KEPT/$module" || return
	fi
	history=$(echo "$module" && kept_modules | grep -vxF "$module" | head -n 2)
	echo "$history" | write_durably "$KEPT/history" || return
	for folder in "$KEPT"/*/; do
		name=$(basename "$folder")
		echo "$history" | grep -qxF "$name" || ! is_gone "$name" || rm -rf "$folder"
	done
)

# Whether the installed bundle has each of this one's patches. If not, one was withdrawn or mended.
is_part_of_installed() {
	awk '$1 != "fix" { next }
		FILENAME == ARGV[1] { installed[$2, $3]; next }
		!(($2, $3) in installed) { exit 1 }' "$INSTALLED/manifest" "$1/manifest"
}

has_its_digest() {
	[ -f "$1/livepatch.ko" ] && [ -n "$(field "$1" module)" ] &&
		[ "$(sha256sum <"$1/livepatch.ko")" = "$(field "$1" sha256)  -" ]
}

# Prints "STATE MESSAGE" if this bundle must not be loaded now, and nothing otherwise.
obstacle() (
	name=$(field "$1" bundle) build_id=$(running_build_id)
	foreign=$(foreign_livepatches | paste -sd ' ' -)
	if has_crashed "$(field "$1" module)"; then
		echo "crashed The host went down soon after loading $name, so it is not loaded again." \
			"If the cause was something else, run: livesmith-host load --retry-crashed"
	elif ! has_its_digest "$1"; then
		echo "damaged The module of ${name:-the bundle} does not have the digest that its" \
			"package gives, so it is not loaded. Reinstall the package."
	elif [ -z "$build_id" ] || [ "$build_id" != "$(field "$1" build_id)" ]; then
		echo "wrong_kernel $name is for the build $(field "$1" build_id) of $RELEASE, and the" \
			"running kernel is the build ${build_id:-with no id}, so it is not loaded." \
			"Boot that build, or make a bundle for this one."
	elif [ -n "$foreign" ] && [ "$REPLACE_FOREIGN" != yes ]; then
		echo "foreign_livepatch Loading $name would replace $foreign, which is left alone." \
			"To replace it, run: livesmith-host load --replace-foreign"
	fi
)
