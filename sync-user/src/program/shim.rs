//! The preload shim's files, and how a command is given it.
//!
//! Children inherit `LD_PRELOAD`, and the loader of a 32-bit one would complain of a 64-bit
//! library. So the path has `${PLATFORM}` in it, for which each loader puts its own name.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use hmtt_ring_abi::{FILTERS_VARIABLE, SHIM_FILE};
use rustc_hash::FxBuildHasher;

pub const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
/// An empty library.
const SHIM_32: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim-32.so"));
const PRELOAD: &str = "LD_PRELOAD";
const PLATFORM: &str = "${PLATFORM}";
/// The last is for whoever takes the path as it is.
const PLATFORMS_64: [&str; 4] = ["x86_64", "haswell", "xeon_phi", PLATFORM];
const PLATFORMS_32: [&str; 3] = ["i386", "i586", "i686"];

/// Writes the shim below `folder`, unless it is there, and returns its path. It should stay: the
/// loader complains in every program that starts with a preload missing.
pub fn install_shim(folder: &Path) -> io::Result<PathBuf> {
    let folder =
        std::path::absolute(folder)?.join(format!("shim-{:016x}", FxBuildHasher.hash_one(SHIM)));
    let path = folder.join(SHIM_FILE);
    if path.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        let cause =
            format!("{PRELOAD} cannot name {}, which has a space or a colon", path.display());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
    }
    install(&folder, SHIM)?;
    PLATFORMS_32.iter().try_for_each(|platform| install(&folder.join(platform), SHIM_32))?;
    for platform in PLATFORMS_64 {
        match symlink(".", folder.join(platform)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(path)
}

fn install(folder: &Path, library: &[u8]) -> io::Result<()> {
    let path = folder.join(SHIM_FILE);
    if !fs::read(&path).is_ok_and(|installed| installed == library) {
        create_folder_for_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(library)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(())
}

/// Whatever the umask, since a traced command may change its user.
pub(super) fn create_folder_for_all(folder: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = folder.ancestors().take_while(|it| !it.exists()).collect();
    fs::create_dir_all(folder)?;
    missing.into_iter().try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)))
}

/// Puts the shim before the command's other preloads.
pub(super) fn preload(shim: &Path, command: &mut Command) {
    let others = match command.get_envs().find(|(key, _)| *key == PRELOAD) {
        Some((_, value)) => value.map(OsString::from),
        None => env::var_os(PRELOAD),
    };
    let mut libraries = shim.with_file_name(PLATFORM).join(SHIM_FILE).into_os_string();
    if let Some(others) = others.filter(|others| !others.is_empty()) {
        libraries.extend([OsStr::new(":"), &others]);
    }
    command.env(PRELOAD, libraries);
    // The filters of a container that we run in let the daemon work, and so the shim. The shim
    // counts on in place, so there is a digit to spare.
    let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    let filters = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
    let filters = format!("0{}", filters.map_or("0", str::trim));
    command.env(OsStr::from_bytes(FILTERS_VARIABLE.to_bytes()), filters);
}
