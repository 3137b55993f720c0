#!/bin/sh
# Short-lived processes, which share their libraries and reuse each other's frames.
for first in $(seq 10); do seq "$first" 20000 | sort -r | tr 1 2 | md5sum; done
