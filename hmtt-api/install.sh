#!/bin/sh
# Builds and installs the header, the libraries and the pkg-config file; with --java, also the
# class and the agent. HMTT_BUILT names a folder in which cargo has built the libraries already.
# DESTDIR is put before PREFIX, as with `make install`.
set -eu

java=false
if [ "${1-}" = --java ]; then
    java=true
    shift
fi
case "$#:${1-}" in
1:-* | 1: | [!1]*)
    echo "usage: $0 [--java] PREFIX" >&2
    exit 2
    ;;
esac
prefix=$(realpath --canonicalize-missing "$1")
staged=${DESTDIR-}$prefix
here=$(dirname "$(realpath "$0")")

if [ -z "${HMTT_BUILT-}" ]; then
    HMTT_BUILT=$here/../target/carried
    cargo build --profile carried --manifest-path "$here/Cargo.toml" --target-dir "$here/../target"
fi
install -D -m 644 -t "$staged/include" "$here/include/hmtt.h"
install -D -m 644 -t "$staged/lib" "$HMTT_BUILT/libhmtt_api.so" "$HMTT_BUILT/libhmtt_api.a"
mkdir -p "$staged/lib/pkgconfig"
{
    printf 'prefix=%s\n' "$prefix" | sed 's/ /\\ /g'
    sed -n 's/^version = "\(.*\)"/version=\1/p' "$here/../Cargo.toml"
    cat "$here/hmtt-api.pc.in"
} >"$staged/lib/pkgconfig/hmtt-api.pc"

if $java; then
    jdk=${JAVA_HOME:-$(dirname "$(dirname "$(realpath "$(command -v javac)")")")}
    # The agent needs the library beside it, and not an older one on LD_LIBRARY_PATH.
    cc -O2 -Wall -shared -fPIC -fvisibility=hidden -I"$staged/include" -I"$jdk/include" -I"$jdk/include/linux" \
        "$here"/java/*.c -L"$staged/lib" -lhmtt_api -Wl,--disable-new-dtags,-rpath,"\$ORIGIN" \
        -o "$staged/lib/libhmtt_java.so"
    classes=$(mktemp -d)
    trap 'rm -r "$classes"' EXIT
    "$jdk/bin/javac" --release 11 -d "$classes" "$here/java/hmtt/Hmtt.java"
    mkdir -p "$staged/share/java"
    "$jdk/bin/jar" --create --file "$staged/share/java/hmtt.jar" -C "$classes" .
fi
