//! The fast tier as a direct-mapped cache of the slow one, with and without prefetching.
//!
//! What the prefetchers ask for does not depend on what the cache holds, so a sample of the sets
//! behaves exactly as those sets would in the whole cache.

use super::costs::Costs;
use crate::questions::prelude::*;
use crate::strides::Neighbourhoods;

const MOST_SETS: u64 = 1 << 14;
const PREFETCHERS: [&str; 3] = ["none", "next line", "stride"];
const NEXT_LINE: usize = 1;
const STRIDE: usize = 2;
/// Set in a tag whose line was prefetched for a selected read, and has not been read since.
const UNUSED: u64 = 1 << 63;
const EMPTY: u64 = UNUSED - 1;

#[derive(Clone, Copy, Default)]
struct Tally {
    hits: u64,
    prefetches: u64,
    useful: u64,
}

pub(super) struct DramCache {
    sets: u64,
    /// One set is followed out of each block of two to this power.
    block_bits: u32,
    tags: Vec<[u64; PREFETCHERS.len()]>,
    strides: Neighbourhoods,
    reads: u64,
    tallies: [Tally; PREFETCHERS.len()],
}

impl DramCache {
    pub fn new(sets: u64) -> Self {
        let block_bits = sets.div_ceil(MOST_SETS).next_power_of_two().ilog2();
        Self {
            sets,
            block_bits,
            tags: vec![[EMPTY; PREFETCHERS.len()]; (sets >> block_bits) as usize + 1],
            strides: Neighbourhoods::default(),
            reads: 0,
            tallies: Default::default(),
        }
    }

    #[inline]
    fn followed(&self, line: u64) -> Option<usize> {
        let set =
            if self.sets.is_power_of_two() { line & (self.sets - 1) } else { line % self.sets };
        let block = set >> self.block_bits;
        let chosen = block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1 >> (63 - self.block_bits);
        (set == block << self.block_bits | chosen).then_some(block as usize)
    }

    #[inline(always)]
    pub fn access(&mut self, access: Cursor) {
        let (line, is_read) = (access.paddr().0 >> LINE_SHIFT, !access.is_write());
        if let Some(set) = self.followed(line) {
            let is_counted = is_read && access.is_selected();
            self.reads += u64::from(is_counted);
            for (tag, tally) in self.tags[set].iter_mut().zip(&mut self.tallies) {
                tally.hits += u64::from(is_counted && *tag & !UNUSED == line);
                tally.useful += u64::from(is_read && *tag == line | UNUSED);
                *tag = line;
            }
        }
        let walk = self.strides.around(line, 0);
        let mut moved = *walk;
        let [before, step] = moved.step_to(line);
        *walk = std::hint::select_unpredictable(is_read, moved, *walk);
        self.prefetch(NEXT_LINE, line + 1, is_read, access.is_selected());
        let next = line.saturating_add_signed(step);
        self.prefetch(STRIDE, next, is_read & (before == step), access.is_selected());
    }

    /// Few sets are followed, so that test comes first: the processor can guess its outcome.
    #[inline]
    fn prefetch(&mut self, prefetcher: usize, line: u64, is_wanted: bool, is_counted: bool) {
        if let Some(set) = self.followed(line)
            && is_wanted & (self.tags[set][prefetcher] & !UNUSED != line)
        {
            self.tags[set][prefetcher] = line | if is_counted { UNUSED } else { 0 };
            self.tallies[prefetcher].prefetches += u64::from(is_counted);
        }
    }

    pub fn report(&self, findings: &mut Findings, costs: &Costs) {
        let rows = PREFETCHERS.into_iter().zip(self.tallies).map(|(name, tally)| {
            // A miss costs the look in the fast tier as well.
            let misses = self.reads - tally.hits;
            let latency = costs.fast + misses as f64 * costs.slow[0] / self.reads as f64;
            let fetches = Cell::share(misses + tally.prefetches, self.reads);
            let useful = Cell::share(tally.useful, tally.prefetches);
            row![name, Cell::share(tally.hits, self.reads), latency, useful, fetches]
        });
        let columns = "prefetcher hit_rate mean_read_ns useful_prefetches slow_reads_per_read";
        findings.table(("dram_cache", "The fast tier as a cache", Extent::Whole), columns, rows);
        findings.figure("cache_sampling_period", 1u64 << self.block_bits);
    }
}
