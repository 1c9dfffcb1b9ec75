#!/bin/busybox sh
# shellcheck shell=sh
# All that a nested dom0 starts. It then runs /main.sh, and the machine stops when that ends.

set -e
export PATH=/bin
busybox mkdir -p /proc /sys /tmp /run/lock /run/xen /run/xenstored /etc/xen /var/log/xen /var/lib/xen /var/lib/xenstored
busybox mount -t proc proc /proc
busybox --install -s /bin
ln -s /run /var/run
ln -s /run/lock /var/lock
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts
mount -t devpts devpts /dev/pts
for module in /modules/*; do insmod "$module"; done
mount -t xenfs xenfs /proc/xen

echo 'autoballoon = "off"' >/etc/xen/xl.conf
xenstored --internal-db
xen-init-dom0 >/dev/null
xenconsoled

# Dom0 has no address: it only passes frames between QEMU's device and the domains'.
ip link add xenbr0 type bridge
ip link set xenbr0 arp off up
[ ! -e /sys/class/net/eth0 ] || ip link set eth0 master xenbr0 up

# Gives the path of QEMU's serial port number $1, once the driver has found it.
port() {
    until [ -e "$(echo /dev/vport*p"$1")" ]; do sleep 0.02; done
    echo /dev/vport*p"$1"
}

set +e
# shellcheck source=/dev/null
(. /main.sh)
poweroff -f
