//! The kernels and the QEMUs that HMTT is tested on.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::debian::{self, Archive, Release};
use crate::shell::output;

pub struct Qemu {
    pub series: &'static str,
    release: Release,
    suite: &'static str,
}

pub static QEMUS: [Qemu; 3] = [
    Qemu { series: "7.2", release: Release::Bookworm, suite: "bookworm" },
    Qemu { series: "10.0", release: Release::Trixie, suite: "trixie" },
    Qemu { series: "11.1", release: Release::Trixie, suite: "trixie-backports" },
];

impl Qemu {
    /// Its full version, and a `PATH` on which it comes first.
    pub fn fetch(&self) -> Result<(String, OsString)> {
        let (folder, version) = debian::qemu(self.series, self.release, self.suite)?;
        let inherited = env::var_os("PATH").unwrap_or_default();
        Ok((version, env::join_paths([folder].into_iter().chain(env::split_paths(&inherited)))?))
    }
}

pub struct Kernel {
    /// A series, or a major version for its newest series.
    pub name: &'static str,
    release: Release,
    /// The one that its tests run on.
    pub qemu: &'static Qemu,
}

/// The oldest, which is the default, comes first.
pub static KERNELS: [Kernel; 4] = [
    Kernel { name: "6.1", release: Release::Bookworm, qemu: &QEMUS[0] },
    Kernel { name: "6.12", release: Release::Bookworm, qemu: &QEMUS[1] },
    Kernel { name: "6.18", release: Release::Trixie, qemu: &QEMUS[1] },
    Kernel { name: "7", release: Release::Trixie, qemu: &QEMUS[2] },
];

impl Kernel {
    /// With what it takes to build a module for it. Returns its release, as `uname` has it.
    pub fn fetch(&self, hmtt: &Path) -> Result<String> {
        let archive = Archive::open(self.release)?;
        // For a major version alone, `setup` would be content with an older series in the cache.
        let series = if self.name.contains('.') {
            self.name.into()
        } else {
            let images = archive.names(&format!("^linux-image-{}[.]", self.name))?;
            newest_series(&images).with_context(|| format!("apt has no Linux {}", self.name))?
        };
        let image = output(archive.command(hmtt).args(["setup", "--kernel", &series]))?;
        let release = release_of(image.trim());
        let release = release.with_context(|| format!("{image} is not in the cache"))?;
        debian::headers(release, self.release)?;
        Ok(release.into())
    }

    /// The `make` for its modules.
    pub fn kbuild(&self, hmtt: &Path) -> Result<PathBuf> {
        debian::headers(&self.fetch(hmtt)?, self.release)
    }
}

fn newest_series(images: &[String]) -> Option<String> {
    let series = |image: &String| -> Option<(u32, u32)> {
        let mut numbers = image.strip_prefix("linux-image-")?.split(['.', '+', '-']);
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    };
    images.iter().filter_map(series).max().map(|(major, minor)| format!("{major}.{minor}"))
}

fn release_of(image: &str) -> Option<&str> {
    image.rsplit_once("/hmtt/kernels/")?.1.split('/').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_series_is_chosen_by_number() {
        let releases = ["7.9.12+deb13-amd64", "7.10+deb13-amd64", "7.2.6+deb13-amd64", "amd64"];
        let images = releases.map(|release| format!("linux-image-{release}"));
        assert_eq!(newest_series(&images).as_deref(), Some("7.10"));
    }
}
