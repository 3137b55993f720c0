//! Markers: reads in a reserved, uncached window, whose address names an event.
//!
//! The window is an array of streams, and a stream an array of slots, one for each sequence number
//! modulo [`MarkerWindow::SEQUENCES`]. The first half of the streams belongs to CPUs, the second to
//! threads. A slot is four lines long and only one of them is the marker, so a prefetched neighbour
//! is recognised, and one of the four can always be chosen on the channel that the card sees.

use core::fmt;

use crate::{LINE_SIZE, PhysAddr};

const SLOT_SIZE: u64 = 4 * LINE_SIZE;
/// Picks the half of a slot. Every known channel hash includes this bit or the one below.
const UPPER_HALF: u64 = 2 * LINE_SIZE;

/// The name that an event shares with its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "events", derive(serde::Serialize, serde::Deserialize))]
pub struct Mark {
    pub stream: u16,
    /// Counts the stream's markers from 0, and does not wrap as the address does.
    pub sequence: u64,
}

/// What an access inside the window was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// `slot` is the sequence number modulo [`MarkerWindow::SEQUENCES`].
    Marker { stream: u16, slot: u16 },
    /// A line between markers, which only a prefetcher reads.
    Stray,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "events", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "events", derive(zerocopy::FromBytes, zerocopy::IntoBytes))]
#[cfg_attr(feature = "events", derive(zerocopy::Immutable, zerocopy::KnownLayout))]
#[repr(C)]
pub struct MarkerWindow {
    pub base: PhysAddr,
    pub size: u64,
    /// The card sees the addresses in which these bits have even parity. 0 if it sees all.
    pub channel_mask: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowError {
    Unaligned,
    Size,
    ChannelMask,
}

impl MarkerWindow {
    pub const SEQUENCES: u64 = 1024;
    pub const STREAM_SIZE: u64 = Self::SEQUENCES * SLOT_SIZE;
    pub const MAX_SIZE: u64 = 1 << 30;

    pub const fn new(base: PhysAddr, size: u64, channel_mask: u64) -> Result<Self, WindowError> {
        if base.page_offset() != 0 || base.0 >= 1 << 52 {
            return Err(WindowError::Unaligned);
        }
        if size == 0 || size > Self::MAX_SIZE || !size.is_multiple_of(2 * Self::STREAM_SIZE) {
            return Err(WindowError::Size);
        }
        if channel_mask != 0 && channel_mask & (UPPER_HALF | LINE_SIZE) == 0 {
            return Err(WindowError::ChannelMask);
        }
        Ok(Self { base, size, channel_mask })
    }

    #[inline]
    pub const fn streams(&self) -> u16 {
        (self.size / Self::STREAM_SIZE) as u16
    }

    /// CPU `n` writes stream `n`; streams from this number on are lent to threads.
    #[inline]
    pub const fn cpu_streams(&self) -> u16 {
        self.streams() / 2
    }

    #[inline]
    pub const fn contains(&self, address: PhysAddr) -> bool {
        address.0.wrapping_sub(self.base.0) < self.size
    }

    /// How far into the window to read for `mark`.
    #[inline]
    pub const fn offset(&self, mark: Mark) -> u64 {
        let slot =
            mark.stream as u64 * Self::STREAM_SIZE + mark.sequence % Self::SEQUENCES * SLOT_SIZE;
        if ((self.base.0 + slot) & self.channel_mask).count_ones().is_multiple_of(2) {
            slot
        } else if self.channel_mask & UPPER_HALF != 0 {
            slot + UPPER_HALF
        } else {
            slot + LINE_SIZE
        }
    }

    #[inline]
    pub const fn address(&self, mark: Mark) -> PhysAddr {
        PhysAddr(self.base.0 + self.offset(mark))
    }

    /// `None` for an address outside the window.
    #[inline]
    pub const fn sight(&self, address: PhysAddr) -> Option<Sighting> {
        if !self.contains(address) {
            return None;
        }
        let offset = (address.0 - self.base.0) & !(LINE_SIZE - 1);
        let stream = (offset / Self::STREAM_SIZE) as u16;
        let sequence = offset % Self::STREAM_SIZE / SLOT_SIZE;
        Some(if self.offset(Mark { stream, sequence }) == offset {
            Sighting::Marker { stream, slot: sequence as u16 }
        } else {
            Sighting::Stray
        })
    }
}

impl fmt::Display for WindowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unaligned => "the marker window must start at a page of physical memory",
            Self::Size => "the marker window's size must be a multiple of 512 KiB, up to 1 GiB",
            Self::ChannelMask => "the channel mask must include address bit 6 or 7",
        })
    }
}

impl core::error::Error for WindowError {}
