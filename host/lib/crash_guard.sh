# shellcheck shell=sh
# A file is synced to disk before each load. A clean shutdown removes it, and so does the end of the
# crash window. If a later boot finds the file, the host went down in between.

WINDOW=$STATE/crash-window
CRASHED=$STATE/crashed

boot_id() {
	cat "$ROOT/proc/sys/kernel/random/boot_id"
}

uptime_seconds() {
	cut -d . -f 1 "$ROOT/proc/uptime"
}

open_crash_window() {
	echo "$(boot_id) $RELEASE $1 $(($(uptime_seconds) + CRASH_WINDOW_SECONDS))" |
		write_durably "$WINDOW" || return
	# systemd-run waits for the timer to start, even with --no-block. With its default dependencies
	# the timer would wait for sysinit.target, which at boot waits for us.
	timeout 60 systemd-run --quiet --collect --on-active="$((CRASH_WINDOW_SECONDS + 1))" \
		--timer-property=DefaultDependencies=no --timer-property=AccuracySec=1 \
		--description="End of a livepatch's crash window" \
		/usr/sbin/livesmith-host end-crash-window ||
		say "No timer could be set, so the crash window lasts until the next update."
}

close_crash_window() {
	record_crash
	[ ! -e "$WINDOW" ] || { rm -f "$WINDOW" && sync -f "$STATE"; }
}

end_crash_window_if_due() (
	record_crash
	[ -f "$WINDOW" ] && read -r _ _ _ end <"$WINDOW" || return 0
	[ "$(uptime_seconds)" -lt "$end" ] || close_crash_window
)

# Turns a window that an earlier boot left open into a record of a crash.
record_crash() (
	[ -f "$WINDOW" ] && read -r boot release module _ <"$WINDOW" || return 0
	[ "$boot" != "$(boot_id)" ] || return 0
	mkdir -p "$CRASHED/$release" && mv "$WINDOW" "$CRASHED/$release/$module" && sync -f "$STATE"
)

has_crashed() (
	[ ! -f "$CRASHED/$RELEASE/$1" ] || return 0
	[ -f "$WINDOW" ] && read -r boot release module _ <"$WINDOW" &&
		[ "$release/$module" = "$RELEASE/$1" ] && [ "$boot" != "$(boot_id)" ]
)

forget_crashes() {
	rm -rf "${CRASHED:?}/$RELEASE"
}
