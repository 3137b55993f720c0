//! Values for disjoint ranges of numbers.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RangeMap<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy> RangeMap<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The value at `point`, and where its range ends.
    #[inline]
    pub fn get(&self, point: u64) -> Option<(T, u64)> {
        let (_, &(end, value)) = self.0.range(..=point).next_back()?;
        (point < end).then_some((value, end))
    }

    /// Replaces what the range overlaps.
    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if !range.is_empty() {
            self.remove(range.clone(), |_, _| {});
            self.0.insert(range.start, (range.end, value));
        }
    }

    /// Cuts `range` out, and hands over the parts that go.
    pub fn remove(&mut self, range: Range<u64>, mut removed: impl FnMut(Range<u64>, T)) {
        while !range.is_empty()
            && let Some((&start, &(end, value))) = self.0.range(..range.end).next_back()
            && end > range.start
        {
            if start < range.start {
                self.0.insert(start, (range.start, value));
            } else {
                self.0.remove(&start);
            }
            if end > range.end {
                self.0.insert(range.end, (end, value));
            }
            removed(start.max(range.start)..end.min(range.end), value);
        }
    }
}
