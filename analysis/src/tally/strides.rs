//! Counts the accesses that are as far from the one before as that was from its own.

use std::hint::select_unpredictable;

use super::{Ranking, scramble, slot};
use crate::stream::Owner;

const NEIGHBOURHOODS: usize = 1 << 10;
/// Lines in a neighbourhood: 256 KiB.
const NEIGHBOURHOOD_SHIFT: u32 = 12;
/// Strides from 0 to below this many lines are counted without a branch.
const SHORT: usize = 4;

#[derive(Clone, Copy, Default)]
pub(crate) struct Stream {
    line: u64,
    pub stride: i64,
}

impl Stream {
    /// Moves on to `line`, and says whether the stride stayed.
    #[inline]
    pub fn repeats(&mut self, line: u64) -> bool {
        let stride = line.wrapping_sub(self.line) as i64;
        let repeats = stride == self.stride;
        *self = Self { line, stride };
        repeats
    }
}

#[derive(Default)]
struct Walk {
    stream: Stream,
    short: [u64; SHORT],
    /// The latest other stride that repeated, and its count that the ranking does not have yet.
    stride: i64,
    count: u64,
}

/// Follows the walk in each neighbourhood of addresses that was lately in use.
pub(crate) struct Neighbourhoods(Box<[Stream; NEIGHBOURHOODS]>);

impl Default for Neighbourhoods {
    fn default() -> Self {
        Self(Box::new([Stream::default(); NEIGHBOURHOODS]))
    }
}

impl Neighbourhoods {
    /// The walk around the page of `line`. Addresses in different `space`s are never neighbours.
    #[inline]
    pub fn around(&mut self, line: u64, space: u32) -> &mut Stream {
        let key = (line >> NEIGHBOURHOOD_SHIFT) ^ u64::from(space) << 40;
        &mut self.0[scramble(key) as usize % NEIGHBOURHOODS]
    }
}

/// Follows each owner as a whole, which finds long strides, and each neighbourhood, which tells
/// apart several walks that one owner makes at once.
#[derive(Default)]
pub(crate) struct Strides {
    owners: Vec<Walk>,
    neighbourhoods: Neighbourhoods,
    counts: Ranking<(Owner, i64)>,
}

impl Strides {
    /// Takes some `lines` of the page that starts at `first_line`.
    #[inline]
    pub fn see(&mut self, owner: Owner, first_line: u64, lines: impl Iterator<Item = u64>) {
        let walk = slot(&mut self.owners, owner.index());
        let nearby = self.neighbourhoods.around(first_line, owner.0);
        for line in lines.map(|line| first_line + line) {
            let (as_a_whole, in_part) = (walk.stream.repeats(line), nearby.repeats(line));
            let stride = select_unpredictable(as_a_whole, walk.stream.stride, nearby.stride);
            let repeats = as_a_whole | in_part;
            let stride = select_unpredictable(repeats, stride, 0);
            if let Some(count) = walk.short.get_mut(stride as usize) {
                *count += u64::from(repeats);
                continue;
            }
            if stride != walk.stride {
                if walk.count > 0 {
                    self.counts.add((owner, walk.stride), walk.count);
                }
                (walk.stride, walk.count) = (stride, 0);
            }
            walk.count += 1;
        }
    }

    /// By owner and stride in lines.
    pub fn finish(mut self) -> Ranking<(Owner, i64)> {
        for (owner, walk) in (0..).map(Owner).zip(&self.owners) {
            let counts = (0..).zip(walk.short).chain([(walk.stride, walk.count)]);
            for (stride, count) in counts.filter(|(_, count)| *count > 0) {
                self.counts.add((owner, stride), count);
            }
        }
        self.counts
    }
}
