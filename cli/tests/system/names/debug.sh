#!/bin/sh
# Builds the file $1 in each way that keeps debug information elsewhere. Each program is named like
# its function. The folder `system` stands for /usr/lib/debug.
set -e
source=$1
build() { name=$1; shift; cc -O1 -g -DNAME="$name" "$@" "$source" -o "$name"; }
split() { mkdir -p "$(dirname "$2")"; objcopy --only-keep-debug "$1" "$2"; strip "$1"; }
link() { split "$1" "$2"; objcopy --add-gnu-debuglink="$2" "$1"; }
by_id() { readelf -n "$1" | sed -n 's|.*Build ID: \(..\)\(.*\)|system/.build-id/\1/\2.debug|p'; }

build g
build zlib -Wl,--compress-debug-sections=zlib
build zlib_gnu -Wl,--compress-debug-sections=zlib-gnu
build zstd -Wl,--compress-debug-sections=zstd
build beside; link beside beside.dbg
build dot_debug -Wl,--build-id=none; link dot_debug .debug/dot_debug.dbg
# A stale file in the first place must not end the search.
cp beside.dbg dot_debug.dbg
build by_path; link by_path "system$PWD/by_path.dbg"
build by_id; split by_id "$(by_id by_id)"
build dwo -gsplit-dwarf
build dwp -gsplit-dwarf -gdwarf-4; dwp -e dwp; rm dwp*.dwo
build dwz; build dwz_too; dwz -m system/shared.debug -M /usr/lib/debug/shared.debug dwz dwz_too
build sup; build sup_too; dwz --dwarf-5 -m sup.debug sup sup_too

build mini; objcopy --only-keep-debug mini symbols; strip -g symbols; xz symbols
strip mini; objcopy --add-section .gnu_debugdata=symbols.xz mini

build stale; link stale stale.dbg; cp beside.dbg stale.dbg
stale=$(by_id stale); mkdir -p "$(dirname "$stale")"; cp beside.dbg "$stale"
build fifo; link fifo fifo.dbg; rm fifo.dbg; mkfifo fifo.dbg
build secret; link secret secret.dbg; chmod 600 secret.dbg; chown nobody secret

# The linker discards `unused`, and leaves its debug information over the start of the file.
echo 'void unused(void) { __asm__(".skip 65536"); }' >unused.c
build overlaid -ffunction-sections -Wl,--gc-sections unused.c
