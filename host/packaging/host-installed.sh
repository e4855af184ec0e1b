# shellcheck shell=sh
systemctl daemon-reload
systemctl start livesmith-host.service livesmith-host-update.timer
