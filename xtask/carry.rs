//! For build scripts: builds a library of this workspace, so that a crate can carry it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// Builds `package`, and returns its library's path without the extension.
/// `sources` are the folders, from the workspace's root, whose changes call for a new build.
pub fn build(package: &str, sources: &[&str]) -> PathBuf {
    let path = |name| PathBuf::from(env::var_os(name).expect("cargo sets it for build scripts"));
    let own_folder = path("CARGO_MANIFEST_DIR");
    let root = own_folder.ancestors().find(|folder| folder.join("xtask/carry.rs").exists());
    let root = root.expect("the crate lies in this workspace");
    for source in sources {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }

    // The outer cargo has its own target folder locked. This one is shared by all build scripts.
    let target = path("OUT_DIR").join("../../../carried");
    let mut cargo = Command::new(path("CARGO"));
    cargo.current_dir(root).args(["build", "--profile", "carried", "--package", package]);
    cargo.arg("--target-dir").arg(&target);
    // Lints, sanitizers and features meant for the outer build do not belong in other programs.
    for outer in
        ["RUSTC_WORKSPACE_WRAPPER", "CARGO_ENCODED_RUSTFLAGS", "CARGO_RESOLVER_FEATURE_UNIFICATION"]
    {
        cargo.env_remove(outer);
    }
    assert!(cargo.status().expect("cargo runs").success(), "{package} did not build");

    target.join(format!("carried/lib{}", package.replace('-', "_")))
}
