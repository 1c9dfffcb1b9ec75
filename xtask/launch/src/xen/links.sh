#!/bin/sh
# Tells each domain of one Caisson system the ids of the others, which it cannot look up itself.
# Run it in dom0, before or after they are created, and leave it running for when one reboots.

# In the order of their VM numbers. Edit this if you rename them.
names='@NAMES@'

introduce() {
    ids=$(for name in $names; do xl domid "$name" 2>/dev/null || echo none; done)
    for reader in $ids; do
        [ "$reader" = none ] && continue
        number=0
        for id in $ids; do
            # The domain can read this node, and only dom0 can write it.
            node=/local/domain/$reader/@PEERS@/$number
            number=$((number + 1))
            if [ "$id" != none ]; then
                [ "$id" = "$reader" ] || xenstore-write "$node" "$id"
            elif id=$(xenstore-read "$node" 2>/dev/null) && ! xenstore-exists "/local/domain/$id/name"; then
                xenstore-rm "$node"
            fi
        done
    done
}

xenstore-watch @introduceDomain @releaseDomain | while read -r _; do introduce </dev/null; done
