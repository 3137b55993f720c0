//! The small pieces that the tallies are made of.

pub(crate) trait Merge: Default {
    fn merge(&mut self, other: &Self);
}

#[derive(Clone, Copy)]
pub(crate) struct Counts<const N: usize>(pub [u64; N]);

impl<const N: usize> Default for Counts<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Merge for Counts<N> {
    #[inline(always)]
    fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

/// The element at `index`, which is added first if the list is too short.
#[inline]
pub(crate) fn slot<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(list: &mut Vec<T>, length: usize) {
        list.resize_with(length, T::default);
    }
    if index >= list.len() {
        grow(list, index + 1);
    }
    &mut list[index]
}

/// Spreads regular keys, such as a strided array's lines, evenly over all 64 bits.
#[inline]
pub(crate) fn scramble(key: u64) -> u64 {
    let mixed = (key ^ key >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mixed ^ mixed >> 32
}

/// Finds the value that most of a stream has, if one does, by letting unequal values cancel.
#[derive(Clone, Copy, Default)]
pub(crate) struct Majority<T> {
    pub leader: T,
    lead: u32,
}

impl<T: Copy + PartialEq> Majority<T> {
    #[inline]
    pub fn vote(&mut self, value: T) {
        self.leader = if self.lead == 0 { value } else { self.leader };
        self.lead = self.lead.saturating_add_signed(if self.leader == value { 1 } else { -1 });
    }
}
