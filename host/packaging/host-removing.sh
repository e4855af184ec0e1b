# shellcheck shell=sh
systemctl stop livesmith-host-update.timer livesmith-host-check-in.service
/usr/sbin/livesmith-host unload
systemctl stop livesmith-host.service
rm -f /var/lib/prometheus/node-exporter/livesmith.prom
rm -rf /var/lib/livesmith-host/kept /var/lib/livesmith-host/apt-lists
