//! What really caused each bus record.

use hmtt_protocol::VirtAddr;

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
