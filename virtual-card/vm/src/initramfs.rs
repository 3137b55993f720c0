//! The guest's first file system: busybox, `init.sh` and the modules that reach the host's files.

use std::fs;
use std::io::Cursor;

use cpio::NewcBuilder;

use crate::error::{Result, at, not_installed};
use crate::host::program;
use crate::kernel::{Kernel, Modules, unpack};

const FOLDER: u32 = libc::S_IFDIR | 0o755;
const FILE: u32 = libc::S_IFREG | 0o755;

pub(crate) fn build(kernel: &Kernel, more_modules: &[&str]) -> Result<Vec<u8>> {
    let entry = |name: &str, mode, bytes| (NewcBuilder::new(name).mode(mode), Cursor::new(bytes));
    let folders = ["bin", "dev", "host", "modules", "proc", "sys"];
    let mut entries = Vec::from(folders.map(|name| entry(name, FOLDER, Vec::new())));
    entries.push(entry("init", FILE, include_bytes!("init.sh").into()));
    entries.push(entry("bin/busybox", FILE, busybox()?));
    for (order, module) in Modules::find(kernel, more_modules)?.files.iter().enumerate() {
        let need = if module.is_vital { "vital" } else { "optional" };
        let name = format!("modules/{order:02}-{need}-{}.ko", module.name);
        entries.push(entry(&name, FILE, unpack(&module.file)?));
    }
    Ok(cpio::write_cpio(entries.into_iter(), Vec::new())?)
}

fn busybox() -> Result<Vec<u8>> {
    let package = "busybox-static";
    // On openSUSE and newer Ubuntus, a static one lies beside a dynamic one.
    for path in ["busybox-static", "busybox"].into_iter().flat_map(|name| program(name, package)) {
        let bytes = fs::read(&path).map_err(at(&path))?;
        // A dynamic executable names its interpreter in its first page.
        if !bytes.windows(4).take(4096).any(|text| text == b"/ld-") {
            return Ok(bytes);
        }
    }
    Err(not_installed("a static busybox", package))
}
