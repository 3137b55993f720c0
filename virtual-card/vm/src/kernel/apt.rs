//! Debian's and Ubuntu's kernel packages, which are unpacked and never installed.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::cache::image_in;
use super::image::{module_folder, module_root};
use crate::error::{Error, Result, in_cache};
use crate::host::{Interrupted, names_in, output, program, run};

/// The packages of one release.
pub(super) struct Offer {
    pub release: String,
    packages: Vec<String>,
}

/// `None` without apt.
pub(super) fn offers() -> Result<Option<Vec<Offer>>> {
    let Ok(program) = program("apt-cache", "apt") else { return Ok(None) };
    // A package that is only installed cannot be downloaded.
    let options = ["-o=Dir::State::status=/dev/null", "-o=Dir::Cache::pkgcache="];
    let names = output(Command::new(program).args(options).args(["pkgnames", "linux-"]))?;
    Ok(Some(offers_among(&String::from_utf8_lossy(&names).lines().collect())))
}

fn offers_among(names: &BTreeSet<&str>) -> Vec<Offer> {
    let images = names.iter().filter_map(|name| name.strip_prefix("linux-image-"));
    let releases: BTreeSet<&str> = images.map(|it| it.trim_start_matches("unsigned-")).collect();
    let releases = releases.into_iter().filter(|release| is_generic(release));
    releases.filter_map(|release| Offer::new(release, names)).collect()
}

/// Other flavours, such as `-cloud-amd64`, lack drivers or change the scheduler.
fn is_generic(release: &str) -> bool {
    let version = release.strip_suffix("-amd64").or(release.strip_suffix("-generic"));
    version.is_some_and(|it| it.split('-').all(|part| part.starts_with(|c: char| c.is_numeric())))
}

impl Offer {
    /// Debian has one package up to 6.18. Later ones keep the image in `binary`, and they and
    /// Ubuntu's have the modules apart. `None` if a part is missing.
    fn new(release: &str, names: &BTreeSet<&str>) -> Option<Self> {
        let part =
            |part| Some(format!("linux-{part}-{release}")).filter(|it| names.contains(&**it));
        let mut packages = vec![["binary", "image", "image-unsigned"].into_iter().find_map(part)?];
        if part("binary").is_some() || release.ends_with("-generic") {
            packages.push(part("modules")?);
            packages.extend(["base", "modules-extra"].into_iter().filter_map(part));
        }
        Some(Self { release: release.into(), packages })
    }

    /// Into a folder of `cache` that is named after the release, and appears only when whole.
    pub fn download(&self, cache: &Path, interrupted: Interrupted) -> Result<()> {
        let (release, depmod) = (&self.release, program("depmod", "kmod")?);
        let work = tempfile::tempdir_in(cache).map_err(in_cache(cache))?;
        log::info!("downloading Linux {release} with apt into {}, once", cache.display());
        let mut apt_get = Command::new("apt-get");
        apt_get.arg("download").args(&self.packages).current_dir(&work);
        run(&mut apt_get, interrupted).map_err(|failure| match failure {
            Error::Tool { output, .. } => Error::Download { release: release.clone(), output },
            other => other,
        })?;

        let unpacked = work.path().join(release);
        for package in names_in(work.path()) {
            let mut extract = Command::new("dpkg-deb");
            extract.arg("--extract").arg(work.path().join(package)).arg(&unpacked);
            run(&mut extract, interrupted)?;
        }
        let incomplete = || Error::IncompletePackages(self.packages.join(", "));
        let root = module_root(&unpacked, release).ok_or_else(incomplete)?;
        let image = image_in(work.path(), release);
        if !image.is_file() {
            fs::create_dir_all(unpacked.join("boot")).map_err(in_cache(&unpacked))?;
            let beside_modules = module_folder(&root, release).join("vmlinuz");
            fs::rename(beside_modules, image).map_err(|_| incomplete())?;
        }
        run(Command::new(depmod).arg("--basedir").arg(root).arg(release), interrupted)?;
        fs::rename(&unpacked, cache.join(release)).map_err(in_cache(cache))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_generic_kernels_are_offered() {
        let names = "image-amd64 image-6.1.0-9-amd64 image-6.1.0-9-amd64-unsigned \
            image-6.1.0-9-cloud-amd64 image-6.1.0-9-amd64-dbg image-7.0.4+deb13-amd64 \
            binary-7.0.4+deb13-amd64 image-7.3.8+deb13-amd64 binary-7.3.8+deb13-amd64 \
            modules-7.3.8+deb13-amd64 image-generic image-6.8.0-1005-aws modules-6.8.0-1005-aws \
            image-unsigned-6.8.0-31-generic modules-6.8.0-31-generic image-6.8.0-35-generic";
        let names: Vec<String> = names.split(' ').map(|name| format!("linux-{name}")).collect();
        let offers = offers_among(&names.iter().map(String::as_str).collect());
        let packages: Vec<String> = offers.iter().map(|offer| offer.packages.join(" ")).collect();
        let expected = [
            "linux-image-6.1.0-9-amd64",
            "linux-image-unsigned-6.8.0-31-generic linux-modules-6.8.0-31-generic",
            "linux-binary-7.3.8+deb13-amd64 linux-modules-7.3.8+deb13-amd64",
        ];
        assert_eq!(packages, expected);
    }
}
