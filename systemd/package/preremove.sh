#!/bin/sh
# Gives the node back to the kubelet, if it has one.
set -e
case $1 in
remove | 0) ;; # dpkg's and rpm's words for a removal that is no upgrade
*) exit 0 ;;
esac
if [ ! -d /run/systemd/system ]; then
	rm -f /etc/systemd/system/multi-user.target.wants/resizelet.service
elif systemctl is-enabled --quiet resizelet.service || [ -e /run/resizelet-active ]; then
	if [ "$(systemctl show --property=LoadState --value kubelet.service)" = loaded ]; then
		resizectl handback --force
	else
		systemctl disable --now resizelet.service
		echo "This node has no agent now. Its containers go on running." >&2
	fi
fi
# This is the last try, since the unit that repeats it goes with the package.
[ ! -d /run/systemd/system ] || systemctl stop resizelet-unlabel.service || true
resizelet --unlabel-node || echo "Remove the label yourself: kubectl label node NAME resizelet.io/agent-" >&2
