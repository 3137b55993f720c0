//! `cargo xtask ebpf`: builds the kernel hooks with the stable toolchain.
//!
//! The object is committed, so that nobody else needs a BPF linker. Its bytes depend on where it was
//! built, so a hash of its sources tells whether it is stale.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::shell::{cache_folder, cargo, output, root, run};

const OBJECT: &str = "sync-ebpf/hooks.o";
const HASH: &str = "sync-ebpf/hooks.sha256";
const SOURCES: [&str; 6] = [
    "sync-ebpf/Cargo.toml",
    "sync-ebpf/Cargo.lock",
    "sync-ebpf/abi/src",
    "sync-ebpf/src",
    "protocol/src/marker.rs",
    "protocol/src/units.rs",
];
const LINKER: &str = "bpf-linker@0.13.0";

pub fn build() -> Result<()> {
    let tools = cache_folder()?.join("ebpf");
    let sysroot = PathBuf::from(output(Command::new("rustc").arg("--print=sysroot"))?.trim());
    let library = core_source(&tools, &sysroot)?;
    let mut flags = vec![
        "--cfg=bpf_target_arch=\"x86_64\"".into(),
        "-Ctarget-cpu=v3".into(),
        "-Clink-arg=--btf".into(),
        format!("-Clinker={}", linker(&tools, &sysroot)?.display()),
    ];
    let home = std::env::home_dir().unwrap_or_default();
    let prefixes = [(home.as_path(), "~"), (root(), "."), (&library, "rust")];
    flags.extend(prefixes.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())));
    run(hooks_cargo("build")
        .args(["--release", "--target=bpfel-unknown-none", "-Zbuild-std=core"])
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("LD_LIBRARY_PATH", sysroot.join("lib")))?;
    // BTF has all that the loader and the verifier's messages need.
    crate::install::packages(&["llvm"])?;
    let built = "target/ebpf/bpfel-unknown-none/release/hooks";
    run(Command::new("llvm-objcopy").args(["--strip-debug", built, OBJECT]))?;
    Ok(fs::write(HASH, source_hash()?)?)
}

/// Lints the hooks for the host, which takes neither the linker nor the source of `core`.
pub fn lint() -> Result<()> {
    let is_fresh = fs::read_to_string(HASH)? == source_hash()?;
    ensure!(is_fresh, "{OBJECT} is older than its source: run `cargo xtask ebpf`");
    run(cargo().args(["fmt", "--check", "--manifest-path=sync-ebpf/Cargo.toml"]))?;
    run(hooks_cargo("clippy").args(["--", "-Cpanic=abort", "--deny=warnings"]))
}

fn hooks_cargo(action: &str) -> Command {
    let mut cargo = cargo();
    cargo.args([action, "--manifest-path=sync-ebpf/Cargo.toml", "--target-dir=target/ebpf"]);
    // For `build-std` and the atomic intrinsics.
    cargo.env("RUSTC_BOOTSTRAP", "1");
    cargo
}

fn source_hash() -> Result<String> {
    let list = ["ls-files", "--cached", "--others", "--exclude-standard", "--"];
    let files = output(Command::new("git").args(list).args(SOURCES))?;
    let mut hash = Sha256::new();
    for file in files.lines().collect::<std::collections::BTreeSet<_>>() {
        hash.update(file);
        hash.update(fs::read(file).with_context(|| format!("cannot read {file}"))?);
    }
    Ok(format!("{:x}\n", hash.finalize()))
}

/// The toolchain's own, rustup's, or else conda-forge's of the same version.
fn core_source(tools: &Path, sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let version = output(Command::new("rustc").arg("--version"))?;
    let version = version.split(' ').nth(1).context("rustc names no version")?;
    let conda = tools.join(format!("rust-src-{version}"));
    let find = || [sysroot, &conda].map(|at| at.join(LIBRARY)).into_iter().find(|at| at.exists());
    if find().is_none() {
        eprintln!("Installing the source of Rust's core library");
        run(Command::new("rustup").args(["component", "add", "rust-src"])).or_else(|_| {
            run(Command::new("micromamba")
                .args(["create", "--yes", "--no-deps", "--channel=conda-forge", "--prefix"])
                .arg(&conda)
                .arg(format!("rust-src={version}")))
        })?;
    }
    find().context("the source of core is missing: install the rust-src component")
}

/// Built against rustc's own LLVM, whose bitcode it must read.
fn linker(tools: &Path, sysroot: &Path) -> Result<PathBuf> {
    let linker = tools.join("bin/bpf-linker");
    if linker.exists() {
        return Ok(linker);
    }
    eprintln!("Installing {LINKER} into {}", tools.display());
    let prefix = tools.join("llvm");
    let _ = fs::remove_dir_all(&prefix);
    fs::create_dir_all(prefix.join("lib"))?;
    for file in fs::read_dir(sysroot.join("lib"))? {
        let file = file?;
        if file.file_name().as_encoded_bytes().starts_with(b"libLLVM.so") {
            for name in [file.file_name(), "libLLVM.so".into()] {
                std::os::unix::fs::symlink(file.path(), prefix.join("lib").join(name))?;
            }
        }
    }
    run(cargo()
        .args(["install", LINKER, "--locked", "--no-default-features", "--features=llvm-22"])
        .arg("--root")
        .arg(tools)
        .env("LLVM_PREFIX", prefix))?;
    Ok(linker)
}
