# The verifier's steps in the guest, as `sh steps.sh STEP ARGUMENT...`, for busybox, dash and bash.
# No step has a time limit: only the host knows how much of the time the guest was given.
here=${0%/*}
livepatches=/sys/kernel/livepatch
tracing=/sys/kernel/tracing
instance=$tracing/instances/livesmith
cd "$here" || exit 125
umask 022

# Whatever is written down here is removed again from a VM that outlives the case.
remember() { echo "$2" >>"$here/$1"; }

module_names() { while read -r name _; do echo "$name"; done </proc/modules; }

prepare() {
	if [ ! -e $tracing/enabled_functions ]; then
		remember mounts $tracing
		mount -t tracefs tracefs $tracing || return
	fi
	if [ "$(cat /proc/sys/kernel/ftrace_enabled)" != 1 ]; then
		echo "kernel.ftrace_enabled is off"
		return 1
	fi
	./agent load none true
}

# NAME FILE, for each module. One may lack its hardware, so only the result is judged.
preload() {
	while [ $# -gt 0 ]; do
		if [ ! -e "/sys/module/$1/initstate" ]; then
			remember modules "$1"
			insmod "$2"
		fi
		shift 2
	done
}

health() {
	cat /proc/sys/kernel/tainted && exec ./agent log "$1"
}

hooks() { exec cat $tracing/enabled_functions; }

# NAME
sections() { cd "/sys/module/$1/sections" && exec grep -H . .*text*; }

# FILE SIZE, for each file in the window
receive() { exec ./agent receive "$@"; }

# OBJECT NAME SIZE
peek() { ./agent peek "$@"; }

# STEP NAME ARGUMENT...
under_load() { exec ./agent load "$2" sh "$0" "$@"; }

# NAME FILE
enable_patch() {
	remember livepatches "$1"
	insmod "$2" || return
	echo "in transition"
	./agent while "$livepatches/$1/transition" 1
}

# NAME
disable_patch() {
	echo 0 >"$livepatches/$1/enabled" || return
	echo "in transition"
	await_gone "$1"
}

await_gone() { ./agent while "$livepatches/$1"; }

# NAME. The kernel lets go of the module a moment after its sysfs folder is gone.
remove() {
	tries=200
	while read -r users <"/sys/module/$1/refcnt" && [ "$users" != 0 ] && [ $tries != 0 ]; do
		tries=$((tries - 1))
		sleep 0.05
	done
	rmmod "$1" && [ ! -e "/sys/module/$1" ]
}

# NAME
effect() {
	for file in "$livepatches/$1"/enabled "$livepatches/$1"/transition "$livepatches/$1"/*/patched
	do
		read -r value <"$file" && echo "${file#"$livepatches/$1/"}=$value"
	done
	for folder in "$livepatches/$1"/*/*,*; do
		echo "function ${folder#"$livepatches/$1/"}"
	done
	read -r value <"/sys/module/$1/taint" && echo "taint $value"
	hooks
}

# NAME. The tasks that hold a transition up or, if there is none, those that cannot be woken.
stuck() {
	moving=0
	if [ -e "$livepatches/$1" ]; then
		read -r moving <"$livepatches/$1/transition"
		read -r goal <"$livepatches/$1/enabled"
	fi
	echo "transition=$moving"
	for task in /proc/[0-9]*/task/[0-9]*; do
		if [ "$moving" = 1 ]; then
			read -r state <"$task/patch_state" && [ "$state" = $((1 - goal)) ] || continue
		else
			read -r state <"$task/stat" || continue
			case ${state##*) } in D*) ;; *) continue ;; esac
		fi
		read -r name <"$task/comm" && echo "task ${task##*/} $name" && cat "$task/stack"
	done 2>/dev/null
	return 0
}

# It stays until the VM is cleaned or thrown away. Our own VM's snapshot has it already.
make_instance() {
	[ ! -e $instance ] || return 0
	# A new instance copies this option. With it on, enabling an event rewrites the scheduler under
	# the other CPU, and QEMU's emulation may then loop for ever on the passing breakpoint.
	names=$(cat $tracing/options/record-cmd) && echo 0 >$tracing/options/record-cmd
	mkdir $instance
	made=$?
	echo "$names" >$tracing/options/record-cmd
	return $made
}

# NAME, with a line EVENT SECTION OFFSET SYMBOL for each function in the file `watched`.
watch() {
	make_instance && : >watching || return
	if [ -f $tracing/kprobe_events ]; then probe "$1"; else trace "$1"; fi || unwatch >/dev/null
}

# A probe on a function's first instruction is an ftrace hook with a counter, so a busy function
# cannot crowd out a rare one. Where addresses are hidden, the symbol serves.
probe() {
	while read -r event section offset symbol; do
		start=$(cat "/sys/module/$1/sections/$section") # `read` fails: it takes a byte at a time
		case $start in
		# In two halves, as dash cannot count that high.
		0xffffffff????????) place=$(printf 0xffffffff%08x $((0x${start#0xffffffff} + offset))) ;;
		*) place=${symbol:+$1:$symbol} ;;
		esac
		[ -z "$place" ] || echo "p:livesmith/$event $place" >>$tracing/kprobe_events
	done <watched
	echo 1 >$instance/events/livesmith/enable
}

# The filter leaves out the old functions, which have the same names.
trace() {
	echo "no kprobes, so the function tracer is used"
	echo 128 >$instance/buffer_size_kb && echo ":mod:$1" >$instance/set_ftrace_filter &&
		echo function >$instance/current_tracer && : >entered
}

# EVENT HITS MISSES, for each function of which it is known. The hits only ever grow.
calls() {
	[ -e watching ] || return 0
	[ -e entered ] || { cat $tracing/kprobe_profile; return; }
	if grep -q '^overrun: [1-9]' $instance/per_cpu/*/stats; then : >overrun; fi
	grep -o ': [^ ]* <-' $instance/trace | sort -u >>entered
	: >$instance/trace
	while read -r event _ _ symbol; do
		[ -n "$symbol" ] || continue
		hits=$(grep -cxF ": $symbol <-" entered) || [ ! -e overrun ] || continue
		echo "$event $hits 0"
	done <watched
}

unwatch() {
	[ -e watching ] || return 0
	calls
	rm watching
	[ ! -e entered ] || echo nop >$instance/current_tracer
	[ ! -e $instance/events/livesmith ] || echo 0 >$instance/events/livesmith/enable
	for event in "$tracing"/events/livesmith/livesmith_*; do
		[ ! -e "$event" ] || echo "-:livesmith/${event##*/}" >>$tracing/kprobe_events
	done
}

# FILE. Output goes to a file, so that a child that the check leaves behind holds nothing up.
run_check() {
	case $1 in *.sh) set -- sh "$here/$1" ;; *) set -- "$here/$1" ;; esac
	setsid sh -c 'echo $$ >check.pid && exec "$@"' sh "$@" >check.out 2>&1 </dev/null
	return
}

# FILE
check() {
	loaded=$(module_names)
	calls
	echo "-- check"
	run_check "$1"
	status=$?
	calls
	echo "-- output"
	head -c 4000 check.out
	for name in $(module_names); do
		case " $(echo $loaded) " in *" $name "*) ;; *) remember modules "$name" ;; esac
	done
	return $status
}

stop_check() { read -r group <check.pid && kill -9 "-$group"; }

# NAME FILE CHECK...
upgrade() {
	new=$1 file=$2
	shift 2
	rm -f upgraded
	while [ $# -gt 0 ] && [ ! -e upgraded ]; do
		for program; do
			[ ! -e upgraded ] || break
			run_check "$program"
			echo "during $program $?"
		done
	done &
	enable_patch "$new" "$file"
	status=$?
	: >upgraded
	echo "last check"
	wait
	return $status
}

# Runs a step for each line MARK STEP ARGUMENT..., and saves it the start of a session and a shell.
serve() {
	while read -r mark line; do
		(eval "$line") </dev/null
		echo "$mark $?"
	done
}

"$@"
