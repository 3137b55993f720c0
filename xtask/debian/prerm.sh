#!/bin/sh
# Installing starts no daemon and builds no module, but the user may have done either since.
set -e

if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl disable --now hmtt-record.service || true
fi
# DKMS cannot remove a module once its source is gone.
if [ "${2-}" != @VERSION@ ] && [ -d /var/lib/dkms/hmtt-shim/@VERSION@ ]; then
    dkms remove hmtt-shim/@VERSION@ --all || true
fi
