# shellcheck shell=sh
# The running kernel and its livepatches, through /sys and /proc. Nothing here writes to `force`.

LIVEPATCHES=$ROOT/sys/kernel/livepatch

# The note's header is: name size 4, the id's size, type 3, and "GNU".
running_build_id() {
	note=$(od -An -v -tx1 "$ROOT/sys/kernel/notes" | tr -d ' \n' |
		sed -n 's/.*04000000\(..\)00000003000000474e5500/\1 /p')
	[ -z "$note" ] || printf '%s\n' "${note#* }" | cut -c "1-$((2 * 0x${note% *}))"
}

livepatches() {
	for patch_folder in "$LIVEPATCHES"/*/; do
		patch_folder=${patch_folder%/}
		[ ! -d "$patch_folder" ] || echo "${patch_folder##*/}"
	done
}

# attribute_is MODULE NAME VALUE. The livepatch's folder may vanish at any moment.
attribute_is() {
	{ read -r attribute <"$LIVEPATCHES/$1/$2"; } 2>/dev/null && [ "$attribute" = "$3" ]
}

is_in_effect() {
	attribute_is "$1" enabled 1 && attribute_is "$1" transition 0
}

is_gone() {
	[ ! -d "$LIVEPATCHES/$1" ]
}

has_settled() {
	is_in_effect "$1" || is_gone "$1"
}

# During a transition, this reverses it.
set_enabled() {
	echo "$2" >"$LIVEPATCHES/$1/enabled"
}

# wait_until SECONDS COMMAND...
wait_until() {
	seconds_left=$1
	shift
	until "$@"; do
		[ "$seconds_left" -gt 0 ] || return 1
		seconds_left=$((seconds_left - 1))
		sleep 1
	done
}

# The names of up to five tasks whose patch_state is still $1.
tasks_in_state() {
	printf '%s\n' "$ROOT"/proc/[0-9]*/task/*/patch_state | xargs grep -lsx -- "$1" |
		sed 's/patch_state$/comm/' | xargs -r cat 2>/dev/null | sort -u | head -n 5 | paste -sd ' ' -
}

try_rmmod() {
	[ ! -d "$ROOT/sys/module/$1" ] || rmmod "$1" 2>/dev/null
}

# The kernel lets go of a module a moment after its livepatch is disabled or replaced.
remove_module() {
	wait_until 10 try_rmmod "$1" || say "$1 is disabled, and stays in memory until the next boot."
}

enforces_signatures() {
	grep -qsx Y "$ROOT/sys/module/module/parameters/sig_enforce" ||
		grep -qsE '\[(integrity|confidentiality)\]' "$ROOT/sys/kernel/security/lockdown"
}
