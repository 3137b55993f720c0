//! The cache's folder of kernels: one folder a release, and a link to the default's image.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::image::Kernel;
use super::release::pick;
use crate::error::Result;
use crate::host::names_in;

const DEFAULT: &str = "default";

pub(super) fn image_in(cache: &Path, release: &str) -> PathBuf {
    cache.join(release).join(format!("boot/vmlinuz-{release}"))
}

pub(super) fn find(cache: &Path, series: Option<&str>) -> Result<Option<Kernel>> {
    if series.is_none()
        && let Ok(default) = Kernel::open(&cache.join(DEFAULT))
    {
        return Ok(Some(default));
    }
    let names = names_in(cache);
    let release = pick(&names.iter().map(String::as_str).collect::<Vec<_>>(), series);
    release.map(|release| Kernel::open(&image_in(cache, release))).transpose()
}

/// Another kernel gives other figures, so one that arrives later must not take this one's place.
pub(super) fn keep_as_default(cache: &Path, kernel: &Kernel) {
    let link = cache.join(DEFAULT);
    if fs::canonicalize(&link).is_ok_and(|image| image == kernel.image) {
        return;
    }
    let in_cache = fs::canonicalize(cache).ok().and_then(|it| kernel.image.strip_prefix(it).ok());
    let release = &kernel.release;
    match fs::read_link(&link) {
        Ok(former) if Kernel::open(&link).is_err() => {
            let former = former.display();
            log::warn!("{former} is gone or unreadable, so the guest now runs Linux {release}");
            let _ = fs::remove_file(&link);
        }
        Err(_) if in_cache.is_none() => log::info!("the guest runs this machine's Linux {release}"),
        _ => {}
    }
    // Another run may have been quicker, or the cache may be read-only.
    let _ = symlink(in_cache.unwrap_or(&kernel.image), link);
}
