//! An apt with sources and lists of its own, on the mirror that this machine uses.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::shell::{cache_folder, output, run};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// With its security updates, which have Linux 6.12.
    Bookworm,
    /// With its backports.
    Trixie,
}

impl Release {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        }
    }

    fn sources(self) -> Result<String> {
        let line = |label, suite: &str| -> Result<String> {
            Ok(format!("deb [signed-by={KEYRING}] {} {suite} main\n", mirror(label)?))
        };
        let more = match self {
            Self::Bookworm => line("Debian-Security", "bookworm-security")?,
            Self::Trixie => line("Debian", "trixie-backports")?,
        };
        Ok(line("Debian", self.name())? + &more)
    }
}

fn mirror(label: &str) -> Result<String> {
    let list = ["indextargets", "--format", "$(REPO_URI)", &format!("Label: {label}")];
    let mirrors = output(Command::new("apt-get").args(list))?;
    let first = mirrors.lines().next().map(String::from);
    first.with_context(|| format!("apt knows no mirror of {label}: run `sudo apt-get update`"))
}

pub struct Archive {
    configuration: PathBuf,
}

impl Archive {
    /// Updates the lists, once in a process.
    pub fn open(release: Release) -> Result<Self> {
        static UPDATED: Mutex<Vec<Release>> = Mutex::new(Vec::new());
        let folder = place(&format!("apt-{}", release.name()))?;
        let archive = Self { configuration: folder.join("apt.conf") };
        let mut updated = UPDATED.lock().expect("nothing panics here");
        if !updated.contains(&release) {
            fs::create_dir_all(folder.join("lists"))?;
            fs::create_dir_all(folder.join("empty"))?;
            fs::write(folder.join("sources.list"), release.sources()?)?;
            fs::write(folder.join("status"), "")?;
            let settings = [
                ("Etc::SourceList", "sources.list"),
                ("Etc::SourceParts", "empty"),
                ("Etc::Preferences", "none"),
                ("Etc::PreferencesParts", "empty"),
                ("State", ""),
                ("State::Lists", "lists"),
                ("State::status", "status"),
                ("Cache", ""),
            ];
            let line = |(name, file)| format!("Dir::{name} \"{}\";\n", folder.join(file).display());
            fs::write(&archive.configuration, settings.map(line).concat())?;
            run(archive.command("apt-get").args(["-qq", "update"]))?;
            updated.push(release);
        }
        Ok(archive)
    }

    /// A program that is apt, or calls it.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("APT_CONFIG", &self.configuration);
        command
    }

    pub fn names(&self, pattern: &str) -> Result<Vec<String>> {
        let found = output(self.command("apt-cache").args(["search", "--names-only", pattern]))?;
        Ok(found.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect())
    }

    pub fn download(&self, packages: &[&str], folder: &Path) -> Result<()> {
        run(self.command("apt-get").args(["-qq", "download"]).args(packages).current_dir(folder))
    }

    /// With all that they depend on, down to the C library.
    pub fn download_closure(&self, suite: &str, packages: &[&str], folder: &Path) -> Result<()> {
        let mut apt = self.command("apt-get");
        apt.args(["-qq", "install", "--download-only", "--no-install-recommends"]);
        apt.arg(format!("-o=Dir::Cache::archives={}", folder.display()));
        run(apt.args(["--target-release", suite]).args(packages))
    }
}

/// For a file of the pool that no signed list names any more.
pub fn download_unlisted(file: &str, sha256: &str, folder: &Path) -> Result<()> {
    let name = file.rsplit('/').next().unwrap_or(file);
    let mut helper = Command::new("/usr/lib/apt/apt-helper");
    helper.args(["-qq", "download-file"]).arg(mirror("Debian")? + file);
    run(helper.arg(folder.join(name)).arg(format!("SHA256:{sha256}")))
}

fn place(name: &str) -> Result<PathBuf> {
    let folder = cache_folder()?.join("debian");
    fs::create_dir_all(&folder)?;
    Ok(folder.join(name))
}

/// A folder of the cache with the packages that `download` fetches. Until it is whole it lies
/// elsewhere, so `finish` is told both where it is and where it will be.
pub fn unpacked(
    name: &str,
    download: impl FnOnce(&Path) -> Result<()>,
    finish: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let root = place(name)?;
    if !root.exists() {
        eprintln!("Unpacking Debian's packages into {}", root.display());
        let work = tempfile::tempdir_in(place("")?)?;
        download(work.path())?;
        let unpack = "for package in *.deb; do dpkg-deb --extract \"$package\" root; done";
        run(Command::new("sh").args(["-ec", unpack]).current_dir(&work))?;
        finish(&work.path().join("root"), &root)?;
        fs::rename(work.path().join("root"), &root)?;
    }
    Ok(root)
}
