//! Finds writes to a buffer that a device no longer owns.
//!
//! A CPU reads a line before it can write it back, and a device does not. That is a heuristic:
//! stores that bypass the cache or fill a whole line need no read either.

use hmtt_annotate::{Access, Placed, Source};
use hmtt_protocol::event::{Body, DmaAction, KernelEvent};
use hmtt_protocol::{BusRecord, LINE_SIZE, Op, PAGE_SIZE};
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

    /// Tells of each access that wrote a buffer too late.
    #[inline(always)]
    pub fn access(&mut self, access: &Access, mut tell: impl FnMut(&Access, Returned)) {
        let frame = access.paddr().frame();
        let Some(cached) = self.cached_lines(frame.0 as usize) else { return };
        let before = *cached;
        *cached = after(before, &access.record);
        if !self.returned.overlaps(&crate::guard::span(frame.start().0, PAGE_SIZE)) {
            return;
        }
        let is_unexplained = access.op() == Op::Write && before & bit_of(&access.record) == 0;
        if is_unexplained && let Some(buffer) = self.buffer_of(access) {
            tell(access, buffer);
        }
    }

    #[inline(always)]
    fn cached_lines(&mut self, frame: usize) -> Option<&mut u64> {
        if !matches!(self.cached.get(frame / CHUNK_FRAMES), Some(Some(_))) {
            self.add_chunk(frame / CHUNK_FRAMES);
        }
        Some(&mut self.cached.get_mut(frame / CHUNK_FRAMES)?.as_mut()?[frame % CHUNK_FRAMES])
    }

    #[cold]
    fn add_chunk(&mut self, index: usize) {
        if index < MOST_CHUNKS {
            self.cached.resize(self.cached.len().max(index + 1), None);
            self.cached[index] = vec![0; CHUNK_FRAMES].try_into().ok();
        }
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

#[inline(always)]
fn bit_of(record: &BusRecord) -> u64 {
    1 << (record.address().page_offset() / LINE_SIZE)
}

/// The cached lines of a frame, once `record` has crossed the bus.
#[inline(always)]
fn after(cached: u64, record: &BusRecord) -> u64 {
    cached & !bit_of(record) | (bit_of(record) * u64::from(record.op() == Op::Read))
}
