//! A kernel's image, and where its modules lie.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, at};

#[derive(Clone, Debug)]
pub struct Kernel {
    pub release: String,
    pub image: PathBuf,
    /// The folder that holds `lib/modules/<release>`. `None` for a kernel with all built in.
    pub module_root: Option<PathBuf>,
}

impl Kernel {
    pub(super) fn open(image: &Path) -> Result<Self> {
        let image = fs::canonicalize(image).map_err(at(image))?;
        let file = fs::File::open(&image).map_err(at(&image))?;
        let release = release_in(&file).ok_or_else(|| Error::NotAKernel(image.clone()))?;
        // From above `usr`, as some builds of kmod add that themselves.
        let mut folders = image.ancestors().filter(|folder| !folder.ends_with("usr"));
        let module_root = folders.find_map(|folder| module_root(folder, &release));
        Ok(Self { release, image, module_root })
    }
}

pub(super) fn module_root(folder: &Path, release: &str) -> Option<PathBuf> {
    let mut roots = [folder.into(), folder.join("usr")].into_iter();
    roots.find(|root| module_folder(root, release).is_dir())
}

pub(super) fn module_folder(root: &Path, release: &str) -> PathBuf {
    root.join("lib/modules").join(release)
}

/// The x86 boot protocol's header points to the version string.
fn release_in(image: &fs::File) -> Option<String> {
    let (mut header, mut version) = ([0; 16], [0; 128]);
    image.read_exact_at(&mut header, 0x200).ok().filter(|()| &header[2..6] == b"HdrS")?;
    let offset = u16::from_le_bytes([header[14], header[15]]);
    image.read_exact_at(&mut version, 0x200 + u64::from(offset)).ok()?;
    String::from_utf8(version.split(|byte| b" \0".contains(byte)).next()?.into()).ok()
}
