//! Counts the accesses that are as far from the one before as that was from its own.

use super::{Ranking, scramble, slot};
use crate::stream::Owner;

const NEIGHBOURHOODS: usize = 1 << 10;
/// Lines in a neighbourhood: 256 KiB.
const NEIGHBOURHOOD_SHIFT: u32 = 12;

#[derive(Clone, Copy, Default)]
struct Stream {
    line: u64,
    stride: i64,
}

#[derive(Default)]
struct Walk {
    stream: Stream,
    /// The latest stride that repeated, and its count that the ranking does not have yet.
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
    /// The stride, if `line` repeats it. Addresses in different `space`s are never neighbours.
    #[inline]
    pub fn repeated(&mut self, line: u64, space: u32) -> Option<i64> {
        let key = (line >> NEIGHBOURHOOD_SHIFT) ^ u64::from(space) << 40;
        let stream = &mut self.0[scramble(key) as usize % NEIGHBOURHOODS];
        stream.repeats(line).then_some(stream.stride)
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

impl Stream {
    #[inline]
    fn repeats(&mut self, line: u64) -> bool {
        let stride = line.wrapping_sub(self.line) as i64;
        let repeats = stride == self.stride;
        *self = Self { line, stride };
        repeats
    }
}

impl Strides {
    #[inline]
    pub fn see(&mut self, owner: Owner, line: u64) {
        let walk = slot(&mut self.owners, owner.index());
        let nearby = self.neighbourhoods.repeated(line, owner.0);
        let Some(stride) = walk.stream.repeats(line).then_some(walk.stream.stride).or(nearby)
        else {
            return;
        };
        if stride != walk.stride {
            if walk.count > 0 {
                self.counts.add((owner, walk.stride), walk.count);
            }
            (walk.stride, walk.count) = (stride, 0);
        }
        walk.count += 1;
    }

    /// By owner and stride in lines.
    pub fn finish(mut self) -> Ranking<(Owner, i64)> {
        for (owner, walk) in (0..).map(Owner).zip(&self.owners).filter(|(_, walk)| walk.count > 0) {
            self.counts.add((owner, walk.stride), walk.count);
        }
        self.counts
    }
}
