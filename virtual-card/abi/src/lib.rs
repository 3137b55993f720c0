//! What passes between the guest, the virtual card's QEMU plugin and the host.

use hmtt_protocol::{MarkerWindow, PhysAddr, VirtAddr};

/// RAM past this much lies above the PCI hole, from 4 GiB on.
pub const LOW_MEMORY: u64 = 2 << 30;
pub const HIGH_MEMORY_START: PhysAddr = PhysAddr(4 << 30);

/// The guest's marker window, which the card treats as uncached.
pub const WINDOW: MarkerWindow =
    MarkerWindow { base: PhysAddr(128 << 20), size: 32 << 20, channel_mask: 0 };
/// The threads' half of it. Before `Arm`, the guest writes its [`KernelLayout`] there.
pub const THREAD_WINDOW: PhysAddr = PhysAddr(WINDOW.base.0 + WINDOW.size / 2);

/// Where the guest kernel notes what each CPU runs: two addresses, then offsets of fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelLayout {
    pub per_cpu_offsets: u64,
    pub current_task: u64,
    pub task_mm: u64,
    pub task_tgid: u64,
    pub mm_owner: u64,
    pub mm_pgd: u64,
    pub mm_id: u64,
}

impl KernelLayout {
    pub const fn to_words(self) -> [u64; 7] {
        let Self { per_cpu_offsets, current_task, task_mm, task_tgid, mm_owner, mm_pgd, mm_id } =
            self;
        [per_cpu_offsets, current_task, task_mm, task_tgid, mm_owner, mm_pgd, mm_id]
    }

    pub const fn from_words(words: [u64; 7]) -> Self {
        let [per_cpu_offsets, current_task, task_mm, task_tgid, mm_owner, mm_pgd, mm_id] = words;
        Self { per_cpu_offsets, current_task, task_mm, task_tgid, mm_owner, mm_pgd, mm_id }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Cause {
    /// The kernel, the firmware, a marker or a prefetch.
    #[default]
    Other,
    User,
    PageWalk,
    Device,
}

/// In a capture: [`Truth::to_words`] of each bus record, little-endian and compressed with zstd.
pub const TRUTH_FILE: &str = "truth.zst";

/// What caused one bus record; for a write, the line's last writer. Only the scorer reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Truth {
    pub cause: Cause,
    pub cpu: u8,
    pub pid: u32,
    /// How many address spaces this pid had run before, as after `exec`.
    pub life: u16,
    pub vaddr: VirtAddr,
}

impl Truth {
    pub const fn to_words(self) -> [u64; 2] {
        let who = self.cause as u64 | (self.cpu as u64) << 8 | (self.life as u64) << 16;
        [who | (self.pid as u64) << 32, self.vaddr.0]
    }

    pub const fn from_words([who, vaddr]: [u64; 2]) -> Self {
        let cause = match who as u8 {
            1 => Cause::User,
            2 => Cause::PageWalk,
            3 => Cause::Device,
            _ => Cause::Other,
        };
        let (cpu, life, pid) = ((who >> 8) as u8, (who >> 16) as u16, (who >> 32) as u32);
        Self { cause, cpu, pid, life, vaddr: VirtAddr(vaddr) }
    }
}
