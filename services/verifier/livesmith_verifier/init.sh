#!/bin/busybox sh
# The guest's only job is to answer SSH.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tracefs tracefs /sys/kernel/tracing
while read -r module; do
	insmod "$module"
done </etc/boot-modules
ip link set lo up
ip link set eth0 up
ip addr add 10.0.2.15/24 dev eth0
sh /var/lib/livesmith-guest/own/steps.sh make_instance
# The snapshot is taken while this waits. What follows is each case's own.
/var/lib/livesmith-guest/own/agent resume || exit
dropbear -F -E -s -r /etc/host_key 2>/dev/null &
echo "livesmith: guest is up"
while :; do
	wait
	sleep 1
done
