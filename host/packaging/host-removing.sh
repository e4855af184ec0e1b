# shellcheck shell=sh
/usr/sbin/livesmith-host unload
systemctl stop livesmith-host-update.timer livesmith-host-check-in.service livesmith-host.service
# While the program is still there, so that the server stops counting this host as protected.
/usr/sbin/livesmith-host check-in
rm -f /var/lib/prometheus/node-exporter/livesmith.prom
rm -rf /var/lib/livesmith-host/kept /var/lib/livesmith-host/apt-lists
