//! Finds writes to a buffer that a device no longer owns.
//!
//! A CPU reads a line before it can write it back, and a device does not. That is a heuristic:
//! stores that bypass the cache or fill a whole line need no read either.

use hmtt_annotate::{Actor, Batch, Party, Source, View};
use hmtt_protocol::{BusRecord, Cycles, Frame, LINE_SIZE, Op, PhysAddr};

use crate::alert::Kind;
use crate::alerter::{Alerter, Offence};
use crate::lines::line_bit;

/// Lines are tracked in chunks of 128 MiB, up to 64 TiB.
const CHUNK_FRAMES: usize = 1 << 15;
const MOST_CHUNKS: usize = 1 << 19;
/// A frame's lines are fetched this many records before their turn.
const AHEAD: usize = 24;

struct Finding {
    position: usize,
    device: u32,
    delay: Cycles,
}

pub(super) struct LateDma {
    window: Cycles,
    /// A bit for each line that has been read since it was last written.
    cached: Vec<Option<Box<[u64; CHUNK_FRAMES]>>>,
    findings: Vec<Finding>,
}

impl LateDma {
    pub fn new(window: Cycles) -> Self {
        Self { window, cached: Vec::new(), findings: Vec::new() }
    }

    /// Says whether there are findings among a batch's records.
    pub fn scan(&mut self, records: &[BusRecord], view: View) -> bool {
        self.findings.clear();
        for (position, record) in records.iter().enumerate() {
            records.get(position + AHEAD).inspect(|later| self.prefetch(later.address().frame()));
            let Some(cached) = self.cached_lines(record.address().frame()) else { continue };
            let line = line_bit(record.address());
            let read = line * u64::from(record.op() == Op::Read);
            let is_explained = (*cached | read) & line != 0;
            *cached = *cached & !line | read;
            if !is_explained {
                self.check(record, position, view);
            }
        }
        !self.findings.is_empty()
    }

    #[inline(always)]
    fn prefetch(&self, frame: Frame) {
        if let Some(Some(chunk)) = self.cached.get(frame.0 as usize / CHUNK_FRAMES) {
            prefetch_index::prefetch_index(&chunk[..], frame.0 as usize % CHUNK_FRAMES);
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
    fn check(&mut self, record: &BusRecord, position: usize, view: View) {
        let Some(buffer) = view.returned_buffer(record.address()) else { return };
        let delay = buffer.until.map_or(0, |until| record.cycle.0.saturating_sub(until.0));
        let last_byte = PhysAddr(record.address().0 + (LINE_SIZE - 1));
        if (1..=self.window.0).contains(&delay) && view.returned_buffer(last_byte) == Some(buffer) {
            self.findings.push(Finding { position, device: buffer.device, delay: Cycles(delay) });
        }
    }

    /// For the batch that was scanned last.
    pub fn accuse(&self, batch: &Batch, alerter: &mut Alerter) {
        for &Finding { position, device, delay } in &self.findings {
            let (access, delay) = (&batch.access(position), alerter.clock.time(delay));
            let is_still_mapped = matches!(access.source, Source::Dma | Source::CpuOrDevice);
            let offence = Offence {
                kind: Kind::LateDma,
                rule: None,
                access,
                vaddr: None,
                actors: &[Actor { device: Some(device), ..Actor::new(Party::Device) }],
                doubts: &[(true, "a CPU can also write a line without reading it")],
                deed: format_args!("wrote a DMA buffer {delay:?} after its unmap"),
            };
            if !is_still_mapped {
                alerter.raise(&offence, batch);
            }
        }
    }
}
