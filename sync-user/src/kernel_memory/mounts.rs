//! Turns a path within a file system into the one by which the daemon would open the file.

use std::path::Path;
use std::time::{Duration, Instant};

use procfs::process::{MountInfo, Process};

/// The list is read again once it is this old.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Mounts(Option<(Instant, Vec<MountInfo>)>);

/// As `/proc` spells the kernel's own number for a device.
pub fn device_name(device: u64) -> String {
    const MINOR_BITS: u32 = 20;
    format!("{}:{}", device >> MINOR_BITS, device % (1 << MINOR_BITS))
}

impl Mounts {
    /// It stays as it is if no mount shows it, as for shared memory.
    pub fn path(&mut self, device: u64, within: &str) -> String {
        self.0.take_if(|(read, _)| read.elapsed() > FRESH);
        let read =
            || Process::myself().and_then(|it| it.mountinfo()).map(|it| it.0).unwrap_or_default();
        let (_, all) = self.0.get_or_insert_with(|| (Instant::now(), read()));
        let device = device_name(device);
        let paths = all.iter().filter(|mount| mount.majmin == device).filter_map(|mount| {
            let rest = Path::new(within).strip_prefix(&mount.root).ok()?;
            let path = mount
                .mount_point
                .components()
                .chain(rest.components())
                .collect::<std::path::PathBuf>();
            Some((mount.root.len(), path.as_os_str().len(), path))
        });
        paths.min().map_or_else(|| within.into(), |(.., path)| path.to_string_lossy().into_owned())
    }
}
