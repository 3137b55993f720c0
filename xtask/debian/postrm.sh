#!/bin/sh
# Captures in /var/lib/hmtt and keys in /etc/hmtt are the user's, and stay.
set -e

if [ "$1" = purge ]; then
    rm -rf /var/cache/hmtt
fi
