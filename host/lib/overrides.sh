# shellcheck shell=sh
# Finds what can keep a patched function from running although its livepatch is loaded.

TRACING=$ROOT/sys/kernel/tracing
DEBUG=$ROOT/sys/kernel/debug

can_see_probes() {
	{ true <"$TRACING/enabled_functions" && true <"$DEBUG/kprobes/list"; } 2>/dev/null
}

# Prints "OBJECT FUNCTION" for each function that a livepatch replaces.
patched_functions() {
	for function_folder in "$LIVEPATCHES/$1"/*/*,*; do
		[ -d "$function_folder" ] || continue
		object_folder=${function_folder%/*} function_name=${function_folder##*/}
		echo "${object_folder##*/} ${function_name%,*}"
	done
}

# Out-of-tree and unsigned modules, other than livepatches.
third_party_modules() {
	grep -s '[OE]' "$ROOT"/sys/module/*/taint /dev/null | grep -v ':.*K'
}

labelled() {
	sed "s/^/$1 /" "$2" 2>/dev/null
}

# Prints "FUNCTION CAUSE" for each function of this livepatch that may not run.
overridden_functions() {
	{
		patched_functions "$1" | sed 's/^/patched /'
		# Ours replaces all that came before it, so any other livepatch lies on top of it.
		for other in $(foreign_livepatches); do
			patched_functions "$other" | sed "s/^/stacked $other /"
		done
		third_party_modules | sed 's/^/third_party /'
		labelled injectable "$DEBUG/error_injection/list"
		labelled event "$TRACING/kprobe_events"
		labelled kprobe "$DEBUG/kprobes/list"
		labelled ftrace "$TRACING/enabled_functions"
	} | awk -f "$LIB/overrides.awk" | sort
}

# cves_of BUNDLE WHICH FUNCTIONS prints the CVEs that have one of the functions if WHICH is 1, and
# the others if it is 0. A fix's line is "fix CVE DIGEST FUNCTION...".
cves_of() {
	[ -f "$1/manifest" ] || return 0
	awk -v which="$2" -v functions=" $3 " '$1 == "fix" {
		found = 0
		for (i = 4; i <= NF; i++) if (index(functions, " " $i " ")) found = 1
		if (found == which) print $2
	}' "$1/manifest"
}
