#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It stays, to reap orphans, and its end is the end of the guest.
set -e
/bin/busybox --install -s /bin
export PATH=/bin

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tracefs tracefs /sys/kernel/tracing
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm /dev/hmtt
mount -t devpts -o ptmxmode=666 devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up

give_up() {
    echo "hmtt: error: $1"
    exit 1
}

# An optional module may not suit this CPU. Its failure counts once something that needs it fails.
failures=
why_9p=
for module in /modules/*.ko; do
    if [ -e "$module" ] && ! why=$(insmod "$module" 2>&1); then
        name=${module##*-}
        name=${name%.ko}
        logged=$(dmesg | sed -n "s/.*] $name: //p" | tail -n 1)
        failures="$failures; $name did not load: ${why##*: }${logged:+ ($logged)}"
        case $module in *-vital-*) give_up "${failures#; }" ;; esac
    fi
done
if [ ! -d /sys/bus/pci/drivers/virtio-pci ] || [ ! -d /sys/bus/virtio/drivers/virtio_console ]; then
    give_up "this kernel needs virtio_pci and virtio_console, built in or in lib/modules above it"
fi
if ! grep -q virtiofs /proc/filesystems; then
    why_9p="this kernel has no virtiofs"
elif [ -n "${hmtt_private_memory:-}" ]; then
    why_9p="virtiofs needs a \`ulimit -f\` of at least --memory"
elif dmesg | grep -q 'heap alloc:off'; then
    # QEMU does not see the host fill a page, and would run the code that it held before.
    why_9p="virtiofs needs init_on_alloc=1 here"
fi
if [ -n "$why_9p" ] && ! { grep -q 9p /proc/filesystems && [ -d /sys/bus/virtio/drivers/9pnet_virtio ]; }; then
    give_up "$why_9p, and there is no 9p file system$failures"
fi
rm -r /modules
if [ -n "${hmtt_window:-}" ] && ! why=$(insmod /hmtt/hmtt_shim.ko "window=$hmtt_window" 2>&1); then
    give_up "the file of --module did not load: ${why##*: }; build hmtt_shim.ko for Linux $(uname -r)"
fi

until [ -e /dev/vport0p1 ] && [ -e /dev/vport0p2 ]; do sleep 0.01; done
exec 3<>/dev/vport0p1 4<>/dev/vport0p2
export why_9p failures HMTT_LOG=debug
if [ -e /hmtt/program ]; then
    /hmtt/hmtt --library-path /hmtt /hmtt/program guest
else
    /hmtt/hmtt guest
fi
