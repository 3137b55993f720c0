//! Counts every access by holder, region and time, and keeps a uniform sample for the heat map.

use std::collections::BTreeMap;
use std::ops::Range;

use hmtt_analysis::strides::{Neighbourhoods, Strides};
use hmtt_annotate::{Batch, Error, Key, MappingId, Needs, Trace};
use hmtt_protocol::{Cycles, LINE_SHIFT, Op, PhysAddr, VirtAddr};
use rustc_hash::FxHashMap;

use crate::holders::Holders;
use crate::rows::ByRow;

pub const BINS: u64 = 512;
const SAMPLES: u64 = 120_000;

/// One holder's traffic in one region.
#[derive(Default)]
pub struct Lane {
    /// A bin, and its reads and writes.
    pub cells: Vec<(u16, [u64; 2])>,
    pub strides: Strides,
    pub mapping: Option<MappingId>,
    /// The first access and the last.
    pub lifetime: Range<Cycles>,
}

pub struct Sample {
    pub cycle: Cycles,
    pub paddr: PhysAddr,
    pub vaddr: Option<VirtAddr>,
    pub op: Op,
    pub holder: u16,
    pub region: u8,
    /// Random, and below `Tally::chance`.
    pub lot: u64,
}

pub struct Tally {
    /// By the numbers of holder and region.
    pub lanes: BTreeMap<(u16, u8), Lane>,
    pub samples: Vec<Sample>,
    /// An access is sampled with this chance in `u64::MAX`.
    pub chance: u64,
    pub bin_cycles: u64,
}

struct Part {
    holders: ByRow<u16>,
    regions: ByRow<u8>,
    neighbourhoods: Neighbourhoods,
    lanes: FxHashMap<(u16, u8), Lane>,
    samples: Vec<Sample>,
}

impl Part {
    fn new() -> Self {
        Self {
            holders: ByRow::new(Key::Object),
            regions: ByRow::new(Key::Region),
            neighbourhoods: Neighbourhoods::default(),
            lanes: FxHashMap::default(),
            samples: Vec::new(),
        }
    }
}

impl Tally {
    /// Takes one pass over the trace.
    pub fn count(trace: &Trace, holders: &Holders) -> Result<Self, Error> {
        let Range { start, end } = trace.span();
        let bin_cycles = end.0.saturating_sub(start.0).div_ceil(BINS).max(1);
        let chance = (u64::MAX / holders.trust.accesses.max(1)).saturating_mul(SAMPLES);
        let step = |part: &mut Part, batch: &Batch| {
            if part.holders.is_full() {
                part.holders = ByRow::new(Key::Object);
            }
            part.holders.take_up(batch, |group| holders.number(group, batch.catalogue));
            part.regions.take_up(batch, |group| holders.region_number(group));
            for position in (0..batch.records.len()).filter(|&position| batch.selected[position]) {
                let (holder, region) = (*part.holders.at(position), *part.regions.at(position));
                let (record, owner) =
                    (batch.records[position], batch.owner(batch.owners[position]));
                let (cycle, paddr, op) = (record.cycle, record.address(), record.op());
                let vaddr = VirtAddr(batch.pages[position].0 | paddr.page_offset());
                let vaddr = owner.has_address().then_some(vaddr);
                let lane = part.lanes.entry((holder, region)).or_insert_with(|| Lane {
                    mapping: owner.mapping,
                    lifetime: cycle..cycle,
                    ..Lane::default()
                });
                let bin = (cycle.0.saturating_sub(start.0) / bin_cycles).min(BINS - 1);
                lane.add(cycle, op, bin as u16);
                if let (Op::Read, Some(vaddr)) = (op, vaddr) {
                    let nearby = (&mut part.neighbourhoods, holder.into());
                    lane.strides.see(vaddr.0 >> LINE_SHIFT, nearby, true);
                }
                let lot = fastrand::Rng::with_seed(batch.first + position as u64).u64(..);
                if lot <= chance {
                    part.samples.push(Sample { cycle, paddr, vaddr, op, holder, region, lot });
                }
            }
        };
        let mut tally = Self { lanes: BTreeMap::new(), samples: Vec::new(), chance, bin_cycles };
        for part in trace.fold(Needs::OBJECTS, Part::new, step)?.0 {
            tally.samples.extend(part.samples);
            for (key, later) in part.lanes {
                let Some(lane) = tally.lanes.get_mut(&key) else {
                    tally.lanes.insert(key, later);
                    continue;
                };
                lane.cells.extend(later.cells);
                lane.strides.merge(&later.strides);
                lane.lifetime.end = later.lifetime.end;
            }
        }
        tally.samples.sort_by_key(|sample| (sample.cycle, sample.lot));
        Ok(tally)
    }
}

impl Lane {
    #[inline]
    fn add(&mut self, cycle: Cycles, op: Op, bin: u16) {
        let write = u64::from(op == Op::Write);
        match self.cells.last_mut() {
            Some((last, counts)) if *last == bin => counts[write as usize] += 1,
            _ => self.cells.push((bin, [1 - write, write])),
        }
        let Range { start, end } = &self.lifetime;
        self.lifetime = cycle.min(*start)..cycle.max(*end);
    }
}

/// The sum of some lanes.
#[derive(Clone, Default)]
pub struct Total {
    pub reads: u64,
    pub writes: u64,
    pub strides: Strides,
}

impl Total {
    pub fn of<'a>(lanes: impl IntoIterator<Item = &'a Lane>) -> Self {
        let mut total = Self::default();
        for lane in lanes {
            total.strides.merge(&lane.strides);
            for (_, [reads, writes]) in &lane.cells {
                (total.reads, total.writes) = (total.reads + reads, total.writes + writes);
            }
        }
        total
    }

    pub fn accesses(&self) -> u64 {
        self.reads + self.writes
    }
}
