//! The guest's first file system: busybox, `init.sh` and the modules that reach the host's files.

use std::fs;
use std::io::Cursor;

use cpio::NewcBuilder;

use crate::Kernel;
use crate::error::{Error, Result, at};
use crate::host::program;

const MODULES: [&str; 2] = ["virtio_pci", "virtio_console"];
/// `init.sh` chooses among those that the kernel has.
const FILE_SYSTEMS: [&str; 3] = ["virtiofs", "9pnet_virtio", "9p"];
const FOLDER: u32 = libc::S_IFDIR | 0o755;
const FILE: u32 = libc::S_IFREG | 0o755;

pub(crate) fn build(kernel: &Kernel, more_modules: &[&str]) -> Result<Vec<u8>> {
    let entry = |name: &str, mode, bytes| (NewcBuilder::new(name).mode(mode), Cursor::new(bytes));
    let folders = ["bin", "dev", "host", "modules", "proc", "sys"];
    let mut entries = Vec::from(folders.map(|name| entry(name, FOLDER, Vec::new())));
    entries.push(entry("init", FILE, include_bytes!("init.sh").into()));
    entries.push(entry("bin/busybox", FILE, busybox()?));
    let modules = kernel.module_files(&[&MODULES, more_modules].concat(), &FILE_SYSTEMS)?;
    for (order, file) in modules.iter().enumerate() {
        let name = format!("modules/{order:02}-{}", file.file_name().unwrap_or_default().display());
        entries.push(entry(&name, FILE, fs::read(file).map_err(at(file))?));
    }
    Ok(cpio::write_cpio(entries.into_iter(), Vec::new())?)
}

fn busybox() -> Result<Vec<u8>> {
    let package = "busybox-static";
    let path = program("busybox", package)?;
    let bytes = fs::read(&path).map_err(at(&path))?;
    // A dynamic executable names its interpreter in its first page.
    if bytes.windows(9).take(4096).any(|text| text == b"/ld-linux") {
        return Err(Error::NotInstalled { what: "a static busybox", package });
    }
    Ok(bytes)
}
