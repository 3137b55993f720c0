//! Finds writes to a buffer that a device no longer owns.
//!
//! A CPU reads a line before it can write it back, and a device does not. That is a heuristic:
//! stores that bypass the cache or fill a whole line need no read either.

use hmtt_annotate::{Access, Placed, Source};
use hmtt_protocol::event::{Body, DmaAction, KernelEvent};
use hmtt_protocol::{LINE_SIZE, Op, PAGE_SHIFT, PAGE_SIZE};
use rangemap::RangeMap;

/// Lines are tracked in chunks of 128 MiB, up to 64 TiB.
const CHUNK_FRAMES: usize = 1 << 15;
const MOST_CHUNKS: usize = 1 << 19;
const FEWEST_TO_SWEEP: usize = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Returned {
    pub device: u32,
    pub cycle: u64,
}

pub(super) struct LateDma {
    window: u64,
    /// A bit for each line that has been read since it was last written.
    cached: Vec<Option<Box<[u64; CHUNK_FRAMES]>>>,
    returned: RangeMap<u64, Returned>,
    sweep_at: usize,
}

impl LateDma {
    pub fn new(window: u64) -> Self {
        Self { window, cached: Vec::new(), returned: RangeMap::new(), sweep_at: FEWEST_TO_SWEEP }
    }

    pub fn event(&mut self, placed: &Placed) {
        let Body::Kernel(KernelEvent::Dma { action, device, paddr, size, .. }) = placed.event.body
        else {
            return;
        };
        let buffer = crate::guard::span(paddr.0, size);
        let cycle = placed.latest.0;
        match action {
            _ if buffer.is_empty() => {}
            DmaAction::Map | DmaAction::AllocCoherent => self.returned.remove(buffer),
            DmaAction::Unmap | DmaAction::FreeCoherent => {
                self.returned.insert(buffer, Returned { device, cycle });
            }
            DmaAction::SyncForCpu | DmaAction::SyncForDevice => {}
        }
        if self.returned.len() >= self.sweep_at {
            let all = std::mem::take(&mut self.returned).into_iter();
            self.returned = all.filter(|(_, returned)| self.is_recent(returned, cycle)).collect();
            self.sweep_at = FEWEST_TO_SWEEP.max(2 * self.returned.len());
        }
    }

    /// The buffer that the access wrote too late, if it did.
    #[inline(always)]
    pub fn access(&mut self, access: &Access) -> Option<Returned> {
        let address = access.paddr().0;
        let frame = (address >> PAGE_SHIFT) as usize;
        let chunk = match self.cached.get_mut(frame / CHUNK_FRAMES) {
            Some(Some(chunk)) => chunk,
            _ => self.new_chunk(frame / CHUNK_FRAMES)?,
        };
        let (lines, line) = (&mut chunk[frame % CHUNK_FRAMES], address % PAGE_SIZE / LINE_SIZE);
        let (was_read, is_read) = (*lines >> line & 1, u64::from(access.op() == Op::Read));
        *lines ^= (was_read ^ is_read) << line;
        if was_read | is_read != 0 { None } else { self.buffer_of(access) }
    }

    #[cold]
    fn new_chunk(&mut self, index: usize) -> Option<&mut Box<[u64; CHUNK_FRAMES]>> {
        if index < MOST_CHUNKS && index >= self.cached.len() {
            self.cached.resize(index + 1, None);
        }
        let chunk = self.cached.get_mut(index)?;
        *chunk = vec![0; CHUNK_FRAMES].try_into().ok();
        chunk.as_mut()
    }

    fn buffer_of(&self, access: &Access) -> Option<Returned> {
        let (line, cycle) = (access.paddr().0, access.cycle().0);
        let (buffer, returned) = self.returned.get_key_value(&line)?;
        let still_mapped = matches!(access.source, Source::Dma | Source::CpuOrDevice);
        let late = cycle > returned.cycle && self.is_recent(returned, cycle);
        (late && !still_mapped && buffer.end - line >= LINE_SIZE).then_some(*returned)
    }

    fn is_recent(&self, returned: &Returned, cycle: u64) -> bool {
        cycle.saturating_sub(returned.cycle) <= self.window
    }
}
