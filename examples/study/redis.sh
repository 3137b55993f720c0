#!/bin/sh
# Redis under its own benchmark, through a socket file.
set -e
socket=/dev/shm/redis.$$
redis-server --port 0 --unixsocket "$socket" --save '' &
until [ -S "$socket" ]; do sleep 0.1; done
redis-benchmark -s "$socket" -t set,get -n 50000 -r 50000 -d 256 -P 16 -q
redis-cli -s "$socket" shutdown
wait
