#!/bin/sh
# Runs the system in this folder. It takes the options of `caisson run`; `--help` lists them.
here=$(dirname -- "$(readlink -f -- "$0")")
exec "$here/bin/caisson" run --package "$here" "$@"
