//! Guest kernels: Debian's packages, unpacked into the cache and never installed, or any image.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Error, Result, at, in_cache};
use crate::host::{Interrupted, cache_folder, lock, output, program, run};

/// Those that the hooks are tested on, the default first.
const SERIES: [&str; 2] = ["6.1", "6.12"];

#[derive(Clone, Debug)]
pub struct Kernel {
    pub release: String,
    pub image: PathBuf,
    /// The folder that holds `lib/modules/<release>`. `None` for a kernel with all built in.
    pub module_root: Option<PathBuf>,
}

impl Kernel {
    /// `choice` is a series such as `6.12` or `7`, or the path of an image.
    pub fn find(choice: Option<&Path>) -> Result<Self> {
        let wanted = match choice {
            None => SERIES.to_vec(),
            Some(choice) => match as_series(choice) {
                Some(series) => vec![series],
                None => return Self::open(choice),
            },
        };
        let folder = cache_folder("kernels")?;
        let entries = fs::read_dir(&folder).map_err(in_cache(&folder))?;
        let releases: Vec<String> =
            entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        let release = newest(releases.iter().map(String::as_str), &wanted)
            .ok_or_else(|| Error::KernelNotFetched(wanted[0].into()))?;
        Self::open(&folder.join(release).join(format!("boot/vmlinuz-{release}")))
    }

    /// Like [`Self::find`], but downloads a series that is missing. That needs no root.
    pub fn fetch(choice: Option<&Path>, interrupted: Interrupted) -> Result<Self> {
        let missing = || matches!(Self::find(choice), Err(Error::KernelNotFetched(_)));
        if missing() {
            let folder = cache_folder("kernels")?;
            let _alone = lock(&folder, interrupted)?;
            if missing() {
                let wanted = choice.and_then(as_series).map_or(SERIES.to_vec(), |s| vec![s]);
                download(&wanted, &folder, interrupted)?;
            }
        }
        Self::find(choice)
    }

    fn open(image: &Path) -> Result<Self> {
        let image = fs::canonicalize(image).map_err(at(image))?;
        let file = fs::File::open(&image).map_err(at(&image))?;
        let release = release_in(&file).ok_or_else(|| Error::NotAKernel(image.clone()))?;
        let module_root = image.ancestors().find_map(|folder| module_root(folder, &release));
        Ok(Self { release, image, module_root })
    }

    /// The files of these modules and of those they need, in the order of loading.
    pub(crate) fn module_files(&self, vital: &[&str], optional: &[&str]) -> Result<Vec<PathBuf>> {
        let Some(root) = &self.module_root else { return Ok(Vec::new()) };
        let program = program("modprobe", "kmod")?;
        let modprobe = |names| {
            let mut modprobe = Command::new(&program);
            modprobe.args(["--config=/dev/null", "--all", "--show-depends"]);
            modprobe.args(["--set-version", &self.release, "--dirname"]).arg(root).args(names);
            modprobe
        };
        let mut lines = output(&mut modprobe(vital))?;
        lines.extend(modprobe(optional).output().map_err(at(&program))?.stdout);
        let mut files = Vec::new();
        for line in lines.split(|&byte| byte == b'\n') {
            let file = line.trim_ascii_end().strip_prefix(b"insmod ");
            let file = file.map(|file| PathBuf::from(OsStr::from_bytes(file)));
            files.extend(file.filter(|file| !files.contains(file)));
        }
        Ok(files)
    }
}

fn as_series(choice: &Path) -> Option<&str> {
    choice.to_str().filter(|text| text.splitn(2, '.').all(|number| number.parse::<u8>().is_ok()))
}

/// The newest release of the first series that has one.
fn newest<'a>(releases: impl Iterator<Item = &'a str> + Clone, wanted: &[&str]) -> Option<&'a str> {
    let numbers = |release: &&str| -> Vec<u64> {
        release.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect()
    };
    wanted.iter().find_map(|series| {
        let prefix = format!("{series}.");
        releases.clone().filter(|release| release.starts_with(&prefix)).max_by_key(numbers)
    })
}

fn module_root(folder: &Path, release: &str) -> Option<PathBuf> {
    let mut roots = [folder.into(), folder.join("usr")].into_iter();
    roots.find(|root| root.join("lib/modules").join(release).is_dir())
}

/// The x86 boot protocol's header points to the version string.
fn release_in(image: &fs::File) -> Option<String> {
    let (mut header, mut version) = ([0; 16], [0; 128]);
    image.read_exact_at(&mut header, 0x200).ok().filter(|()| &header[2..6] == b"HdrS")?;
    let offset = u16::from_le_bytes([header[14], header[15]]);
    image.read_exact_at(&mut version, 0x200 + u64::from(offset)).ok()?;
    String::from_utf8(version.split(|byte| b" \0".contains(byte)).next()?.into()).ok()
}

fn download(wanted: &[&str], folder: &Path, interrupted: Interrupted) -> Result<()> {
    let unavailable = || Error::KernelUnavailable(wanted.join(" or "));
    // The generic flavour: the cloud one has no 9p.
    let pattern = "^linux-(image|base|binary|modules)-[0-9][0-9.-]*([+]deb[0-9.+]*)?-amd64$";
    let mut search = Command::new(program("apt-cache", "apt").map_err(|_| unavailable())?);
    let found = output(search.args(["search", "--names-only", pattern]))?;
    let found = String::from_utf8_lossy(&found);
    let names: Vec<&str> = found.lines().filter_map(|line| line.split(' ').next()).collect();
    let packages = |release: &str| {
        let named = |part: &&str| format!("linux-{part}-{release}");
        let is_split = names.contains(&named(&"binary").as_str());
        let parts: &[&str] = if is_split { &["binary", "modules", "base"] } else { &["image"] };
        let packages: Vec<String> = parts.iter().map(named).collect();
        packages.iter().all(|name| names.contains(&name.as_str())).then_some(packages)
    };
    let releases = names.iter().filter_map(|name| name.strip_prefix("linux-image-"));
    let releases = releases.filter(|release| packages(release).is_some());
    let release = newest(releases, wanted).ok_or_else(unavailable)?;
    let depmod = program("depmod", "kmod")?;

    let work = tempfile::tempdir_in(folder).map_err(in_cache(folder))?;
    log::info!("downloading Debian's kernel {release} into {}, once", folder.display());
    let mut apt_get = Command::new("apt-get");
    apt_get.arg("download").args(packages(release).ok_or_else(unavailable)?).current_dir(&work);
    run(&mut apt_get, interrupted)?;
    let unpacked = work.path().join(release);
    for package in fs::read_dir(&work)?.collect::<std::io::Result<Vec<_>>>()? {
        let mut extract = Command::new("dpkg-deb");
        run(extract.arg("--extract").arg(package.path()).arg(&unpacked), interrupted)?;
    }
    let image = unpacked.join(format!("boot/vmlinuz-{release}"));
    if !image.is_file() {
        fs::create_dir_all(unpacked.join("boot"))?;
        let beside_modules = unpacked.join(format!("usr/lib/modules/{release}/vmlinuz"));
        fs::rename(beside_modules, &image).map_err(in_cache(&image))?;
    }
    let root = module_root(&unpacked, release).ok_or_else(unavailable)?;
    run(Command::new(depmod).arg("--basedir").arg(root).arg(release), interrupted)?;
    fs::rename(&unpacked, folder.join(release)).map_err(in_cache(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_by_number_within_a_series() {
        let releases = ["6.1.0-9-amd64", "6.1.0-59-amd64", "6.12.9+deb12-amd64", ".tmpA1"];
        assert_eq!(newest(releases.into_iter(), &["6.1", "6.12"]), Some("6.1.0-59-amd64"));
        assert_eq!(newest(releases.into_iter(), &["6.6", "6.12"]), Some("6.12.9+deb12-amd64"));
        assert_eq!(newest(releases.into_iter(), &["6.6"]), None);
        assert_eq!(newest(releases.into_iter(), &["6"]), Some("6.12.9+deb12-amd64"));
    }
}
