# shellcheck shell=sh
# The update waits for the package manager that is running this script.
systemctl start --no-block livesmith-host-update.service
