# Turns the Debian tree in $BASE into disk.img, vmlinuz and initrd.img in the working directory.
set -euo pipefail
cp --archive --link "$BASE" root # so a file of the base is replaced, never edited
rm -rf root/var/cache/apt/archives/*.deb root/etc/hostname root/etc/hosts root/etc/resolv.conf
echo "$NAME" >root/etc/hostname
echo "127.0.0.1 localhost $NAME" >root/etc/hosts
units=root/etc/systemd/system

# One command for each connection: a script that ends in NUL, then its input.
# The answer is its output, then a line with its exit status.
cat >root/usr/local/bin/guest-shell <<'END'
#!/bin/bash
IFS= read -rd '' script
bash -euo pipefail -c "$script"
printf '\0exit %d\n' $?
END
chmod +x root/usr/local/bin/guest-shell
cat >$units/guest-shell.socket <<END
[Socket]
ListenStream=0.0.0.0:$PORT
Accept=yes
END
cat >$units/guest-shell@.service <<END
[Unit]
CollectMode=inactive-or-failed
[Service]
ExecStart=/usr/local/bin/guest-shell
User=root
StandardInput=socket
StandardError=socket
TasksMax=infinity
LimitNOFILE=1048576
OOMPolicy=continue
END
cat >$units/guest-network.service <<END
[Unit]
Wants=guest-shell.socket
Before=network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -ec 'modprobe virtio_net; ip addr add $IP/30 dev eth0; ip link set eth0 up; ip route add default via $GATEWAY'
END
mkdir -p $units/sockets.target.wants
ln -s ../guest-shell.socket $units/sockets.target.wants/
ln -s ../guest-network.service $units/multi-user.target.wants/

# Tests start containerd as they need it. The rest only slows the boot.
rm -f $units/multi-user.target.wants/containerd.service
for unit in serial-getty@ttyS0.service getty.target timers.target e2scrub_reap.service ldconfig.service \
	systemd-hwdb-update.service systemd-journal-catalog-update.service systemd-firstboot.service systemd-logind.service \
	systemd-udevd.service systemd-udevd-{control,kernel}.socket systemd-udev-{trigger,load-credentials}.service; do
	ln -sf /dev/null "$units/$unit"
done

# On a busy host the emulator can take minutes over anything.
mkdir -p $units.conf.d
printf '[Manager]\nDefaultTimeoutStartSec=10min\n' >$units.conf.d/patience.conf

cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd.img
"$MKE2FS" -q -t ext4 -d root disk.img 16G
rm -r root
