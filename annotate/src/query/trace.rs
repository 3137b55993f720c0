//! A stored trace, open for annotation.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hmtt_capture::{Capture, CardKind, classic};
use hmtt_protocol::Cycles;

use crate::align::Alignment;
use crate::attribute::Filter;
use crate::compile::{Placed, Placement};
use crate::error::Error;
use crate::index::Index;
use crate::names::Catalogue;
use crate::trust::Trust;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For a classic trace: `ddr3` (the default), `ddr4` or a layout file.
    pub layout: Option<String>,
    /// For a classic trace: the length of a cycle, if not the layout's.
    pub cycle_ns: Option<f64>,
    pub filter: Filter,
    /// 0 for one a core.
    pub threads: usize,
    /// How many records lie between the checkpoints of a new index, if not as many as is best.
    pub checkpoint_spacing: Option<u64>,
}

/// Is told how many more of how many blocks a pass has done.
pub type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

pub struct Trace {
    pub(crate) capture: Capture,
    pub(crate) index: Index,
    pub(crate) alignment: Alignment,
    pub(crate) filter: Filter,
    pub(crate) cycles: Range<u64>,
    pub(crate) threads: usize,
    pub(crate) progress: Option<Progress>,
    /// Holds the capture of a [`Synthetic`](crate::synthetic::Synthetic).
    pub(crate) _scratch: Option<tempfile::TempDir>,
}

impl Trace {
    /// Opens a capture directory or a classic trace.
    pub fn open(path: &Path, options: &Options) -> Result<Self, Error> {
        /// Each thread has a copy of the state, and beyond this many the disk sets the pace.
        const MAX_THREADS: usize = 16;

        let layout = options.layout.as_deref().map(str::parse::<classic::Layout>).transpose();
        let layout = layout.map_err(|cause| Error::Layout(cause.to_string()))?.unwrap_or_default();
        let capture =
            Capture::open_with(path, &classic::Options { layout, cycle_ns: options.cycle_ns })?;
        let index = Index::open(&capture, options.checkpoint_spacing)?;
        options.filter.check(&index.summary.catalogue)?;
        let threads = match options.threads {
            0 => rayon::current_num_threads().min(MAX_THREADS),
            threads => threads,
        };
        let (alignment, cycles) = (Alignment::of(&capture), 0..u64::MAX);
        let filter = options.filter.clone();
        let trace = Self {
            capture,
            index,
            alignment,
            filter,
            cycles,
            threads,
            progress: None,
            _scratch: None,
        };
        Ok(Self { cycles: trace.select(&options.filter)?, ..trace })
    }

    fn select(&self, filter: &Filter) -> Result<Range<u64>, Error> {
        let length = self.length();
        let start = filter.from.map_or(Ok(0), |time| self.cycle_within("--from", time))?;
        let end = filter.to.map_or(u64::MAX, |time| self.cycle(time));
        if let Some(to) = filter.to.filter(|&to| to <= filter.from.unwrap_or_default()) {
            return Err(Error::EmptyRange { from: filter.from.unwrap_or_default(), to, length });
        }
        Ok(match filter.shard {
            Some(shard) => {
                self.part(&(start..end), shard.number as usize - 1, shard.count as usize)
            }
            None => start..end,
        })
    }

    /// The first cycle that does not come before `time`.
    fn cycle(&self, time: Duration) -> u64 {
        (time.as_nanos() as f64 / self.ns_per_cycle()).ceil() as u64
    }

    pub(crate) fn cycle_within(&self, flag: &'static str, time: Duration) -> Result<u64, Error> {
        match self.length() {
            length if time > length => Err(Error::PastTheEnd { flag, time, length }),
            _ => Ok(self.cycle(time)),
        }
    }

    /// The bus blocks that may have records in `cycles`.
    pub(crate) fn blocks(&self, cycles: &Range<u64>) -> Range<usize> {
        let blocks = self.capture.bus_blocks();
        let first = blocks.partition_point(|block| block.end < cycles.start);
        let count = if cycles.is_empty() {
            0
        } else {
            blocks[first..].partition_point(|block| block.start < cycles.end)
        };
        first..first + count
    }

    /// One of `count` consecutive ranges with about equal work, which together are `cycles`.
    pub(crate) fn part(&self, cycles: &Range<u64>, number: usize, count: usize) -> Range<u64> {
        let blocks = &self.capture.bus_blocks()[self.blocks(cycles)];
        let end = cycles.end.min(self.end()).max(cycles.start);
        let boundary = |number: usize| match blocks.get(blocks.len() * number / count) {
            _ if number == 0 => cycles.start,
            _ if number == count => cycles.end,
            Some(block) if blocks.len() >= count => block.start.clamp(cycles.start, end),
            _ => {
                cycles.start
                    + (u128::from(end - cycles.start) * number as u128 / count as u128) as u64
            }
        };
        boundary(number)..boundary(number + 1)
    }

    /// The cycle after the last record and event.
    fn end(&self) -> u64 {
        let record = self.capture.bus_blocks().last().map(|block| block.end);
        let event = self.index.summary.placements.last().map(|(_, chunk)| chunk.last);
        record.max(event).map_or(0, |last| last.saturating_add(1))
    }

    /// Of the whole trace, whatever the filters.
    pub fn length(&self) -> Duration {
        Duration::from_nanos(self.nanos(Cycles(self.end())))
    }

    pub fn on_progress(&mut self, progress: Progress) {
        self.progress = Some(progress);
    }

    pub fn capture(&self) -> &Capture {
        &self.capture
    }

    /// What is known to be damaged, a sentence each. A pass logs any more that it meets.
    pub fn damage(&self) -> Vec<String> {
        let shown = self.capture.damage().map(ToString::to_string);
        shown.chain(self.index.summary.losses.damage.iter().cloned()).collect()
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.index.summary.catalogue
    }

    /// Of the machine under test, if the capture says.
    pub fn cpus(&self) -> Option<u16> {
        match self.manifest().card {
            CardKind::Samples => self.manifest().cpus,
            _ => self.catalogue().session().map(|session| session.cpus).filter(|&cpus| cpus > 0),
        }
    }

    pub fn ns_per_cycle(&self) -> f64 {
        self.capture.manifest().cycle_ns
    }

    /// Nanoseconds since the start of the trace, as `--from` and `--to` count them.
    #[inline]
    pub fn nanos(&self, cycle: Cycles) -> u64 {
        (cycle.0 as f64 * self.ns_per_cycle()) as u64
    }

    /// The cycles that the time filters and the shard select.
    pub fn span(&self) -> Range<Cycles> {
        Cycles(self.cycles.start)..Cycles(self.cycles.end.min(self.end()).max(self.cycles.start))
    }

    /// Without a bus trace there are only events, and a cycle is a nanosecond of the kernel's.
    pub fn has_bus(&self) -> bool {
        self.alignment != Alignment::EventsOnly
    }

    /// The events in the time range, whatever the other filters say. With no view, it is the quickest
    /// way to them.
    pub fn events(&self) -> impl Iterator<Item = Result<Placed, Error>> + '_ {
        self.events_in(self.cycles.clone())
    }

    pub(crate) fn events_in(
        &self,
        cycles: Range<u64>,
    ) -> impl Iterator<Item = Result<Placed, Error>> + '_ {
        let (Range { start, end }, mut reader) = (cycles, self.capture.reader());
        let chunks = &self.index.summary.placements;
        let chunks = chunks[chunks.partition_point(|(_, chunk)| chunk.last < start)..].iter();
        let blocks = chunks.take_while(move |(_, chunk)| chunk.first < end).flat_map(
            move |(number, chunk)| {
                let mut events = Vec::new();
                if let Err(damage) = reader.events(*number, &mut events) {
                    log::warn!("{damage}");
                }
                let (placements, error) = match self.index.get::<Vec<Placement>>(chunk.extent) {
                    Ok(placements) => (placements, None),
                    Err(error) => (Vec::new(), Some(Err(error))),
                };
                let placed = placements
                    .into_iter()
                    .zip(events)
                    .map(|(placement, event)| placement.of(event));
                placed
                    .filter(move |placed| (start..end).contains(&placed.cycle.0))
                    .map(Ok)
                    .chain(error)
            },
        );
        self.index.check_objects().err().map(Err).into_iter().chain(blocks)
    }

    /// The events before the time range.
    pub fn earlier_events(&self) -> impl Iterator<Item = Result<Placed, Error>> + '_ {
        self.events_in(0..self.cycles.start)
    }

    /// How many threads a pass, and whatever works on its batches, should use.
    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    pub fn manifest(&self) -> &hmtt_capture::Manifest {
        self.capture.manifest()
    }

    /// The figures that describe the whole capture, with no access counted.
    pub fn trust(&self) -> Trust {
        self.index.summary.trust.clone()
    }
}
