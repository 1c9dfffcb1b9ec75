#!/bin/busybox sh
# shellcheck shell=sh
# All that a Linux guest starts. The machine stops when its program ends.

set -e
export PATH=/bin HOME=/
address=
# shellcheck source=/dev/null
. /settings.sh
read -r program </etc/program || :

busybox mkdir -p /proc /tmp
busybox mount -t proc proc /proc
busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do busybox insmod "$module"; done
if [ -n "$address" ]; then
    busybox ip address add "$address" dev eth0
    busybox ip link set eth0 up
fi

# The second serial port is standard output, and must not add carriage returns.
exec >/dev/ttyS1
busybox stty -opost <&1
"$program" "$@" </dev/null || echo "$program ended with status $?" >&2
# Setting the modes of a port waits until its output has gone.
busybox stty -opost <&1
busybox stty opost <&2
busybox poweroff -f
