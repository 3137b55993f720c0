#!/bin/sh
# In a guest whose clock counts instructions: guest_cost.sh HMTT TIER...
# For each TIER, or `none`, prints how many thousand instructions each script in `loads` takes.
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
    if [ "$tier" = none ]; then
        sh "$0" measure none
    else
        "$hmtt" record --heap off --tier "$tier" -o "$tier" -- sh "$0" measure "$tier"
    fi
done
