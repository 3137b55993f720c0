//! The host's own kernels, and whether one fits a guest.

use std::cmp::Reverse;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hmtt_sync_user::prerequisites::{is_new_enough, kernel_release};
use object::Object;

use super::image::{Kernel, module_folder};
use super::modules::{Modules, unpack};
use super::release::{is_in, numbers};
use crate::error::{Error, Result};
use crate::host::names_in;

/// For the hooks, and for the two halves of the marker window.
const OPTIONS: [&str; 4] = ["DEBUG_INFO_BTF", "BPF_EVENTS", "DEVMEM", "KEXEC_CORE"];
/// What a kernel without modules needs besides.
const DRIVERS: [&str; 3] = ["VIRTIO_PCI", "VIRTIO_CONSOLE", "VIRTIO_FS"];

/// The running kernel if it fits, or else the newest that does: in a container, the running one
/// may have no files. Adds to `reasons` why each was passed over.
pub(super) fn find(series: Option<&str>, reasons: &mut Vec<String>) -> Result<Option<Kernel>> {
    let (mut kernels, earlier_reasons) = (Vec::new(), reasons.len());
    for image in images() {
        match Kernel::open(&image) {
            Ok(kernel) => kernels.push(kernel),
            Err(Error::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
            Err(Error::File { .. }) => reasons.push(format!("{} is unreadable", image.display())),
            Err(_) => reasons.push(format!("{} is not an x86 kernel", image.display())),
        }
    }
    kernels.retain(|kernel| series.is_none_or(|series| is_in(series, &kernel.release)));
    let running = kernel_release()?;
    kernels.sort_by_key(|kernel| Reverse((kernel.release == running, numbers(&kernel.release))));
    kernels.dedup_by(|later, earlier| later.release == earlier.release);
    for kernel in kernels {
        match objection(&kernel)? {
            Some(objection) => reasons.push(format!("Linux {} {objection}", kernel.release)),
            None => return Ok(Some(kernel)),
        }
    }
    if reasons.len() == earlier_reasons {
        reasons.push("none is installed".into());
    }
    Ok(None)
}

/// Some may not exist. Those beside the modules come first, as Arch reuses the names in `/boot`.
fn images() -> Vec<PathBuf> {
    let (modules, boot) = (Path::new("/lib/modules"), Path::new("/boot"));
    let releases = names_in(modules);
    // `/boot` may forbid listing.
    let mut names = names_in(boot);
    names.retain(|name| name.starts_with("vmlinuz-"));
    names.extend(releases.iter().map(|release| format!("vmlinuz-{release}")));
    names.sort();
    names.dedup();
    let beside_modules = releases.iter().map(|release| modules.join(release).join("vmlinuz"));
    beside_modules.chain(names.iter().map(|name| boot.join(name))).collect()
}

fn objection(kernel: &Kernel) -> Result<Option<String>> {
    if !is_new_enough(&kernel.release) {
        return Ok(Some("is older than 6.1".into()));
    }
    let modules = match Modules::find(kernel, &[]) {
        Err(Error::NoModule { name, .. }) => return Ok(Some(format!("has no module {name}"))),
        modules => modules?,
    };
    let has_modules = kernel.module_root.is_some();
    let Some(config) = config(kernel) else {
        // Arch installs none. A module has BTF only if its kernel has.
        return Ok(match modules.files.first().map(|module| unpack(&module.file)) {
            Some(Ok(module)) if has_btf(&module) => None,
            Some(Err(_)) => Some("has a module that is unreadable".into()),
            _ if has_modules => Some("shows no sign of BTF".into()),
            _ => Some("has no modules".into()),
        });
    };
    let lacks = |option: &&str| !config.contains(&format!("\nCONFIG_{option}=y"));
    Ok(match OPTIONS.into_iter().find(lacks) {
        Some(option) => Some(format!("lacks CONFIG_{option}")),
        None => (!has_modules && DRIVERS.iter().any(lacks)).then(|| "has no modules".into()),
    })
}

fn config(kernel: &Kernel) -> Option<String> {
    let beside_modules = module_folder(Path::new("/"), &kernel.release).join("config");
    let in_boot = format!("/boot/config-{}", kernel.release);
    fs::read_to_string(beside_modules).or_else(|_| fs::read_to_string(in_boot)).ok()
}

fn has_btf(module: &[u8]) -> bool {
    object::File::parse(module).is_ok_and(|module| module.section_by_name(".BTF").is_some())
}
