//! The kernel module: its source, and the uncached marker window that it provides once loaded.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hmtt_files::{Folder, Output};
use hmtt_protocol::PhysAddr;

/// What DKMS calls the module, and where it looks for the source.
pub const DKMS_NAME: &str = concat!("hmtt-shim/", env!("CARGO_PKG_VERSION"));
pub const DKMS_FOLDER: &str = concat!("/usr/src/hmtt-shim-", env!("CARGO_PKG_VERSION"));
const DEVICE: &str = "/dev/hmtt_window";
const ATTRIBUTES: &str = "/sys/class/misc/hmtt_window";

macro_rules! source {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../kmod-shim/", $name)))),*]
    };
}

/// Name and text of each file that `make` or DKMS needs.
pub const SOURCE: [(&str, &str); 6] =
    source!["Kbuild", "Makefile", "dkms.conf", "hmtt_shim.c", "hmtt_shim.h", "hmtt_trace.h"];

#[derive(Debug)]
pub struct ModuleWindow {
    pub base: PhysAddr,
    pub size: u64,
    /// Where the kernel has mapped the whole window. Valid for as long as `device` is open.
    pub kernel_address: u64,
    /// Maps the threads' half of the window from offset 0, shared and read-only.
    pub device: File,
}

#[derive(Debug, thiserror::Error)]
pub enum ModuleError {
    #[error("the hmtt_shim module is not loaded: `hmtt doctor` gives the steps")]
    NotLoaded,
    #[error("cannot read {}: {cause}; run as root, with the host's /dev", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{DEVICE} is not the device of the hmtt_shim module: remove it and reload the module")]
    StaleDevice,
}

/// Into a new or empty folder, which a failure leaves as it was.
pub fn write_source(path: &Path) -> Result<(), hmtt_files::Error> {
    let folder = Folder::create(path, 0o777)?;
    for (name, text) in SOURCE {
        Output::create(&path.join(name), 0o666)?.holding(text)?.publish()?;
    }
    folder.keep();
    Ok(())
}

/// Whether DKMS would find the source.
pub fn has_source() -> bool {
    Path::new(DKMS_FOLDER).exists()
}

pub fn open() -> Result<ModuleWindow, ModuleError> {
    if !Path::new(ATTRIBUTES).exists() {
        return Err(ModuleError::NotLoaded);
    }
    // First, because from here on the module cannot be unloaded and take its mapping with it.
    let device = File::open(DEVICE).map_err(unreadable(DEVICE))?;
    let number = device.metadata().map_err(unreadable(DEVICE))?.rdev();
    if attribute::<String>("dev")? != format!("{}:{}", libc::major(number), libc::minor(number)) {
        return Err(ModuleError::StaleDevice);
    }
    Ok(ModuleWindow {
        base: PhysAddr(attribute("base")?),
        size: attribute("size")?,
        kernel_address: attribute("kernel_address")?,
        device,
    })
}

fn attribute<T: std::str::FromStr>(name: &str) -> Result<T, ModuleError> {
    let path = Path::new(ATTRIBUTES).join(name);
    fs::read_to_string(&path)
        .and_then(|text| text.trim().parse().map_err(|_| io::ErrorKind::InvalidData.into()))
        .map_err(unreadable(&path))
}

fn unreadable(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> ModuleError {
    move |cause| ModuleError::Unreadable { path: path.into(), cause }
}
