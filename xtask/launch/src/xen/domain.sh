#!/bin/sh
# Runs in dom0, and takes one VM of a run through its lives. $1 is its domain's name.
#
# Orders come on standard input, and answers and xl's messages go to standard output. Standard error
# is a stream both ways, which leads to the domain's console. When the orders end, however the
# launcher did, the domain is destroyed.

exec 3>&2 2>&1
name=$1 domain='' sender='' receiver='' introducer=''
folder=$(mktemp -d) && cd "$folder" || exit

# Copies $2 bytes of the orders to the file $1.
receive() {
    dd of="$1" bs="$2" count=1 iflag=fullblock 2>/dev/null
}

# The console's stream outlasts a domain, so $token marks in each direction where a life begins.
create() {
    while IFS= read -r line <&3 && [ "$line" != "$token" ]; do :; done
    printf '%s' "$token" >&3
    xl create -q domain.cfg </dev/null 3>&- && domain=$(xl domid "$name") || return
    if grep -q '^vif' domain.cfg; then
        [ -z "$CAISSON_BRIDGE" ] || ip link set "vif$domain.0" master "$CAISSON_BRIDGE" up || return
        xenstore-write "backend/vif/$domain/0/hotplug-status" connected || return
    fi
    echo "$token created $domain"
    tries=0
    until terminal=$(xenstore-read "/local/domain/$domain/console/tty" 2>/dev/null) && [ -n "$terminal" ]; do
        [ $((tries += 1)) -lt 600 ] || { echo 'xenconsoled does not serve the domain'; return 1; }
        sleep 0.05
    done
    cat <&3 >"$terminal" 2>/dev/null &
    sender=$!
    { cat "$terminal" >&3 2>/dev/null; echo "$token ended"; } &
    receiver=$!
}

destroy() {
    [ -z "$sender" ] || kill "$sender" 2>/dev/null
    [ -z "$domain" ] || xl destroy "$name" </dev/null >/dev/null 2>&1
    [ -z "$sender" ] || wait "$sender" "$receiver" 2>/dev/null
    domain='' sender=''
}

# A closed stream must not end this script before it has cleaned up.
trap : PIPE
trap 'destroy; rm -rf "$folder"; [ -z "$introducer" ] || kill 0' EXIT
trap exit HUP INT TERM

echo waiting
while read -r order first second third; do
    case $order in
    introduce)
        receive links.sh "$first"
        sh links.sh </dev/null 3>&- &
        introducer=$!
        ;;
    create)
        token=$first
        echo "$token begun"
        receive domain.cfg "$second" && receive settings "$third" && create || echo "$token ended"
        ;;
    destroy) destroy ;;
    pause | unpause) xl "$order" "$name" </dev/null ;;
    esac
done
