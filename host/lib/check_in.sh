# shellcheck shell=sh
# Sends the status to the server.

TOKEN_FILE=$ROOT/etc/livesmith/host.token

is_loopback_url() {
	printf '%s\n' "$1" | grep -qE '^http://(127(\.[0-9]{1,3}){3}|localhost|\[::1\])(:[0-9]+)?(/|$)'
}

check_in() (
	write_metrics
	if [ -z "$SERVER" ]; then
		say "/etc/livesmith/host.conf names no SERVER, so there is nowhere to check in."
		return 0
	fi
	case $SERVER in
	https://*) set -- --proto '=https' ;;
	*)
		is_loopback_url "$SERVER" ||
			die "SERVER must begin with https://. Plain HTTP would show the token to the network."
		set -- --proto '=http' --noproxy '*'
		;;
	esac
	[ -z "$CA_FILE" ] || set -- "$@" --cacert "$CA_FILE"
	token=$(tr -cd '!-~' <"$TOKEN_FILE")
	[ -n "$token" ] || die "/etc/livesmith/host.token holds no token. Enroll this host again."
	# One at a time, so that an older status never arrives after a newer one.
	lock check-in
	status --json >"$RUN/report.json" || return
	# printf is built in, so the token is in no process's arguments.
	code=$(printf 'Authorization: Bearer %s\n' "$token" |
		curl --disable --silent --show-error --globoff "$@" --max-time 30 --retry 3 \
			--retry-max-time 120 --header @- --header 'Content-Type: application/json' \
			--data-binary "@$RUN/report.json" --output "$RUN/answer" --write-out '%{http_code}' \
			--url "$SERVER/v1/hosts/check-in")
	case $code in
	2??) return 0 ;;
	401) say "The server refused the token in /etc/livesmith/host.token." ;;
	000 | '') say "The server could not be reached. Check SERVER and CA_FILE in host.conf." ;;
	*) say "The server answered HTTP $code: $(plain "$(head -c 300 "$RUN/answer")" 300)" ;;
	esac
	return 1
)
