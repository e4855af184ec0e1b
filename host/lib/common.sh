# shellcheck shell=sh disable=SC2034
# Paths, settings and messages.

CONFIG=$ROOT/etc/livesmith/host.conf
PACKAGES=$ROOT/usr/lib/livesmith
STATE=$ROOT/var/lib/livesmith-host
RUN=$ROOT/run/livesmith-host
read -r RELEASE <"$ROOT/proc/sys/kernel/osrelease"

say() {
	printf 'livesmith-host: %s\n' "$*" >&2
}

die() {
	say "$@"
	exit 2
}

# Held until the program, or the subshell, ends.
lock() {
	exec 9>"$RUN/$1.lock" && flock 9
}

# Replaces a file with standard input, so that a crash leaves the old file or the new one.
write_durably() {
	mkdir -p "${1%/*}" && cat >"$1.new" && sync "$1.new" && mv "$1.new" "$1" && sync -f "$1"
}

# Prints each KEY=VALUE without the byte order mark, line ends, spaces, comment and quotes.
settings_lines() {
	[ -e "$CONFIG" ] || return 0
	sed -e "1s/^$(printf '\357\273\277')//" -e 's/^[[:space:]]*//' -e '/^#/d' \
		-e 's/[[:space:]]#.*//' -e 's/[[:space:]]*$//' -e 's/[[:space:]]*=[[:space:]]*/=/' \
		-e "s/=[\"']\(.*\)[\"']\$/=\1/" "$CONFIG"
}

# The file is parsed, never run. A bad line keeps its default, so that a typo leaves no host
# without its livepatch; status names the line.
read_settings() {
	SERVER='' RING=unenrolled CA_FILE='' REPLACE_FOREIGN=no RETRY_CRASHED=no
	TRANSITION_SECONDS=60 CRASH_WINDOW_SECONDS=900 BAD_SETTINGS=''
	METRICS_FILE=$ROOT/var/lib/prometheus/node-exporter/livesmith.prom
	while IFS= read -r setting; do
		[ -z "$setting" ] || apply_setting "${setting%%=*}" "${setting#*=}" ||
			BAD_SETTINGS="$BAD_SETTINGS ${setting%%=*}"
	done <<-END
		$(settings_lines)
	END
	[ -z "$BAD_SETTINGS" ] || say "$(bad_settings_message)"
}

bad_settings_message() {
	echo "These settings in /etc/livesmith/host.conf are not valid, and are ignored:$BAD_SETTINGS."
}

apply_setting() {
	case $1 in
	SERVER) SERVER=${2%/} ;;
	CA_FILE) CA_FILE=$2 ;;
	METRICS_FILE) METRICS_FILE=$2 ;;
	RING) is_ring "$2" && RING=$2 ;;
	REPLACE_FOREIGN) { [ "$2" = yes ] || [ "$2" = no ]; } && REPLACE_FOREIGN=$2 ;;
	TRANSITION_SECONDS) is_seconds "$2" && TRANSITION_SECONDS=$2 ;;
	CRASH_WINDOW_SECONDS) is_seconds "$2" && CRASH_WINDOW_SECONDS=$2 ;;
	*) return 1 ;;
	esac
}

is_ring() {
	case $1 in '' | [!a-z]* | *[!a-z0-9-]*) return 1 ;; esac
	[ ${#1} -le 32 ]
}

is_seconds() {
	case $1 in '' | 0* | *[!0-9]*) return 1 ;; esac
	[ ${#1} -le 7 ]
}
