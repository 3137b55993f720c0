//! A map for what few frames have, and every access must ask about.

use hmtt_protocol::Frame;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One for each frame of 4 GiB.
const COUNTERS: usize = 1 << 20;

/// A counter of the keys that share their low bits answers most questions without hashing.
pub(super) struct ByFrame<T> {
    values: FxHashMap<Frame, T>,
    /// Empty until there is a value. A counter that has run over stays full.
    counters: Vec<u8>,
}

impl<T> Default for ByFrame<T> {
    fn default() -> Self {
        Self { values: FxHashMap::default(), counters: Vec::new() }
    }
}

#[inline(always)]
fn counter_of(frame: Frame) -> usize {
    frame.0 as usize % COUNTERS
}

impl<T> ByFrame<T> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.values.values_mut()
    }

    #[inline(always)]
    pub fn may_have(&self, frame: Frame) -> bool {
        self.counters.get(counter_of(frame)).is_some_and(|&count| count > 0)
    }

    #[inline(always)]
    pub fn get(&self, frame: Frame) -> Option<&T> {
        self.may_have(frame).then(|| self.values.get(&frame))?
    }

    #[inline(always)]
    pub fn get_mut(&mut self, frame: Frame) -> Option<&mut T> {
        self.may_have(frame).then(|| self.values.get_mut(&frame))?
    }

    pub fn get_or_insert_with(&mut self, frame: Frame, new: impl FnOnce() -> T) -> &mut T {
        self.values.entry(frame).or_insert_with(|| {
            if self.counters.is_empty() {
                self.counters = vec![0; COUNTERS];
            }
            let count = &mut self.counters[counter_of(frame)];
            *count = count.saturating_add(1);
            new()
        })
    }

    #[inline]
    pub fn remove(&mut self, frame: Frame) {
        if self.may_have(frame) && self.values.remove(&frame).is_some() {
            let count = &mut self.counters[counter_of(frame)];
            *count -= u8::from(*count < u8::MAX);
        }
    }
}

impl<T: Serialize> Serialize for ByFrame<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.values)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ByFrame<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (pairs, mut map) = (Vec::<(Frame, T)>::deserialize(deserializer)?, Self::default());
        map.values.reserve(pairs.len());
        pairs.into_iter().for_each(|(frame, value)| _ = map.get_or_insert_with(frame, || value));
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_that_share_a_counter_keep_their_values_when_it_runs_over() {
        let (mut map, frame) = (ByFrame::default(), |number: u64| Frame(number * COUNTERS as u64));
        (0..300).for_each(|number| _ = map.get_or_insert_with(frame(number), || number));
        (0..299).for_each(|number| map.remove(frame(number)));
        assert_eq!([map.get(frame(0)), map.get(frame(299))], [None, Some(&299)]);
    }
}
