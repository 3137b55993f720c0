//! The guest's first file system: busybox, `init.sh`, the modules that reach the host's files, and `hmtt`.

use std::fs;
use std::io::Cursor;
use std::path::PathBuf;

use cpio::NewcBuilder;

use crate::error::{Result, at, not_installed};
use crate::host::{program, version_of};
use crate::job::description::{HOOK_CHOICE_FILE, HookChoice, MARKER_MODULE_FILE};
use crate::kernel::{Kernel, Modules, unpack};
use crate::own_program;

const FOLDER: u32 = libc::S_IFDIR | 0o755;
const FILE: u32 = libc::S_IFREG | 0o755;

enum Source {
    Bytes(Vec<u8>),
    Module(PathBuf),
    Program(PathBuf),
}

/// By name. Nothing is read until a guest has to boot.
pub(crate) struct Initramfs(Vec<(String, Source)>);

impl Initramfs {
    pub fn new(kernel: &Kernel, more_modules: &[&str], hooks: Option<HookChoice>) -> Result<Self> {
        let hooks = postcard::to_stdvec(&hooks).expect("a vector takes anything");
        let mut files = vec![
            ("init".into(), Source::Bytes(include_bytes!("init.sh").into())),
            ("bin/busybox".into(), Source::Program(busybox()?)),
            (HOOK_CHOICE_FILE[1..].into(), Source::Bytes(hooks)),
        ];
        let modules = Modules::find(kernel, more_modules)?;
        for (order, module) in modules.files.into_iter().enumerate() {
            let need = if module.is_vital { "vital" } else { "optional" };
            let name = format!("modules/{order:02}-{need}-{}.ko", module.name);
            files.push((name, Source::Module(module.file)));
        }
        let own = own_program::files().into_iter();
        files.extend(own.map(|(name, path)| (format!("hmtt/{name}"), Source::Program(path))));
        Ok(Self(files))
    }

    pub fn add_marker_module(&mut self, file: PathBuf) {
        self.0.push((MARKER_MODULE_FILE[1..].into(), Source::Module(file)));
    }

    /// Differs whenever the contents do.
    pub fn version(&self) -> Result<Vec<u8>> {
        let mut version = Vec::new();
        for (name, source) in &self.0 {
            version.extend(name.as_bytes());
            match source {
                Source::Bytes(bytes) => version.extend(bytes),
                Source::Module(path) | Source::Program(path) => {
                    version.extend(version_of(path)?.as_bytes())
                }
            }
        }
        Ok(version)
    }

    pub fn build(&self) -> Result<Vec<u8>> {
        let entry =
            |name: &str, mode, bytes| (NewcBuilder::new(name).mode(mode), Cursor::new(bytes));
        let folders = ["bin", "dev", "hmtt", "host", "modules", "proc", "sys"];
        let mut entries = Vec::from(folders.map(|name| entry(name, FOLDER, Vec::new())));
        for (name, source) in &self.0 {
            let bytes = match source {
                Source::Bytes(bytes) => bytes.clone(),
                Source::Module(path) => unpack(path)?,
                Source::Program(path) => own_program::loaded_part(path)?,
            };
            entries.push(entry(name, FILE, bytes));
        }
        Ok(cpio::write_cpio(entries.into_iter(), Vec::new())?)
    }
}

fn busybox() -> Result<PathBuf> {
    let package = "busybox-static";
    // On openSUSE and newer Ubuntus, a static one lies beside a dynamic one.
    for path in ["busybox-static", "busybox"].into_iter().flat_map(|name| program(name, package)) {
        let bytes = fs::read(&path).map_err(at(&path))?;
        // A dynamic executable names its interpreter in its first page.
        if !bytes.windows(4).take(4096).any(|text| text == b"/ld-") {
            return Ok(path);
        }
    }
    Err(not_installed("a static busybox", package))
}
