#!/bin/sh
# In a guest whose clock counts instructions: guest_cost.sh HMTT TIER...
# For each TIER, `none`, `markers` or then `names`, prints how many thousand instructions each script in `loads` takes.
set -eu

used() { sed -n 's/^usage_usec //p' /sys/fs/cgroup/bench/cpu.stat; }

if [ "$1" = measure ]; then
    for load in loads/*; do
        # The pauses let the daemon finish its start-up, and its work on the load.
        sleep 0.05
        before=$(used)
        sh "$load" >/dev/null
        sleep 0.05
        echo "$2 ${load#loads/} $(($(used) - before))"
    done
    exit
fi

hmtt=$1
shift
mkdir /dev/shm/work /sys/fs/cgroup/bench
echo $$ >/sys/fs/cgroup/bench/cgroup.procs
cp -r . /dev/shm/work
cd /dev/shm/work
export TMPDIR=/dev/shm HMTT_LOG=warn
# Fetches the programs from the host.
sh "$0" measure warming >/dev/null
for tier in "$@"; do
    flags="--tier $tier"
    case $tier in
    none) sh "$0" measure none && continue ;;
    markers) insmod module/hmtt_shim.ko window=1M@0x10000000 && flags= ;;
    names) flags=--kernel-names ;;
    esac
    # shellcheck disable=SC2086
    "$hmtt" record --heap off $flags -o "$tier" -- sh "$0" measure "$tier"
done
