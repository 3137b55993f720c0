//! The tags of a cache or a TLB, which evicts the least recently used entry of a set.

use crate::CacheShape;

const WAYS: usize = CacheShape::MAX_WAYS as usize;
const EMPTY: u32 = u32::MAX;
const EACH_WAY: u64 = 0x1111_1111_1111_1111;

/// Where an entry lies for as long as it stays: its set times [`WAYS`], plus its way.
pub(super) type Slot = u32;

#[derive(Clone)]
#[repr(align(64))]
struct Tags([u32; WAYS]);

#[derive(Clone, Copy)]
pub(super) struct Place {
    set: usize,
    tag: u32,
}

pub(super) struct Level {
    tags: Box<[Tags]>,
    /// Each set's ways, four bits each, the most recently used lowest.
    orders: Box<[u64]>,
    sets: u64,
    ways: usize,
    /// Whether keys that are a multiple of the number of sets apart are spread, as in a last level.
    is_hashed: bool,
}

impl Level {
    pub fn new(sets: u64, ways: u64, is_hashed: bool) -> Self {
        Self {
            tags: vec![Tags([EMPTY; WAYS]); sets as usize].into(),
            orders: vec![0xfedc_ba98_7654_3210; sets as usize].into(),
            sets,
            ways: ways as usize,
            is_hashed,
        }
    }

    pub fn slots(&self) -> usize {
        self.tags.len() * WAYS
    }

    pub fn ways(&self) -> usize {
        self.ways
    }

    #[inline(always)]
    fn rotation(&self, tag: u32) -> u64 {
        if self.is_hashed {
            (u64::from(tag.wrapping_mul(0x9e37_79b1)) * self.sets) >> 32
        } else {
            0
        }
    }

    #[inline(always)]
    pub fn place(&self, key: u64) -> Place {
        let sets = self.sets;
        let tag = if sets & (sets - 1) == 0 { key >> sets.trailing_zeros() } else { key / sets };
        let set = key - tag * sets + self.rotation(tag as u32);
        Place { set: set.checked_sub(sets).unwrap_or(set) as usize, tag: tag as u32 }
    }

    #[inline(always)]
    pub fn find(&self, Place { set, tag }: Place) -> Option<Slot> {
        // No early exit, so that the compiler compares all ways at once.
        let ways = self.tags[set].0.iter().zip(1_u32..);
        let found = ways.fold(0, |found, (other, way)| found | if *other == tag { way } else { 0 });
        Some((set * WAYS) as Slot + found.checked_sub(1)?)
    }

    #[inline(always)]
    pub fn key_in(&self, slot: Slot) -> Option<u64> {
        let set = slot as usize / WAYS;
        let tag = self.tags[set].0[slot as usize % WAYS];
        let (set, rotation) = (set as u64, self.rotation(tag));
        let offset = set.checked_sub(rotation).unwrap_or(set + self.sets - rotation);
        (tag != EMPTY).then_some(u64::from(tag) * self.sets + offset)
    }

    #[inline(always)]
    pub fn oldest(&self, place: Place) -> Slot {
        (place.set * WAYS) as Slot + (self.orders[place.set] >> (4 * (self.ways - 1))) as Slot % 16
    }

    #[inline(always)]
    pub fn promote(&mut self, slot: Slot) {
        let (order, way) = (&mut self.orders[slot as usize / WAYS], u64::from(slot) % WAYS as u64);
        let differences = *order ^ (way * EACH_WAY);
        let first_zero = differences.wrapping_sub(EACH_WAY) & !differences & (8 * EACH_WAY);
        let newer = (1 << (first_zero.trailing_zeros() & 60)) - 1;
        *order = *order & (!newer << 4) | (*order & newer) << 4 | way;
    }

    #[inline(always)]
    pub fn fill(&mut self, slot: Slot, place: Place) {
        self.tags[place.set].0[slot as usize % WAYS] = place.tag;
        self.promote(slot);
    }

    /// Makes it the next to be filled.
    pub fn clear(&mut self, slot: Slot) {
        let place = Place { set: slot as usize / WAYS, tag: EMPTY };
        self.fill(slot, place);
        (1..self.ways).for_each(|_| self.promote(self.oldest(place)));
    }

    pub fn clear_all(&mut self) {
        self.tags.fill(Tags([EMPTY; WAYS]));
    }

    /// Whether it was there. It is afterwards.
    #[inline(always)]
    pub fn touch(&mut self, key: u64) -> bool {
        let place = self.place(key);
        let found = self.find(place);
        self.fill(found.unwrap_or_else(|| self.oldest(place)), place);
        found.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_list_of_keys_in_order_of_use() {
        let mut random = fastrand::Rng::with_seed(7);
        for (sets, ways, is_hashed) in [(4, 16, false), (6, 5, true), (1, 1, false), (8, 12, true)]
        {
            let (mut level, mut oldest_first) = (Level::new(sets, ways, is_hashed), Vec::new());
            for _ in 0..50_000 {
                let key = (1 << 30) + random.u64(..2 * sets * ways);
                let (place, known) =
                    (level.place(key), oldest_first.iter().position(|it| *it == key));
                assert_eq!(level.find(place).and_then(|it| level.key_in(it)), known.map(|_| key));
                known.map(|index| oldest_first.remove(index));
                if random.u8(..20) == 0 {
                    level.find(place).into_iter().for_each(|slot| level.clear(slot));
                    continue;
                }
                let is_rival = |other: &u64| level.place(*other).set == place.set;
                if oldest_first.iter().filter(|it| is_rival(it)).count() as u64 == ways {
                    oldest_first.remove(oldest_first.iter().position(is_rival).unwrap());
                }
                oldest_first.push(key);
                assert_eq!(level.touch(key), known.is_some());
            }
        }
    }
}
