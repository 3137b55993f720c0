//! A value for each row that accesses fall into, found by index instead of by hashing.

use hmtt_annotate::{Batch, Group, Key, Rows};

/// A trace may have objects without end, so the rows are dropped now and then.
const MOST_ROWS: usize = 1 << 21;

pub struct ByRow<T> {
    key: Key,
    rows: Rows,
    numbers: Vec<u32>,
    values: Vec<T>,
}

impl<T> ByRow<T> {
    pub fn new(key: Key) -> Self {
        Self { key, rows: Rows::new(key), numbers: Vec::new(), values: Vec::new() }
    }

    /// Makes `batch` the one that [`at`](Self::at) speaks of. New rows get their value from `start`.
    pub fn take_up(&mut self, batch: &Batch, start: impl FnMut(Group) -> T) {
        self.rows.number(batch, &mut self.numbers);
        let new = &self.rows.groups()[self.values.len()..];
        self.values.extend(new.iter().copied().map(start));
    }

    #[inline]
    pub fn at(&mut self, position: usize) -> &mut T {
        &mut self.values[self.numbers[position] as usize]
    }

    pub fn is_full(&self) -> bool {
        self.values.len() > MOST_ROWS
    }

    /// Starts afresh, and gives what it had.
    pub fn drain(&mut self) -> Vec<(Group, T)> {
        let Self { rows, values, .. } = std::mem::replace(self, Self::new(self.key));
        rows.groups().iter().copied().zip(values).collect()
    }
}
