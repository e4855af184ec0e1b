#!/bin/sh
# Enrolls this host in livesmith's ring @ring. Run it as root. It is safe to run again.
# It holds tokens, so keep it private. The repositories' key is @fingerprint.
set -eu

# In braces, so that half a script fails and does nothing.
{

ca_file='@ca_file'
repository_ca_file='@repository_ca_file'
# It is not exported, and reaches files only through here-documents.
download_token='@download_token'

die() {
	echo "livesmith: $*" >&2
	exit 1
}

# put MODE PATH, from standard input. Nobody else can read the file before it has its mode.
put() {
	mkdir -p "${2%/*}"
	rm -f "$2.new"
	(umask 077 && cat >"$2.new")
	chmod "$1" "$2.new"
	mv -f "$2.new" "$2"
}

put_key() {
	put 644 "$1" <<'END_OF_KEY'
@public_key
END_OF_KEY
}

write_settings() {
	others=$(grep -svE '^[[:space:]]*(SERVER|RING|CA_FILE)[[:space:]]*=' /etc/livesmith/host.conf || :)
	printf '%s\n' 'SERVER=@server' 'RING=@ring' ${ca_file:+"CA_FILE=$ca_file"} ${others:+"$others"} |
		put 644 /etc/livesmith/host.conf
	old_sum=$([ ! -s /etc/livesmith/host.token ] || cksum </etc/livesmith/host.token)
	put 600 /etc/livesmith/host.token <<'END_OF_TOKEN'
@host_token
END_OF_TOKEN
	if [ -n "$old_sum" ] && [ "$old_sum" != "$(cksum </etc/livesmith/host.token)" ]; then
		echo "livesmith: This host had another token. Unless that had the same name, the server" \
			"refuses its check-ins until you run: livesmith forget $(uname -n)" >&2
	fi
	[ -z "$ca_file" ] || put 644 "$ca_file" <<'END_OF_CA'
@authorities
END_OF_CA
}

enroll_with_apt() {
	put_key /etc/apt/keyrings/livesmith.asc
	put 644 /etc/apt/sources.list.d/livesmith.sources <<'END'
Types: deb
URIs: @repository/apt
Suites: @ring
Components: main
Architectures: amd64
Signed-By: /etc/apt/keyrings/livesmith.asc
END
	rm -f /etc/apt/auth.conf.d/livesmith.conf /etc/apt/apt.conf.d/50livesmith
	[ -z "$download_token" ] || put 600 /etc/apt/auth.conf.d/livesmith.conf <<END
machine @repository/apt login livesmith password $download_token
END
	[ -z "$repository_ca_file" ] || put 644 /etc/apt/apt.conf.d/50livesmith <<END
Acquire::https::@repository_host::CaInfo "$repository_ca_file";
END
	export DEBIAN_FRONTEND=noninteractive
	apt-get -q -o Dir::Etc::SourceList=/etc/apt/sources.list.d/livesmith.sources \
		-o Dir::Etc::SourceParts=- -o APT::Get::List-Cleanup=false -o APT::Update::Error-Mode=any \
		update || die "apt cannot use @repository, for the reason above."
	# A new host may have no lists yet of the distribution, which has curl and kmod.
	install_with_apt || { apt-get -q update || : && install_with_apt; }
}

install_with_apt() {
	apt-get -q -o DPkg::Lock::Timeout=600 install --yes --no-remove --no-install-recommends \
		livesmith-livepatch
}

enroll_with_dnf() {
	put_key /etc/pki/rpm-gpg/RPM-GPG-KEY-livesmith
	put 600 /etc/yum.repos.d/livesmith.repo <<END
[livesmith]
name=livesmith, ring @ring
baseurl=@repository/dnf/@ring
gpgcheck=1
repo_gpgcheck=1
gpgkey=file:///etc/pki/rpm-gpg/RPM-GPG-KEY-livesmith
includepkgs=livesmith-*
metadata_expire=300
skip_if_unavailable=1
${repository_ca_file:+sslcacert=$repository_ca_file}
${download_token:+username=livesmith}
${download_token:+password=$download_token}
END
	dnf --assumeyes --repo=livesmith --setopt=livesmith.skip_if_unavailable=0 --refresh makecache ||
		die "dnf cannot use @repository, for the reason above."
	dnf --assumeyes install livesmith-livepatch
}

main() {
	[ "$(id -u)" = 0 ] || die "Run this as root, as with: ssh HOST sudo sh"
	[ "$(uname -m)" = x86_64 ] || die "livesmith has livepatches only for x86_64."
	umask 022
	# By the distribution, since Fedora packages apt and Debian packages dnf.
	if [ -e /etc/debian_version ]; then
		manager=apt
	elif command -v dnf >/dev/null; then
		manager=dnf
	else
		die "This host is no Debian or derivative, and has no dnf."
	fi
	write_settings
	"enroll_with_$manager"
	echo "livesmith: This host is in the ring @ring. To see its state, run: livesmith-host status"
}

# A package manager must not read the script as its input.
main </dev/null
}
