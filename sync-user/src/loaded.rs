//! The slow part of the daemon's start, which depends on no target and no program.

use std::ops::Range;
use std::time::Instant;

use aya::maps::{MapData, RingBuf};
use hmtt_protocol::PhysAddr;
use procfs::process::{MMapPath, Process};

use crate::activity::Families;
use crate::hooks::{Hooks, own_memory};
use crate::kernel_memory::KernelMemory;
use crate::{Error, KernelTypes, Options};

/// Hooks that are in the kernel, but follow nobody yet, and so are silent.
pub struct Loaded {
    pub(crate) hooks: Hooks,
    pub(crate) ring: RingBuf<MapData>,
    pub(crate) families: Families,
    /// Of their maps and code, if a card is to see those.
    pub(crate) memory: Vec<Range<PhysAddr>>,
    pub(crate) kernel: KernelMemory,
}

impl Loaded {
    pub fn new(options: &Options, types: &KernelTypes) -> Result<Self, Error> {
        let began = Instant::now();
        let mut hooks = Hooks::load(options, types)?;
        let families = Families::load(&mut hooks, options, types);
        let memory = options.window.map(|_| hooks.own_memory(types)).unwrap_or_default();
        let names_kernel = hooks.sees_kernel && options.kernel_names;
        let kernel = if names_kernel {
            KernelMemory::survey(&hooks, types)
        } else {
            KernelMemory::default()
        };
        let ring = hooks.take_ring()?;
        keep_rings_from_children();
        log::debug!("loaded the hooks in {:.1?}", began.elapsed());
        Ok(Self { hooks, ring, families, memory, kernel })
    }

    /// Where the kernel has the hooks' functions.
    pub fn code(&self) -> Vec<Range<u64>> {
        own_memory::code(&self.hooks.ebpf)
    }

    /// Where the hooks reach the window.
    pub fn window_address(&self) -> u64 {
        self.hooks.machine.window_address
    }

    /// That of this process.
    pub fn page_table(&self) -> PhysAddr {
        self.hooks.own.page_table
    }
}

/// Or a command that we start would gain and lose thousands of pages before its `exec`, each an event.
fn keep_rings_from_children() {
    let areas = Process::myself().and_then(|process| process.maps()).into_iter().flatten();
    for area in areas {
        if matches!(&area.pathname, MMapPath::Path(path) if path.as_os_str() == "anon_inode:bpf-map")
        {
            let (start, end) = area.address;
            // SAFETY: it changes nothing for this process, and no child uses a map.
            unsafe { libc::madvise(start as _, (end - start) as usize, libc::MADV_DONTFORK) };
        }
    }
}
