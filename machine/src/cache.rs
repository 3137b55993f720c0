//! A write-back, write-allocate cache that evicts the least recently used line of a set.

use hmtt_protocol::LINE_SIZE;

/// The shape of a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    /// A power of two.
    pub sets: u64,
    pub ways: u64,
}

impl CacheShape {
    pub const MAX_WAYS: u64 = 16;

    /// The largest cache within `size`, which must be at least 1 KiB, with 8 to 16 ways.
    pub const fn within(size: u64) -> Self {
        let lines = size / LINE_SIZE;
        let sets = lines.div_ceil(Self::MAX_WAYS).next_power_of_two();
        Self { sets, ways: lines / sets }
    }

    pub const fn size(self) -> u64 {
        self.sets * self.ways * LINE_SIZE
    }
}

/// A physical address divided by the size of a line.
pub type Line = u64;

const WAYS: usize = CacheShape::MAX_WAYS as usize;
const DIRTY: u32 = 1;
const EMPTY: u32 = !DIRTY;

/// Tags, the most recently used first. A set fills one line of the host's own cache.
#[derive(Clone)]
#[repr(align(64))]
struct Set([u32; WAYS]);

pub struct Cache {
    sets: Box<[Set]>,
    set_bits: u32,
    ways: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    /// So many lines of its set were newer.
    Hit {
        depth: usize,
    },
    Miss {
        written_back: Option<Line>,
    },
}

impl Cache {
    pub fn new(shape: CacheShape) -> Self {
        let sets = vec![Set([EMPTY; WAYS]); shape.sets as usize].into();
        Self { sets, set_bits: shape.sets.ilog2(), ways: shape.ways as usize }
    }

    #[inline(always)]
    fn place(&mut self, line: Line) -> (&mut [u32; WAYS], u32) {
        let (index, tag) = (line as usize & (self.sets.len() - 1), (line >> self.set_bits) as u32);
        // SAFETY: the number of sets is a power of two, so the masked index is below it.
        (unsafe { &mut self.sets.get_unchecked_mut(index).0 }, tag << 1)
    }

    /// The common case of [`Self::access`]. Changes nothing if it returns false.
    #[inline(always)]
    pub fn hits_newest(&mut self, line: Line, write: bool) -> bool {
        let (set, tag) = self.place(line);
        let hit = set[0] & !DIRTY == tag;
        if hit && write {
            set[0] |= DIRTY;
        }
        hit
    }

    #[inline(always)]
    pub fn access(&mut self, line: Line, write: bool) -> Lookup {
        let last = (self.ways - 1) % WAYS;
        let (set, tag) = self.place(line);
        // No early exit, so that the compiler compares all ways at once.
        let found = set.iter().fold(false, |found, way| found | (way & !DIRTY == tag));
        let (victim, mut carried) = (set[last], tag | u32::from(write));
        if found {
            let mut depth = 0;
            for way in set.iter_mut() {
                carried = std::mem::replace(way, carried);
                if carried & !DIRTY == tag {
                    break;
                }
                depth += 1;
            }
            set[0] |= carried & DIRTY;
            return Lookup::Hit { depth };
        }
        set[last] = EMPTY;
        set.copy_within(..WAYS - 1, 1);
        set[0] = carried;
        let index = line & (self.sets.len() as u64 - 1);
        let victim = (victim & DIRTY != 0).then(|| u64::from(victim >> 1) << self.set_bits | index);
        Lookup::Miss { written_back: victim }
    }

    /// As if every dirty line had been written back.
    pub fn clean(&mut self) {
        self.sets.iter_mut().flat_map(|set| &mut set.0).for_each(|way| *way &= !DIRTY);
    }

    pub fn lines(&self) -> Vec<Line> {
        let of_set = |(index, set): (Line, &Set)| {
            let tags = set.0.into_iter().filter(|way| *way != EMPTY);
            tags.map(move |way| u64::from(way >> 1) << self.set_bits | index)
        };
        (0..).zip(&self.sets).flat_map(of_set).collect()
    }

    /// Takes a line out. If it was there, says how many of its set were newer, and whether it was dirty.
    pub fn remove(&mut self, line: Line) -> Option<(usize, bool)> {
        let (set, tag) = self.place(line);
        let depth = set.iter().position(|way| way & !DIRTY == tag)?;
        set[depth..].rotate_left(1);
        Some((depth, std::mem::replace(&mut set[WAYS - 1], EMPTY) & DIRTY != 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_list_of_lines_in_order_of_use() {
        let mut random = fastrand::Rng::with_seed(7);
        for shape in [CacheShape::within(4096), CacheShape::within(3 * 1024)] {
            let (mut cache, mut oldest_first) = (Cache::new(shape), Vec::<(Line, bool)>::new());
            for _ in 0..100_000 {
                let (line, write) = (random.u64(..150) + (1 << 30), random.bool());
                let known = oldest_first.iter().position(|&(other, _)| other == line);
                let rival = |&(other, _): &(Line, bool)| other % shape.sets == line % shape.sets;
                let newer = |index: usize| oldest_first[index + 1..].iter().filter(|l| rival(l));
                let depth = known.map(|index| newer(index).count());
                let known = known.map(|index| oldest_first.remove(index));
                if random.u8(..20) == 0 {
                    assert_eq!(cache.remove(line), depth.zip(known.map(|(_, dirty)| dirty)));
                    continue;
                }
                let full = oldest_first.iter().filter(|l| rival(l)).count() as u64 == shape.ways;
                let victim = oldest_first.iter().position(rival).filter(|_| full);
                let victim = victim.map(|index| oldest_first.remove(index));
                let written_back = victim.and_then(|(line, dirty)| dirty.then_some(line));
                let expected =
                    depth.map_or(Lookup::Miss { written_back }, |depth| Lookup::Hit { depth });
                oldest_first.push((line, write || known.is_some_and(|(_, dirty)| dirty)));

                let quick = cache.hits_newest(line, write);
                assert_eq!(
                    if quick { Lookup::Hit { depth: 0 } } else { cache.access(line, write) },
                    expected
                );
            }
        }
    }
}
