#!/bin/sh
# The module's whole life, in a guest that has reserved 1M at 0x10000000, and 1M at 0xd0000000 where
# there is no DRAM. The argument is hmtt.
set -eux
hmtt=$1

refused() {
    if insmod hmtt-shim/hmtt_shim.ko "$1"; then exit 1; fi
    dmesg | tail -n 1 | grep -F "$2"
}

refused window=1M 'name the reserved memory'
refused window=100K@0x10000000 'multiple of 512K'
refused window=2M@0x10000000 '0x10100000 is not reserved'
refused window=1M@0xfec00000 'not usable DRAM'
refused window=1M@0xd0000000 'not usable DRAM'

./window fill
insmod hmtt-shim/hmtt_shim.ko window=1M@0x10000000
./window check
[ "$(stat -c %a /dev/hmtt_window)" = 400 ]
grep -q debugfs /proc/mounts || mount -t debugfs none /sys/kernel/debug
grep '10000000-0x0*10100000] uncached' /sys/kernel/debug/x86/pat_memtype_list

"$hmtt" doctor --json >doctor.json || true
"$hmtt" record --heap off --kernel-names --exact futex --channel-mask 0x4080 -o capture -- sh -c './futex >/dev/null &&
    insmod driver/marking_driver.ko && rmmod marking_driver && ! rmmod hmtt_shim'

rmmod hmtt_shim
[ ! -e /dev/hmtt_window ]
if grep hmtt_shim /proc/iomem || dmesg | grep -E 'WARNING:|BUG:'; then exit 1; fi
