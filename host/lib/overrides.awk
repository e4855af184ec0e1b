# Reads the labelled lines of overridden_functions in overrides.sh.
# The kernel does not say what a probe does, so each one that could skip a function counts.

function symbol(place) {
	sub(/^.*:/, "", place)
	sub(/\+.*/, "", place)
	return place
}

$1 == "patched" { patched[$3]; objects[$2, $3] }
$1 == "stacked" && ($3, $4) in objects { cause[$4] = "the livepatch " $2 }
$1 == "third_party" { third_party = 1 }
$1 == "injectable" { injectable[$2] }

# "event p:kprobes/NAME FUNCTION": a probe of tracefs, which by itself only watches.
$1 == "event" && $2 ~ /^p/ { events[$2] = symbol($3) }

# "kprobe ADDRESS k FUNCTION+0x0 [FTRACE]". The type r is a return probe.
$1 == "kprobe" && $3 == "k" { registered[symbol($4)]++ }
$1 == "kprobe" && $3 == "k" && !/\[(DISABLED|GONE)\]/ { armed[symbol($4)] }

# "ftrace FUNCTION [MODULE] (USERS) R I D ...". D is a direct call, as to a BPF trampoline.
$1 == "ftrace" && match($0, /\([0-9]+\)[ A-Z]*/) {
	users[$2] += substr($0, RSTART + 1) - 1
	if (substr($0, RSTART, RLENGTH) ~ / D/) direct[$2]
}

END {
	for (event in events) watching[events[event]]++
	for (name in patched) {
		# The kernel allows fmod_ret only on these, and bpf_override_return only on the first.
		if (name in direct && (name in injectable || name ~ /^security_/))
			cause[name] = "a BPF program"
		else if (name in injectable && (name in armed || users[name] > 0))
			cause[name] = "a kprobe that can inject errors"
		# A module's own kprobe can send any function elsewhere.
		else if (name in armed && third_party && registered[name] > watching[name])
			cause[name] = "a kprobe that may be a third-party module's"
	}
	for (name in cause) print name, cause[name]
}
