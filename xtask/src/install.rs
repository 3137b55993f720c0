//! Installs what a task needs and the machine lacks, saying so first.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hmtt_distribution::Distribution;

use crate::shell::{cache_folder, output, run};

/// What building `hmtt` and running a guest take.
pub const BASE: &[&str] = &[
    "build-essential",
    "busybox-static",
    "kmod",
    "libelf-dev",
    "pkg-config",
    "qemu-system-x86",
    "zlib1g-dev",
];

/// `wanted` are Debian's names. Without apt, fails with the command that installs what is missing.
pub fn packages(wanted: &[&str]) -> Result<()> {
    let distribution = Distribution::of_host();
    // Fedora and Arch have an apt too, for building Debian's packages.
    let uses_apt = matches!(distribution, Distribution::Debian | Distribution::Ubuntu);
    if uses_apt && has_program("apt-get") {
        return install_with_apt(wanted);
    }
    let having = |answer| -> Vec<&str> {
        wanted.iter().copied().filter(|package| is_present(package) == answer).collect()
    };
    let (missing, unknown) = (having(Some(false)), having(None));
    if !unknown.is_empty() {
        eprintln!("This also needs what Debian calls {}", unknown.join(" "));
    }
    ensure!(missing.is_empty(), "packages are missing: {}", distribution.advice(&missing));
    Ok(())
}

/// Judges the packages of [`BASE`] by what they bring.
fn is_present(package: &str) -> Option<bool> {
    Some(match package {
        "build-essential" => ["cc", "c++", "make"].into_iter().all(has_program),
        "busybox-static" => ["busybox-static", "busybox"].into_iter().any(has_program),
        "kmod" => has_program("modprobe"),
        "libelf-dev" => has_header("libelf.h"),
        "pkg-config" => has_program("pkg-config"),
        "qemu-system-x86" => has_program("qemu-system-x86_64"),
        "zlib1g-dev" => has_header("zlib.h"),
        _ => return None,
    })
}

fn has_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.any(|folder| folder.join(name).is_file())
}

fn has_header(name: &str) -> bool {
    let mut compiler = Command::new("cc");
    compiler.args(["-E", "-include", name, "-x", "c", "/dev/null"]);
    compiler.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|it| it.success())
}

fn install_with_apt(wanted: &[&str]) -> Result<()> {
    let format = "--showformat=${db:Status-Status} ${Package}\n";
    let known = output(Command::new("dpkg-query").args(["--show", format]))?;
    let installed: Vec<&str> =
        known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<&str> =
        wanted.iter().copied().filter(|name| !installed.contains(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    let is_root = output(Command::new("id").arg("-u"))?.trim() == "0";
    ensure!(
        is_root || has_program("sudo"),
        "packages are missing, and there is no sudo: as root, run \
         `apt-get update && apt-get install {names}`"
    );
    let apt_get = || {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command
    };
    eprintln!("Installing with apt-get: {names}");
    run(apt_get().arg("update"))?;
    run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(missing))
}

/// Unpacks Debian 11's C library into the cache, from the mirror that this machine uses.
pub fn old_glibc() -> Result<()> {
    let place = cache_folder()?.join("glibc-2.31");
    if place.exists() {
        return Ok(());
    }
    eprintln!("Unpacking glibc 2.31 into {}", place.display());
    let list = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
    let mirrors = output(Command::new("apt-get").args(list))?;
    let mirror = mirrors.lines().next().context("apt knows no mirror of Debian")?;
    fs::create_dir_all(cache_folder()?)?;
    let scratch = tempfile::tempdir_in(cache_folder()?)?;
    // An update deletes all other files where it keeps its lists.
    fs::create_dir(scratch.path().join("lists"))?;
    fs::write(scratch.path().join("sources.list"), format!("deb {mirror} bullseye main\n"))?;
    let apt = || {
        let here = scratch.path().display();
        let options = [
            format!("Dir::Etc::SourceList={here}/sources.list"),
            format!("Dir::State::Lists={here}/lists"),
            format!("Dir::Cache={here}"),
            "Dir::Etc::SourceParts=/dev/null".into(),
            "Dir::State::status=/dev/null".into(),
        ];
        let mut apt = Command::new("apt-get");
        apt.current_dir(&scratch).arg("-qq").args(options.map(|option| format!("-o={option}")));
        apt
    };
    run(apt().arg("update"))?;
    run(apt().args(["download", "libc6", "libc6-dev"]))?;
    let unpack = "for package in *.deb; do dpkg-deb --extract \"$package\" root; done";
    run(Command::new("sh").args(["-ec", unpack]).current_dir(&scratch))?;
    Ok(fs::rename(scratch.path().join("root"), place)?)
}

/// Makes a Python environment with the tests' packages, and returns its `bin` folder.
pub fn python_environment() -> Result<PathBuf> {
    let environment = cache_folder()?.join("venv");
    eprintln!("Installing requirements-test.txt into {}", environment.display());
    let programs = environment.join("bin");
    if !programs.join("pip").exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    }
    let install = ["install", "--quiet", "--no-compile", "--requirement", "requirements-test.txt"];
    run(Command::new(programs.join("pip")).args(install))?;
    Ok(programs)
}

/// Fetches the versions of Python that Debian lacks, and returns a folder of links to them.
fn other_pythons() -> Result<PathBuf> {
    let links = cache_folder()?.join("pythons");
    fs::create_dir_all(&links)?;
    for version in ["3.12", "3.13", "3.14"] {
        let (name, place) =
            (format!("python{version}"), cache_folder()?.join(format!("python-{version}")));
        if !links.join(&name).exists() {
            ensure!(has_program("micromamba"), "there is no micromamba to fetch {name} with");
            eprintln!("Installing conda-forge's {name} into {}", place.display());
            let mut create = Command::new("micromamba");
            create
                .args(["create", "--quiet", "--yes", "--channel=conda-forge", "--prefix"])
                .arg(&place);
            run(create.arg(format!("python={version}")))?;
            symlink(place.join("bin").join(&name), links.join(name))?;
        }
    }
    Ok(links)
}

/// A `PATH` on which that environment and those versions come first.
pub fn path_with_python() -> Result<OsString> {
    let own = python_environment()?;
    let others = other_pythons()
        .inspect_err(|error| eprintln!("The tests of other Pythons may be skipped: {error:#}"));
    let inherited = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([own].into_iter().chain(others).chain(env::split_paths(&inherited)))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_apt_each_base_package_can_be_judged() {
        assert!(BASE.iter().all(|package| is_present(package).is_some()));
        assert!(has_program("cc") && has_header("stdio.h"));
        assert!(!has_program("no-such-program") && !has_header("no-such-header.h"));
    }
}
