//! `cargo xtask test`: the linters, then every test.

use std::ffi::OsString;
use std::process::Command;
use std::thread;

use anyhow::Result;

use crate::install;
use crate::matrix::{KERNELS, PROFILE};
use crate::shell::{build_all, cargo, output, run};

/// The peers, oracles and traced programs of the tests.
const PACKAGES: &[&str] = &[
    "chromium",
    "default-jdk-headless",
    "dwz",
    "git",
    "golang-go",
    "libc6-i386",
    "libjemalloc-dev",
    "libmimalloc-dev",
    "libseccomp2",
    "libtcmalloc-minimal4",
    "bpftool",
    "linux-perf",
    "musl-tools",
    "nodejs",
    "python3-venv",
    "shellcheck",
    "sqlite3",
    "valgrind",
];

pub fn run_all() -> Result<()> {
    install::packages(&[install::BASE, PACKAGES].concat())?;
    if let Err(error) = install::old_glibc() {
        eprintln!("The test under glibc 2.31 will be skipped: {error:#}");
    }
    // pip leaves a core idle.
    let python = thread::spawn(install::path_with_python);
    let linted = lint_rust();
    let path = python.join().expect("installing does not panic")?;
    linted?;
    lint_scripts(&path)?;

    let hmtt = build_all(PROFILE)?;
    let [oldest, .., newest] = &KERNELS;
    oldest.fetch(&hmtt).and_then(|_| newest.fetch(&hmtt))?;
    let test = ["test", "--profile", PROFILE, "--workspace", "--no-fail-fast"];
    run(cargo().args(test).env("PATH", path))
}

fn lint_rust() -> Result<()> {
    run(cargo().args(["fmt", "--all", "--check"]))?;
    crate::circles::check(&[])?;
    let clippy = ["clippy", "--profile", PROFILE, "--workspace", "--all-targets"];
    run(cargo().args(clippy).args(["--", "--deny=warnings"]))?;
    crate::ebpf::lint()
}

fn lint_scripts(path: &OsString) -> Result<()> {
    run(Command::new("shellcheck").args(tracked(&["*.sh", ".ci/run"])?))?;
    let python_tool = |name: &str| {
        let mut tool = Command::new(name);
        tool.env("PATH", path);
        tool
    };
    run(python_tool("ruff").args(["check", "--no-cache"]))?;
    run(python_tool("ruff").args(["format", "--check", "--no-cache"]))?;
    let sources = tracked(&["*.py", ":!*/tests/*"])?;
    run(python_tool("mypy").args(["--strict", "--cache-dir=target/mypy"]).args(sources))
}

fn tracked(patterns: &[&str]) -> Result<Vec<String>> {
    let files = output(Command::new("git").args(["ls-files", "--"]).args(patterns))?;
    Ok(files.lines().map(String::from).collect())
}
