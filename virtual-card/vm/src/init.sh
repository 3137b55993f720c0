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
# Reading all symbols takes seconds here, so it is done before the guest is saved.
cat /proc/kallsyms >/symbols || true
grep -wF -e __per_cpu_offset -e current_task -e pcpu_hot /symbols >/dev/hmtt/symbols || true

until [ -e /dev/vport0p1 ] && [ -e /dev/vport0p2 ]; do sleep 0.01; done
exec 3<>/dev/vport0p1 4<>/dev/vport0p2
cat /symbols >&3
rm /symbols
printf '\0' >&3

# The guest is saved here: QEMU cannot save one that has mounted the host's files.
IFS= read -r hmtt <&3
IFS= read -r HMTT_LOG <&3
export HMTT_LOG
if [ -n "$why_9p" ]; then
    echo "hmtt: warning: $why_9p, so files come by 9p: sockets, FIFOs and unlinked files fail$failures"
    mount -t 9p -o noatime,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
else
    # The device has only just been plugged in.
    echo 1 >/sys/bus/pci/devices/0000:00:1e.0/rescan
    mount -t virtiofs -o noatime files /host
    # Or a shared mapping could have only a hundredth of the dirty pages that a disk allows it.
    for limits in /sys/class/bdi/0:*; do
        echo 100 >"$limits/max_ratio"
        echo 99 >"$limits/min_ratio"
    done
fi
for folder in dev proc sys; do mount --move /$folder /host/$folder; done
cd /host
mount --move . /
chroot . "$hmtt" guest
