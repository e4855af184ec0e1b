# shellcheck shell=sh
# Makes the kernel run the installed bundle, or none if none is installed.

# "STATE MESSAGE" of this boot's last load or unload, if that failed.
FAILURE=$RUN/failure
# An RPM's entry in /var/lib/kpatch is a link into this folder. So `kpatch list` shows the module
# once we have loaded it, and kpatch.service finds nothing to load before that.
KPATCH_LINKS=$RUN/loaded/$RELEASE

# Runs a command that may change what is loaded, and then tells node-exporter and the server.
changing() {
	(lock kernel && record_crash && "$@")
	changing_status=$?
	write_metrics
	[ -z "$SERVER" ] || systemctl restart --no-block livesmith-host-check-in.service
	return $changing_status
}

fail() {
	echo "$1" >"$FAILURE"
	say "${1#* }"
	return 1
}

load_at_boot() {
	if grep -qE '(^| )(livesmith|kpatch)\.enable=0( |$)' "$ROOT/proc/cmdline"; then
		fail "not_loaded The kernel's command line turns livepatches off for this boot."
	else
		load
	fi
}

package_changed() {
	if [ "$1" = "$RELEASE" ]; then
		load
	elif [ ! -f "$PACKAGES/$1/manifest" ]; then
		rm -rf "${STATE:?}/kept/${1:?}"
	fi
}

load() {
	rm -f "$FAILURE"
	[ "$RETRY_CRASHED" = no ] || forget_crashes
	if ! wants_a_module; then
		unload && rm -rf "$KEPT"
		return
	fi
	# So that a module that somebody else loaded is still ours once the package is removed.
	for earlier in $(our_livepatches); do mkdir -p "$KEPT/$earlier"; done
	problem=$(load_bundle "$INSTALLED") && return
	[ -n "$(our_livepatches)" ] || load_previous_bundle
	fail "$problem"
}

load_previous_bundle() {
	for previous in $(kept_modules); do
		if [ "$previous" != "$(field "$INSTALLED" module)" ] &&
			is_part_of_installed "$KEPT/$previous" && [ -z "$(obstacle "$KEPT/$previous")" ]; then
			previous_problem=$(load_bundle "$KEPT/$previous") || say "${previous_problem#* }"
			return
		fi
	done
}

# If it fails, it prints "STATE MESSAGE".
load_bundle() (
	module=$(field "$1" module) name=$(field "$1" bundle) replaced=$(our_livepatches)
	if [ -z "$module" ] || ! is_in_effect "$module"; then
		obstacle "$1" | grep . && return 1
		window_before=$(cat "$WINDOW" 2>/dev/null)
		if ! { insert_module "$1" && finish_transition "$module" "$name"; }; then
			! is_gone "$module" || restore_crash_window "$window_before"
			return 1
		fi
	fi
	for old in $replaced; do
		[ "$old" = "$module" ] || remove_module "$old"
	done
	keep_bundle "$1" || say "No copy of $name could be kept in $KEPT."
	rm -rf "$KPATCH_LINKS"
	mkdir -p "$KPATCH_LINKS" && ln -s "$KEPT/$module/livepatch.ko" "$KPATCH_LINKS/$module.ko"
	say "$name is loaded."
)

# The module that stays loaded may still be in its own window.
restore_crash_window() {
	if [ -n "$1" ]; then echo "$1" | write_durably "$WINDOW"; else close_crash_window; fi
}

insert_module() (
	module=$(field "$1" module) name=$(field "$1" bundle)
	# An interrupted load may have left it in a transition.
	is_gone "$module" || return 0
	remove_module "$module"
	for needed in $(field "$1" needs); do
		modprobe "$needed" >&2 || say "$name needs the module $needed, which did not load."
	done
	if ! open_crash_window "$module"; then
		echo "load_failed $name is not loaded, as the crash guard cannot write to $STATE."
		return 1
	fi
	error=$(insmod "$1/livepatch.ko" 2>&1) && return
	error=${error##*: }
	case $error in
	"Key was rejected by service" | "Required key not available" | "Operation not permitted")
		if enforces_signatures; then
			key_missing_message "$1"
			return 1
		fi
		;;
	esac
	echo "load_failed The kernel refused $name: $error. dmesg has the reason."
	return 1
)

key_missing_message() {
	printf 'key_missing The kernel enforces module signatures, and '
	if [ -f "$INSTALLED/signer.der" ]; then
		echo "lacks the key of $(field "$1" bundle). Under Secure Boot, run" \
			"'mokutil --import $INSTALLED/signer.der', reboot, and confirm at the console."
	else
		echo "$(field "$1" bundle) is not signed. Make a bundle with a signing key, and enrol that."
	fi
}

# finish_transition MODULE NAME
finish_transition() (
	wait_until "$TRANSITION_SECONDS" has_settled "$1"
	tasks=$(if ! has_settled "$1"; then tasks_in_state 0; fi)
	is_in_effect "$1" && return
	if is_gone "$1"; then
		remove_module "$1"
		echo "load_failed $2 was disabled while it was being loaded."
		return 1
	fi
	set_enabled "$1" 0
	if wait_until "$TRANSITION_SECONDS" is_gone "$1"; then
		remove_module "$1"
		ending="It was reversed, and is tried again at the next update."
	else
		ending="It is being reversed, which has not ended either."
	fi
	echo "stalled The transition to $2 did not end in $TRANSITION_SECONDS s. $ending" \
		"It waited for: ${tasks:-no task that is still there}."
	return 1
)

unload() {
	rm -f "$FAILURE"
	# One that is in a transition goes first, as the kernel allows one transition at a time.
	for loaded in $(our_livepatches); do
		is_in_effect "$loaded" || unload_module "$loaded" || return
	done
	for loaded in $(our_livepatches); do
		unload_module "$loaded" || return
	done
	rm -rf "$KPATCH_LINKS"
	close_crash_window
}

unload_module() {
	if attribute_is "$1" enabled 1 && ! set_enabled "$1" 0; then
		fail "stalled $1 stays loaded, as another livepatch is in a transition."
	elif wait_until "$TRANSITION_SECONDS" is_gone "$1"; then
		remove_module "$1"
		say "$1 is unloaded."
	else
		blocking=$(tasks_in_state 1)
		set_enabled "$1" 1
		wait_until "$TRANSITION_SECONDS" has_settled "$1"
		fail "stalled Unloading $1 did not end in $TRANSITION_SECONDS s and was reversed, so it \
stays loaded. It waited for: ${blocking:-no task that is still there}."
	fi
}
