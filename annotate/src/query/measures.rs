//! What a report's rows show beside their counts: how well their lines were used, the stalls that they
//! caused, and what samples have measured.

use std::collections::BTreeMap;

use hmtt_protocol::event::MemoryLevel;
use hmtt_protocol::{LINE_SIZE, Op};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::attribute::Batch;
use crate::lines::Line;

/// One for each frame of 4 GiB. Memory is taken only for those in use.
const RECENT_PAGES: usize = 1 << 20;
const AHEAD: usize = 16;

/// The sums of one row, or of a thread's part of it.
#[derive(Clone, Default)]
pub(super) struct Sums {
    /// The reads whose use is known, and their bytes.
    judged_reads: u64,
    used_bytes: u64,
    pub distinct_lines: u64,
    pub stall_ns: u64,
    samples: Option<Box<SampleSums>>,
}

#[derive(Clone, Default)]
struct SampleSums {
    weights: [u64; 2],
    /// The weights of the samples that have a latency, and the sum of their products.
    timed: u64,
    cycles: u128,
    levels: [u64; MemoryLevel::ALL.len()],
}

/// Each sample counts as many times as its period says.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SampleFigures {
    pub weighted_reads: u64,
    pub weighted_writes: u64,
    /// The mean, in CPU cycles.
    pub latency: Option<f64>,
    /// The weights by where the line was found.
    pub levels: BTreeMap<&'static str, u64>,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.judged_reads += other.judged_reads;
        self.used_bytes += other.used_bytes;
        self.distinct_lines += other.distinct_lines;
        self.stall_ns += other.stall_ns;
        if let Some(other) = &other.samples {
            let own = self.samples.get_or_insert_default();
            own.timed = own.timed.saturating_add(other.timed);
            own.cycles = own.cycles.saturating_add(other.cycles);
            let all = own.weights.iter_mut().chain(&mut own.levels);
            all.zip(other.weights.iter().chain(&other.levels))
                .for_each(|(own, more)| *own = own.saturating_add(*more));
        }
    }

    pub fn used(&self) -> Option<f64> {
        (self.judged_reads > 0)
            .then(|| self.used_bytes as f64 / (LINE_SIZE * self.judged_reads) as f64)
    }

    pub fn samples(&self) -> Option<SampleFigures> {
        let SampleSums { weights: [weighted_reads, weighted_writes], timed, cycles, levels } =
            **self.samples.as_ref()?;
        let levels = MemoryLevel::ALL
            .into_iter()
            .map(MemoryLevel::name)
            .zip(levels)
            .filter(|(_, weight)| *weight > 0);
        let latency = (timed > 0).then(|| cycles as f64 / timed as f64);
        Some(SampleFigures { weighted_reads, weighted_writes, latency, levels: levels.collect() })
    }

    fn add_sample(&mut self, batch: &Batch, position: usize) {
        let (details, own) = (batch.details(position), self.samples.get_or_insert_default());
        let weight = details.weight.unwrap_or(1);
        let add = |sum: &mut u64| *sum = sum.saturating_add(weight);
        add(&mut own.weights[batch.records[position].op() as usize]);
        add(&mut own.levels[details.level.unwrap_or(MemoryLevel::Unknown) as usize]);
        if let Some(latency) = details.latency {
            add(&mut own.timed);
            own.cycles = own.cycles.saturating_add(u128::from(latency) * u128::from(weight));
        }
    }
}

/// Serves one thread of one pass.
pub(super) struct Measures {
    /// By row.
    pub sums: Vec<Sums>,
    are_samples: bool,
    /// By row and page, a bit for each line that has been read.
    lines: FxHashMap<(u32, u64), u64>,
    /// By frame, an entry of those that is still being filled: the row, the page and the bits.
    recent: Vec<[u64; 3]>,
    /// The frames' places there that are in use.
    filled: Vec<u32>,
}

impl Measures {
    pub fn new(are_samples: bool) -> Self {
        let (sums, lines, filled) = Default::default();
        Self { sums, are_samples, lines, recent: vec![[0; 3]; RECENT_PAGES], filled }
    }

    pub fn add(&mut self, batch: &Batch, rows: &[u32], row_count: usize) {
        self.sums.resize(row_count, Sums::default());
        let place = |position: usize| {
            Some(batch.records.get(position)?.address().frame().0 as usize % RECENT_PAGES)
        };
        for (position, &row) in
            rows.iter().enumerate().filter(|(position, _)| batch.selected[*position])
        {
            let (record, sums) = (batch.records[position], &mut self.sums[row as usize]);
            if self.are_samples {
                sums.add_sample(batch, position);
                continue;
            }
            prefetch_index::prefetch_index(&self.recent, place(position + AHEAD).unwrap_or(0));
            sums.stall_ns += u64::from(batch.stall_ns(position));
            if record.op() == Op::Write {
                continue;
            }
            if let Some(used) = batch.bytes_used(position) {
                sums.judged_reads += 1;
                sums.used_bytes += u64::from(used);
            }
            // A page keeps its lines when it moves to another frame.
            let owner = batch.owner(batch.owners[position]);
            let page = match owner.process.filter(|_| owner.has_address()) {
                Some(process) => {
                    batch.pages[position].0 ^ (process.index() as u64 + 1).rotate_right(16)
                }
                None => record.address().frame().start().0,
            };
            let place = place(position).unwrap_or(0);
            let recent = &mut self.recent[place];
            if recent[..2] != [row.into(), page] || recent[2] == 0 {
                match std::mem::replace(recent, [row.into(), page, 0]) {
                    [.., 0] => self.filled.push(place as u32),
                    [row, page, lines] => {
                        *self.lines.entry((row as u32, page)).or_default() |= lines
                    }
                }
            }
            recent[2] |= 1 << (Line::at(record.word).offsets().start / LINE_SIZE as u16);
        }
    }

    /// Each row, page, and the lines of it that the row has read. Some come more than once.
    pub fn read_lines(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let recent = self.filled.iter().map(|&place| self.recent[place as usize]);
        let earlier = self.lines.iter().map(|(&(row, page), &lines)| (row, page, lines));
        earlier.chain(recent.map(|[row, page, lines]| (row as u32, page, lines)))
    }
}
