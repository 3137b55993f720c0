//! Installs what a task needs and the machine lacks, saying so first.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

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

pub fn packages(wanted: &[&str]) -> Result<()> {
    let format = "--showformat=${db:Status-Status} ${Package}\n";
    let known = output(Command::new("dpkg-query").args(["--show", format]))?;
    let installed: Vec<&str> =
        known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<&str> =
        wanted.iter().copied().filter(|name| !installed.contains(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt-get: {}", missing.join(" "));
    run(apt_get()?.arg("update"))?;
    run(apt_get()?.args(["install", "--yes", "--no-install-recommends"]).args(missing))
}

fn apt_get() -> Result<Command> {
    let is_root = output(Command::new("id").arg("-u"))?.trim() == "0";
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    Ok(command)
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

/// A `PATH` on which that environment comes first.
pub fn path_with_python() -> Result<OsString> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([python_environment()?].into_iter().chain(env::split_paths(&inherited)))?)
}
