//! Makes the guest look like the modelled machine. It was saved before any machine was chosen.

use std::fs;
use std::path::Path;

use hmtt_machine::spec::{CacheSpec, MemorySpec};
use nix::mount::{MsFlags, mount};

use super::host::OWN_FOLDER;
use crate::JobError;
use crate::job::cannot;
use crate::job::description::VisibleMachine;

const NOTHING: Option<&str> = None;

pub fn show(VisibleMachine { caches, huge_pages }: &VisibleMachine) -> Result<(), JobError> {
    if huge_pages != MemorySpec::HUGE_PAGES[0] {
        fs::write("/sys/kernel/mm/transparent_hugepage/enabled", huge_pages)
            .map_err(cannot(format!("set the guest's huge pages to {huge_pages}")))?;
    }
    show_caches(caches)
}

/// In `/sys`. The plugin does the same for `cpuid`.
fn show_caches(caches: &[CacheSpec]) -> Result<(), JobError> {
    let folders = (0..).map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/cache"));
    for folder in folders.take_while(|folder| Path::new(folder).exists()) {
        // The second is for code.
        for (index, cache) in [0, 2, 3].into_iter().zip(caches) {
            let figures = [
                ("size", format!("{}K", cache.size >> 10)),
                ("ways_of_associativity", cache.ways.to_string()),
                ("number_of_sets", cache.sets().to_string()),
            ];
            for (name, figure) in figures {
                let (shown, own) = (
                    format!("{folder}/index{index}/{name}"),
                    format!("{OWN_FOLDER}/cache-{index}-{name}"),
                );
                if fs::exists(&shown)? {
                    fs::write(&own, figure + "\n")?;
                    mount(Some(own.as_str()), shown.as_str(), NOTHING, MsFlags::MS_BIND, NOTHING)?;
                }
            }
        }
    }
    Ok(())
}
