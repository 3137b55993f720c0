//! Sets of positions in a short list. Going over one takes no branch for each item that is left out.

/// Yields its positions, lowest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Positions(u64);

impl Positions {
    /// The longest list.
    pub const MOST: usize = u64::BITS as usize;

    #[inline(always)]
    pub fn of<T>(list: &[T], belongs: impl Fn(&T) -> bool) -> Self {
        Self(list.iter().rev().fold(0, |bits, item| bits << 1 | u64::from(belongs(item))))
    }

    /// The other positions in a list of `length`, which is not 0.
    #[inline(always)]
    pub fn others_of(self, length: usize) -> Self {
        Self(!self.0 & u64::MAX >> (Self::MOST - length))
    }

    /// As the list would be split before the item at `position`.
    #[inline(always)]
    pub fn split_at(self, position: usize) -> (Self, Self) {
        (Self(self.0 & !(u64::MAX << position)), Self(self.0 >> position))
    }
}

impl Iterator for Positions {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let position = (self.0 != 0).then_some(self.0.trailing_zeros() as usize);
        self.0 &= self.0.wrapping_sub(1);
        position
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.count_ones() as usize, Some(self.0.count_ones() as usize))
    }
}

impl ExactSizeIterator for Positions {}
