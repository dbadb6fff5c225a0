#!/bin/sh
# Restarts a resizelet that is running, which stops no container. Starts none.
set -e
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload
systemctl try-restart resizelet.service ||
	echo "resizelet has not come back: see 'journalctl -u resizelet', or run 'resizectl handback'" >&2
