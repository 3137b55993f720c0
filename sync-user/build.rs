//! Links the shim, so that it loads under any C library for x86-64, and its stand-in for 32 bits.

#[path = "../xtask/carry.rs"]
mod carry;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let sources = ["hmtt-api/abi", "hmtt-api/preload", "hmtt-api/runtime", "protocol/src"];
    let archive = carry::build("hmtt-preload", &sources).with_extension("a");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it for build scripts"));
    let empty = ["-x", "c", "/dev/null"];

    // Against the real library, each import would need the version that this machine has.
    let libc = folder.join("libc.so");
    link(&libc, |linker| linker.args(empty).arg("-Wl,-soname,libc.so.6"));
    link(&folder.join("shim.so"), |linker| {
        linker.args([
            "-Wl,--undefined=malloc",
            "-Wl,--version-script=../hmtt-api/preload/exports.map",
        ]);
        linker.arg("-Wl,--defsym=hmtt_shim_call=hmtt_checked_call");
        // Binding a symbol at its first call would take kilobytes of the caller's stack.
        linker.args(["-Wl,-z,now,-z,relro,-z,initfirst", "-Wl,--gc-sections,--eh-frame-hdr,-S"]);
        linker.arg(archive).arg("-Wl,--no-as-needed").arg(libc)
    });
    link(&folder.join("shim-32.so"), |linker| linker.args(empty).args(["-m32", "-s"]));
}

fn link(output: &Path, arguments: impl FnOnce(&mut Command) -> &mut Command) {
    let mut linker = Command::new("cc");
    linker.args(["-shared", "-nostdlib", "-Wl,-z,noexecstack,--build-id", "-o"]).arg(output);
    let status = arguments(&mut linker).status().expect("cc runs");
    assert!(status.success(), "{} was not linked", output.display());
}
