# instance.sh WORKLOAD, for bash. Runs a phase for each line MARK PHASE, and then prints the mark.
. /livesmith/prelude.sh
. "$1"

_failed() { echo "${2%%$'\n'*}: status $1" >&2; }
set -E
trap '_failed $? "$BASH_COMMAND"' ERR
while IFS=' ' read -r _mark _phase; do
	"$_phase" </dev/null
	echo "$_mark 0"
done
