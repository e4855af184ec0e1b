# shellcheck shell=sh
# Works out what is in effect from the kernel as it is now, and prints it in three forms.

STATES="loaded none transition not_loaded crashed stalled load_failed foreign_livepatch \
wrong_kernel damaged key_missing"

# Prints "STATE MESSAGE" for the installed bundle.
installed_state() (
	module=$(field "$INSTALLED" module) failure=$(cat "$FAILURE" 2>/dev/null)
	if ! wants_a_module; then
		[ -n "$(our_livepatches)" ] || failure=''
		echo "${failure:-none }"
	elif [ -n "$module" ] && is_in_effect "$module"; then
		echo "loaded "
	elif [ -n "$module" ] && ! is_gone "$module"; then
		echo "${failure:-transition The kernel is still moving tasks.}"
	elif ! obstacle "$INSTALLED" | grep .; then
		# What was an obstacle at the last load is none now.
		case $failure in crashed* | damaged* | foreign_livepatch*) failure='' ;; esac
		echo "${failure:-not_loaded To load it, run: livesmith-host load}"
	fi
)

add_detail() {
	detail="${detail:+$detail }$1"
}

read_status() {
	state=$(installed_state)
	detail=${state#* } state=${state%% *}
	installed_bundle='' loaded_bundle='' cves_in_effect='' cves_overridden=''
	if wants_a_module; then installed_bundle=$(field "$INSTALLED" bundle); fi
	in_effect=$(our_module_in_effect)
	[ -z "$in_effect" ] || read_loaded_bundle "$in_effect"
	[ ! -e "$UPDATE_FAILED" ] ||
		add_detail "The last update failed. To see why, run: livesmith-host update"
	[ -z "$BAD_SETTINGS" ] || add_detail "$(bad_settings_message)"
}

read_loaded_bundle() {
	folder=$(bundle_of_module "$1")
	loaded_bundle=$(field "$folder" bundle)
	[ -n "$loaded_bundle" ] || add_detail "$1 is loaded, and its CVEs are not known here."
	overrides=$(overridden_functions "$1")
	functions=$(echo "$overrides" | cut -d ' ' -f 1 | paste -sd ' ' -)
	cves_in_effect=$(cves_of "$folder" 0 "$functions")
	cves_overridden=$(cves_of "$folder" 1 "$functions")
	[ -z "$overrides" ] ||
		add_detail "$(echo "$overrides" | sed 's/ \(.*\)/() can be overridden by \1./' | paste -sd ' ' -)"
	can_see_probes ||
		add_detail "Overrides by BPF or kprobes were not looked for: tracefs or debugfs is unreadable."
}

status() {
	case $1 in --text | --json | --prometheus) ;; *) die "status has no option $1." ;; esac
	read_status
	case $1 in
	--json) print_json ;;
	--prometheus) print_metrics ;;
	--text)
		print_text
		{ [ "$state" = loaded ] || [ "$state" = none ]; } && [ -z "$cves_overridden" ]
		;;
	esac
}

print_text() {
	echo "Kernel:     $RELEASE"
	echo "Ring:       $RING"
	echo "Installed:  ${installed_bundle:-no bundle}"
	echo "Loaded:     ${loaded_bundle:-no bundle}"
	echo "State:      $state"
	[ -z "$detail" ] || printf '%s\n' "$(plain "$detail" 4000)" | fold -s -w 84 | sed 's/^/            /'
	for cve in $cves_in_effect; do echo "In effect:  $cve"; done
	for cve in $cves_overridden; do echo "Overridden: $cve"; done
}

# plain TEXT LENGTH. A task or a host can have any bytes in its name.
plain() {
	printf '%s' "$1" | tr -c ' -~' '?' | cut -c "1-$2"
}

json_string() {
	printf '"%s"' "$(plain "$1" "$2" | sed 's/["\\]/\\&/g')"
}

json_name() {
	if [ -n "$1" ]; then json_string "$1" 64; else printf null; fi
}

json_list() {
	printf '[%s]' "$(echo "$1" | sed -n 's/..*/"&"/p' | paste -sd , -)"
}

# systemd asks that the machine id itself stay on the machine.
host_id() {
	{ echo livesmith-host && cat "$ROOT/etc/machine-id"; } | sha256sum | cut -c 1-32
}

print_json() {
	grep -qsE '^[0-9a-f]{32}$' "$ROOT/etc/machine-id" ||
		die "/etc/machine-id holds no id. Run systemd-machine-id-setup."
	cat <<-END
		{
		  "host_id": "$(host_id)",
		  "hostname": $(json_string "$(cat "$ROOT/proc/sys/kernel/hostname")" 253),
		  "ring": "$RING",
		  "kernel": $(json_string "$RELEASE" 64),
		  "build_id": "$(running_build_id)",
		  "state": "$state",
		  "detail": $(json_string "$detail" 1000),
		  "installed_bundle": $(json_name "$installed_bundle"),
		  "loaded_bundle": $(json_name "$loaded_bundle"),
		  "cves_in_effect": $(json_list "$cves_in_effect"),
		  "cves_overridden": $(json_list "$cves_overridden")
		}
	END
}

gauge() {
	printf '# HELP %s %s\n# TYPE %s gauge\n' "$1" "$2" "$1"
}

print_metrics() {
	gauge livesmith_host_info "The kernel, the ring and the bundles of this host."
	printf 'livesmith_host_info{kernel="%s",ring="%s",installed="%s",loaded="%s"} 1\n' \
		"$RELEASE" "$RING" "$installed_bundle" "$loaded_bundle"
	gauge livesmith_host_state "1 for the state of the installed bundle."
	for each in $STATES; do
		if [ "$each" = "$state" ]; then value=1; else value=0; fi
		echo "livesmith_host_state{state=\"$each\"} $value"
	done
	gauge livesmith_host_cve_in_effect "1 if the CVE's patch is in effect, 0 if it is overridden."
	for cve in $cves_in_effect; do echo "livesmith_host_cve_in_effect{cve=\"$cve\"} 1"; done
	for cve in $cves_overridden; do echo "livesmith_host_cve_in_effect{cve=\"$cve\"} 0"; done
	gauge livesmith_host_update_failed "1 if the last update from the repository failed."
	if [ -e "$UPDATE_FAILED" ]; then value=1; else value=0; fi
	echo "livesmith_host_update_failed $value"
}

write_metrics() {
	[ -n "$METRICS_FILE" ] && [ -d "${METRICS_FILE%/*}" ] || return 0
	status --prometheus >"$METRICS_FILE.$$" && mv "$METRICS_FILE.$$" "$METRICS_FILE"
}
