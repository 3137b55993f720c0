//! Makes the host's files the guest's root.

use std::{env, fs};

use nix::mount::{MsFlags, mount};

use crate::JobError;
use crate::job::cannot;

const NOTHING: Option<&str> = None;

pub fn enter_host() -> Result<(), JobError> {
    // `init.sh` has chosen.
    match env::var("why_9p").ok().filter(|why| !why.is_empty()) {
        Some(why) => {
            let failures = env::var("failures").unwrap_or_default();
            log::warn!(
                "{why}, so files come by 9p: sockets, FIFOs and unlinked files fail{failures}"
            );
            mount_host(
                "host",
                "9p",
                Some("trans=virtio,version=9p2000.L,cache=loose,msize=512000"),
            )?;
        }
        None => mount_by_virtio_fs()?,
    }
    let move_mount =
        |from: &str, to: &str| mount(Some(from), to, NOTHING, MsFlags::MS_MOVE, NOTHING);
    for folder in ["/dev", "/proc", "/sys"] {
        move_mount(folder, &format!("/host{folder}"))?;
    }
    env::set_current_dir("/host")?;
    move_mount(".", "/")?;
    Ok(nix::unistd::chroot(".")?)
}

fn mount_host(tag: &str, kind: &str, options: Option<&str>) -> Result<(), JobError> {
    mount(Some(tag), "/host", Some(kind), MsFlags::MS_NOATIME, options)
        .map_err(cannot("mount the host's files"))
}

fn mount_by_virtio_fs() -> Result<(), JobError> {
    // The device has only just been plugged in.
    fs::write("/sys/bus/pci/devices/0000:00:1e.0/rescan", "1")?;
    mount_host("files", "virtiofs", None)?;
    for device in fs::read_dir("/sys/class/bdi")? {
        let device = device?;
        if device.file_name().as_encoded_bytes().starts_with(b"0:") {
            // Or a shared mapping could have only a hundredth of the dirty pages that a disk allows it.
            fs::write(device.path().join("max_ratio"), "100")?;
            fs::write(device.path().join("min_ratio"), "99")?;
        }
    }
    Ok(())
}
