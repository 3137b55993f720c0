//! Finds writes to a buffer that a device no longer owns.
//!
//! A CPU reads a line before it can write it back, and a device does not. That is a heuristic:
//! stores that bypass the cache or fill a whole line need no read either.

use hmtt_annotate::{Actor, Batch, Party, Source};
use hmtt_protocol::{Cycles, Frame, LINE_SIZE, Op, PhysAddr};

use crate::alert::Kind;
use crate::alerter::{Alerter, Offence};
use crate::lines::line_bit;

/// Lines are tracked in chunks of 128 MiB, up to 64 TiB.
const CHUNK_FRAMES: usize = 1 << 15;
const MOST_CHUNKS: usize = 1 << 19;

pub(super) struct LateDma {
    window: Cycles,
    /// A bit for each line that has been read since it was last written.
    cached: Vec<Option<Box<[u64; CHUNK_FRAMES]>>>,
}

impl LateDma {
    pub fn new(window: Cycles) -> Self {
        Self { window, cached: Vec::new() }
    }

    pub fn see(&mut self, batch: &Batch, alerter: &mut Alerter) {
        for (position, record) in batch.records.iter().enumerate() {
            let Some(cached) = self.cached_lines(record.address().frame()) else { continue };
            let line = line_bit(record.address());
            let read = line * u64::from(record.op() == Op::Read);
            let is_explained = (*cached | read) & line != 0;
            *cached = *cached & !line | read;
            if !is_explained {
                self.judge(batch, position, alerter);
            }
        }
    }

    #[inline(always)]
    fn cached_lines(&mut self, frame: Frame) -> Option<&mut u64> {
        let (chunk, place) = (frame.0 as usize / CHUNK_FRAMES, frame.0 as usize % CHUNK_FRAMES);
        if !matches!(self.cached.get(chunk), Some(Some(_))) {
            self.add_chunk(chunk);
        }
        Some(&mut self.cached.get_mut(chunk)?.as_mut()?[place])
    }

    #[cold]
    fn add_chunk(&mut self, index: usize) {
        if index < MOST_CHUNKS {
            self.cached.resize(self.cached.len().max(index + 1), None);
            self.cached[index] = vec![0; CHUNK_FRAMES].try_into().ok();
        }
    }

    /// A write that no read explains is late if a device has lately given back its whole line.
    #[inline(never)]
    fn judge(&self, batch: &Batch, position: usize, alerter: &mut Alerter) {
        let line = batch.records[position].address();
        let Some(buffer) = batch.view.returned_buffer(line) else { return };
        let access = &batch.access(position);
        let delay = buffer.until.map_or(0, |until| access.cycle().0.saturating_sub(until.0));
        let last_byte = PhysAddr(line.0 + (LINE_SIZE - 1));
        if !(1..=self.window.0).contains(&delay)
            || matches!(access.source, Source::Dma | Source::CpuOrDevice)
            || batch.view.returned_buffer(last_byte) != Some(buffer)
        {
            return;
        }
        let delay = alerter.clock.time(Cycles(delay));
        let offence = Offence {
            kind: Kind::LateDma,
            rule: None,
            access,
            vaddr: None,
            actors: &[Actor { device: Some(buffer.device), ..Actor::new(Party::Device) }],
            doubts: &[(true, "a CPU can also write a line without reading it")],
            deed: format_args!("wrote a DMA buffer {delay:?} after its unmap"),
        };
        alerter.raise(&offence, batch);
    }
}
