//! The 64 lines of a page or frame.

use std::ops::{BitAnd, BitOr, Not, Range};

use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PAGE_SIZE};
use serde::{Deserialize, Serialize};

/// One line, by its position in the page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Line(u8);

impl Line {
    /// The line that holds a physical or virtual address, or an offset.
    #[inline]
    pub fn at(address: u64) -> Self {
        Self((address % PAGE_SIZE / LINE_SIZE) as u8)
    }

    /// Its bytes, as offsets in the page.
    #[inline]
    pub fn offsets(self) -> Range<u16> {
        let start = u16::from(self.0) << LINE_SHIFT;
        start..start + LINE_SIZE as u16
    }
}

/// A set of the lines of one page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lines(u64);

impl Lines {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    /// Those that hold any of these offsets.
    #[inline]
    pub fn touching(offsets: Range<u16>) -> Self {
        if offsets.is_empty() {
            return Self::NONE;
        }
        let (first, last) = (offsets.start >> LINE_SHIFT, (offsets.end - 1) >> LINE_SHIFT);
        Self(u64::MAX << first & u64::MAX >> (63 - last))
    }

    #[inline]
    pub fn contains(self, line: Line) -> bool {
        self.0 >> line.0 & 1 == 1
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn without(self, other: Self) -> Self {
        self & !other
    }

    #[inline]
    pub fn first(self) -> Option<Line> {
        (self.0 != 0).then_some(Line(self.0.trailing_zeros() as u8))
    }

    /// The lines that follow these, one for each.
    #[inline]
    pub fn successors(self) -> Self {
        Self(self.0 << 1)
    }

    /// All the lines of the page that come before the first of these.
    #[inline]
    pub fn before_first(self) -> Self {
        Self(!self.0 & self.0.wrapping_sub(1))
    }
}

impl From<Line> for Lines {
    #[inline]
    fn from(line: Line) -> Self {
        Self(1 << line.0)
    }
}

impl BitAnd for Lines {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Lines {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Lines {
    type Output = Self;

    #[inline]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// The part of `addresses` that lies in the page that starts at `page`, as offsets.
#[inline]
pub(crate) fn offsets_in(page: u64, addresses: &Range<u64>) -> Range<u16> {
    let offset = |address: u64| address.saturating_sub(page).min(PAGE_SIZE) as u16;
    offset(addresses.start)..offset(addresses.end)
}

/// The start of the page that holds `address`.
#[inline]
pub(crate) fn page_start(address: u64) -> u64 {
    address & !(PAGE_SIZE - 1)
}
