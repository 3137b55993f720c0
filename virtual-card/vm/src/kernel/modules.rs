//! The modules with which a guest reaches the host.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::image::Kernel;
use crate::error::{Error, Result, at};
use crate::host::program;

const VITAL: [&str; 2] = ["virtio_pci", "virtio_console"];
/// A guest needs one of these. `init.sh` chooses among those that load.
const FILE_SYSTEMS: [&[&str]; 2] = [&["virtiofs"], &["9pnet_virtio", "9p"]];

#[derive(Default)]
pub(crate) struct Modules {
    /// In the order of loading.
    pub files: Vec<Module>,
    built_in: Vec<String>,
}

pub(crate) struct Module {
    pub name: String,
    pub file: PathBuf,
    /// Others may fail to load, as one for another kind of CPU does.
    pub is_vital: bool,
}

impl Modules {
    /// Those of every guest and `more`, with all that they need.
    pub fn find(kernel: &Kernel, more: &[&str]) -> Result<Self> {
        let Some(root) = &kernel.module_root else { return Ok(Self::default()) };
        let (program, vital) = (program("modprobe", "kmod")?, [&VITAL, more].concat());
        let mut modprobe = Command::new(&program);
        modprobe.args(["--config=/dev/null", "--all", "--show-depends"]);
        modprobe.args(["--set-version", &kernel.release, "--dirname"]).arg(root);
        modprobe.args(&vital).args(FILE_SYSTEMS.concat()).env_remove("MODPROBE_OPTIONS");
        // It fails if any is missing, but still lists the others.
        let modules = Self::parse(&modprobe.output().map_err(at(&program))?.stdout, &vital);

        let has_file_system = FILE_SYSTEMS.iter().any(|all| all.iter().all(|it| modules.has(it)));
        let missing = vital.into_iter().find(|name| !modules.has(name));
        match missing.or((!has_file_system).then_some("virtiofs or 9p")) {
            Some(name) => {
                Err(Error::NoModule { release: kernel.release.clone(), name: name.into() })
            }
            None => Ok(modules),
        }
    }

    fn parse(listing: &[u8], vital: &[&str]) -> Self {
        let mut modules = Self::default();
        for line in listing.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end) {
            if let Some(name) = line.strip_prefix(b"builtin ") {
                modules.built_in.push(String::from_utf8_lossy(name).into());
            } else if let Some(file) = line.strip_prefix(b"insmod ") {
                let file = PathBuf::from(OsStr::from_bytes(file));
                let name = file.file_prefix().unwrap_or_default().to_string_lossy();
                let name = name.replace('-', "_");
                if !modules.has(&name) {
                    modules.files.push(Module { is_vital: vital.contains(&&*name), name, file });
                }
            }
        }
        modules
    }

    fn has(&self, name: &str) -> bool {
        self.files.iter().map(|module| &module.name).chain(&self.built_in).any(|it| it == name)
    }
}

/// Which compressions busybox and the guest's kernel know depends on how they were built.
pub(crate) fn unpack(file: &Path) -> Result<Vec<u8>> {
    let packed = fs::read(file).map_err(at(file))?;
    let mut bytes = Vec::new();
    let outcome = match file.extension().and_then(OsStr::to_str) {
        Some("gz") => flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).map(drop),
        Some("xz") => liblzma::copy_decode(&packed[..], &mut bytes),
        Some("zst") => zstd::stream::copy_decode(&packed[..], &mut bytes),
        _ => return Ok(packed),
    };
    outcome.map_err(at(file))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_unpacked_whole_or_named_as_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let module = b"\x7fELF, and then code".repeat(100);
        let mut gzip = Vec::new();
        let mut packer = flate2::read::GzEncoder::new(&module[..], flate2::Compression::fast());
        packer.read_to_end(&mut gzip).unwrap();
        for (name, packed) in [
            ("fuse.ko.gz", gzip),
            ("fuse.ko.xz", liblzma::encode_all(&module[..], 0).unwrap()),
            ("fuse.ko.zst", zstd::encode_all(&module[..], 1).unwrap()),
        ] {
            let file = folder.path().join(name);
            fs::write(&file, &packed).unwrap();
            assert_eq!(unpack(&file).unwrap(), module);
            fs::write(&file, &packed[..packed.len() - 9]).unwrap();
            assert!(unpack(&file).unwrap_err().to_string().contains(name));
        }
    }
}
