//! Running other programs. Tasks run in the workspace's root.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Cargo's folder of a profile's builds, beside the one that this program was built into.
pub fn profile_folder(profile: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.parent().context("a program lies in a folder")?.with_file_name(profile))
}

pub fn release_folder() -> Result<PathBuf> {
    profile_folder("release")
}

/// Where downloads are kept; `hmtt` uses the same folder.
pub fn cache_folder() -> Result<PathBuf> {
    let home = || Some(env::home_dir()?.join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    Ok(base.context("HOME is not set")?.join("hmtt"))
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Build scripts that watch these would take them for a change, and rebuild everything.
    let describes_xtask = |name: &str| name.starts_with("CARGO_PKG_") || name.contains("MANIFEST");
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(describes_xtask) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Builds the `hmtt` command, and returns its path.
pub fn build_hmtt() -> Result<PathBuf> {
    run(cargo().args(["build", "--release"]))?;
    Ok(release_folder()?.join("hmtt"))
}

/// The same with the tests and benchmarks, whose dependencies would otherwise cause a second build.
pub fn build_all(profile: &str) -> Result<PathBuf> {
    run(cargo().args(["build", "--profile", profile, "--workspace", "--all-targets"]))?;
    Ok(profile_folder(profile)?.join("hmtt"))
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
