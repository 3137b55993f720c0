//! A QEMU of any Debian release.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::archive::{Archive, Release, unpacked};
use super::programs::{quoted, wrap_all, write_script};
use crate::shell::output;

const PROGRAM: &str = "qemu-system-x86_64";

/// A folder for `PATH` with no other program, and the full version of that one.
pub fn qemu(series: &str, release: Release, suite: &str) -> Result<(PathBuf, String)> {
    let folder = unpacked(
        &format!("qemu-{series}"),
        |work| Archive::open(release)?.download_closure(suite, &["qemu-system-x86"], work),
        finish,
    )?;
    let banner = output(Command::new(folder.join(PROGRAM)).arg("--version"))?;
    let version = banner.split_whitespace().nth(3).unwrap_or_default();
    ensure!(version.starts_with(&format!("{series}.")), "{suite} has QEMU {version}, not {series}");
    Ok((folder, version.into()))
}

fn finish(folder: &Path, place: &Path) -> Result<()> {
    wrap_all(folder, place, place)?;
    // Or it would take the firmware and the modules of the QEMU that is installed.
    let script = format!(
        "usr={}/usr\n\
         export QEMU_MODULE_DIR=\"$usr/lib/x86_64-linux-gnu/qemu\"\n\
         exec \"$usr/bin/{PROGRAM}\" -L \"$usr/share/qemu\" -L \"$usr/share/seabios\" \"$@\"",
        quoted(place)
    );
    write_script(&folder.join(PROGRAM), &script)
}
