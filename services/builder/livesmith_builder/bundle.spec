# Stripping would take the module's signature off, and change what was verified.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost livesmith
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
%global _binary_payload w9.gzdio
%global installed /var/lib/kpatch/@release/@module.ko
%global load_first /usr/lib/modules-load.d/@name.conf

Name: @name
Version: @number
Release: 1
Summary: Cumulative livepatch for Linux @release
License: GPL-2.0-only
AutoReqProv: no
Requires: kpatch
Requires: @kernel
@provides

%description
Loading this module replaces every other livepatch, a vendor's included.
It holds a patch for each of these CVEs:
@cves
@caveats

%install
install -D -m 644 %{_sourcedir}/@module.ko %{buildroot}%{installed}
# The modules whose code the fixes newly use. systemd loads them before kpatch.service starts.
install -D -m 644 /dev/null %{buildroot}%{load_first}
for needed in @dependencies; do
	echo "$needed" >>%{buildroot}%{load_first}
done

# Before the previous bundle's package goes, so that its fixes never lapse.
%post
systemctl enable kpatch.service || echo "Enable kpatch.service to load @module at boot." >&2
if [ "$(uname -r)" = "@release" ]; then
	for needed in @dependencies; do
		modprobe "$needed" || echo "@module needs the module $needed, which did not load." >&2
	done
	kpatch load %{installed}
fi

# On an upgrade this module has been replaced by now, unless the new one failed to load.
%preun
if [ -d /sys/module/@module ]; then
	if [ "$1" = 0 ] && [ -d /sys/kernel/livepatch/@module ]; then
		kpatch unload @module
	else
		for second in 1 2 3 4 5; do
			rmmod @module 2>/dev/null && break
			sleep 1
		done
	fi
fi

%files
%dir /var/lib/kpatch/@release
%{installed}
%{load_first}
