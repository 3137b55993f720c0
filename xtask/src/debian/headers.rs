//! What building a module for a guest's kernel takes: its headers, kbuild's tools and its gcc.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::archive::{Archive, Release, download_unlisted, unpacked};
use super::programs::{quoted, wrap_all, write_script};

/// The backports still list this kernel, but its headers are left in the pool alone.
const UNLISTED: &str = "6.18.15+deb13";
const UNLISTED_FILES: [(&str, &str); 3] = [
    (
        "linux-headers-6.18.15+deb13-amd64_6.18.15-1~bpo13+1_amd64.deb",
        "1b19c975adf29e89c4cb2680e862db89b787fc5144a638b001854b075b4cc255",
    ),
    (
        "linux-headers-6.18.15+deb13-common_6.18.15-1~bpo13+1_all.deb",
        "a54ed9b3be5247fe2e003423e067cb8e8b06e4a44a09459b85cfec0afbcbd5ef",
    ),
    (
        "linux-kbuild-6.18.15+deb13_6.18.15-1~bpo13+1_amd64.deb",
        "5e64129020cdb5effd6ed3895ca89608ef17bcf643eedfc8013dad89bab70a02",
    ),
];

/// Makes `headers-<kernel>/make` in the cache, which the module's test takes for kbuild, and returns it.
pub fn headers(kernel: &str, release: Release) -> Result<PathBuf> {
    let compiler = compiler(release)?;
    let version = kernel.trim_end_matches("-amd64");
    let [common, flavour] =
        ["common", "amd64"].map(|part| format!("linux-headers-{version}-{part}"));
    let download = |work: &Path| {
        if version == UNLISTED {
            return UNLISTED_FILES.iter().try_for_each(|(file, sha256)| {
                download_unlisted(&format!("pool/main/l/linux/{file}"), sha256, work)
            });
        }
        let kbuild = if version.starts_with("6.1.") { "6.1" } else { version };
        let packages: [&str; 3] = [&common, &flavour, &format!("linux-kbuild-{kbuild}")];
        let advice = || format!("if {kernel} is out of date, remove it from the cache's kernels");
        Archive::open(release)?.download(&packages, work).with_context(advice)
    };
    let finish = |folder: &Path, place: &Path| {
        wrap_all(folder, place, &compiler)?;
        // Debian's own entry point works only once installed.
        let script = format!(
            "src={}/usr/src\nPATH={}/usr/bin:$PATH\n\
             exec make -C \"$src/{common}\" O=\"$src/{flavour}\" \"$@\"",
            quoted(place),
            quoted(&compiler)
        );
        write_script(&folder.join("make"), &script)
    };
    unpacked(&format!("headers-{kernel}"), download, finish).map(|folder| folder.join("make"))
}

/// With the libraries of kbuild's tools.
fn compiler(release: Release) -> Result<PathBuf> {
    let packages = match release {
        Release::Bookworm => ["gcc-12", "libelf1"],
        Release::Trixie => ["gcc-14", "libelf1t64"],
    };
    unpacked(
        &format!("gcc-{}", release.name()),
        |work| Archive::open(release)?.download_closure(release.name(), &packages, work),
        |folder, place| wrap_all(folder, place, place),
    )
}
