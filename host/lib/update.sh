# shellcheck shell=sh
# Installs and upgrades livesmith's packages, from the livesmith repository and no other.

APT_SOURCE=$ROOT/etc/apt/sources.list.d/livesmith.sources
DNF_SOURCE=$ROOT/etc/yum.repos.d/livesmith.repo
UPDATE_FAILED=$STATE/update-failed

update() {
	update_status=0
	(lock kernel && end_crash_window_if_due)
	# These can pass by themselves. A module that an operator unloaded stays unloaded.
	if grep -qsE '^(stalled|foreign_livepatch|damaged) ' "$FAILURE"; then changing load; fi
	# The meta-package livesmith-livepatch brings this file.
	if [ -e "$LIB/follow-kernels" ]; then
		if (lock update && update_packages); then
			rm -f "$UPDATE_FAILED"
		else
			say "The update failed, for the reason above. What was loaded stays loaded."
			touch "$UPDATE_FAILED"
			update_status=1
		fi
	fi
	check_in && return $update_status
}

update_packages() {
	if [ -f "$APT_SOURCE" ]; then
		update_with_apt
	elif [ -f "$DNF_SOURCE" ]; then
		update_with_dnf
	else
		say "Neither $APT_SOURCE nor $DNF_SOURCE exists. Enroll this host."
		return 1
	fi
}

installed_kernels() {
	echo "$RELEASE"
	for modules in "$ROOT"/lib/modules/*/kernel; do
		[ ! -d "$modules" ] || basename "${modules%/kernel}"
	done
}

# With lists of its own, so that the machine's other lists are neither fetched nor deleted.
our_apt() {
	apt_program=$1
	shift
	DEBIAN_FRONTEND=noninteractive "$apt_program" -q \
		-o "Dir::Etc::SourceList=$APT_SOURCE" -o Dir::Etc::SourceParts=- \
		-o "Dir::State::Lists=$STATE/apt-lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= \
		-o APT::Update::Error-Mode=any -o Acquire::Languages=none -o DPkg::Lock::Timeout=600 "$@"
}

debs_in_state() {
	dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' "$2" 2>/dev/null |
		sed -En "s/^($1) //p"
}

# shellcheck disable=SC2086 # Package names have no spaces.
update_with_apt() {
	# A module that crashes the host as it is installed leaves dpkg interrupted, and apt refusing.
	unfinished=$(debs_in_state 'half-configured|unpacked' 'livesmith-*')
	[ -z "$unfinished" ] || dpkg --configure $unfinished
	mkdir -p "$STATE/apt-lists/partial"
	our_apt apt-get update || return
	offered=$(our_apt apt-cache -o Dir::State::status=/dev/null pkgnames livesmith-) || return
	held=$(our_apt apt-mark showhold) || return
	wanted=$(installed_kernels | tr 'A-Z_~' 'a-z--' | sed 's/^/livesmith-livepatch-/')
	names=$(printf '%s\n' livesmith-host livesmith-livepatch $wanted | sort -u |
		grep -xF -e "$offered" | grep -vxF -e "$held")
	our_apt apt-get install --yes --no-remove --no-install-recommends $names || return
	unused=$(debs_in_state installed 'livesmith-livepatch-*' | grep -vxF -e "$wanted" -e "$held")
	[ -z "$unused" ] || our_apt apt-get purge --yes $unused
}

our_dnf() {
	dnf --assumeyes --repo=livesmith --setopt=livesmith.skip_if_unavailable=False \
		--setopt=install_weak_deps=False "$@"
}

# A kernel's RPM requires that kernel, so dnf removes the two together.
# shellcheck disable=SC2086
update_with_dnf() {
	provides=$(installed_kernels | sort -u | sed 's/.*/livesmith-livepatch(&)/' | paste -sd , -)
	our_dnf --refresh makecache &&
		names=$(our_dnf --quiet repoquery --queryformat '%{name}\n' --whatprovides "$provides") ||
		return
	[ -z "$names" ] || our_dnf install $names || return
	our_dnf upgrade 'livesmith-*'
}
