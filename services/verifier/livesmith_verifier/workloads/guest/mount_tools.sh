# mount_tools.sh RELEASE [coldplug], for busybox. Makes /tools the root that `enter` expects.
set -e
here=${0%/*}
[ -e /dev/vdb ] || echo 1 >/sys/bus/pci/rescan
mkdir -p /tools /dev/pts /dev/shm /dev/mqueue /sbin
mount -t ext4 -o ro /dev/vda /tools
mount -t ext4 -o ro /dev/vdb /tools/usr/lib/modules
mount --bind "$here" /tools/livesmith
mount --bind /proc /tools/proc
mount --bind /sys /tools/sys
mount --bind /dev /tools/dev
mount -t devpts -o ptmxmode=666 devpts /tools/dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

# The kernel loads modules on demand, as on a host.
printf '#!/bin/sh\nexec chroot /tools /usr/sbin/modprobe "$@"\n' >/sbin/load-module
chmod 755 /sbin/load-module
echo /sbin/load-module >/proc/sys/kernel/modprobe
while read -r module node numbers; do
	if [ "$module" != "#" ] && [ ! -e "/dev/$node" ]; then
		case $node in */*) mkdir -p "/dev/${node%/*}" ;; esac
		major=${numbers%:*}
		mknod "/dev/$node" "${numbers%%[0-9]*}" "${major#?}" "${numbers#*:}"
	fi
done <"/tools/usr/lib/modules/$1/modules.devname"
/sbin/load-module --quiet configfs || true

# The second pass finds the disks and other devices behind the controllers of the first.
for _ in ${2:+1 2}; do
	/sbin/load-module --quiet --all sd_mod $(cat /sys/bus/pci/devices/0000:00:1*/modalias \
		/sys/bus/virtio/devices/*/modalias /sys/bus/usb/devices/*/modalias 2>/dev/null) || true
done
