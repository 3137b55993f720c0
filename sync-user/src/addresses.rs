//! Makes address ranges that a program has chosen fit for an event.

use std::ops::Range;

use hmtt_protocol::VirtAddr;
use rangemap::RangeSet;

/// No address space is larger, so ranges are cut here and their ends cannot overflow.
const LIMIT: u64 = 1 << 57;

#[inline]
pub fn clipped(address: u64, size: u64) -> (VirtAddr, u64) {
    let address = address.min(LIMIT);
    (VirtAddr(address), size.min(LIMIT - address))
}

/// Start and size of each, with those that touch joined.
pub fn sorted(ranges: impl Iterator<Item = Range<u64>>) -> Vec<(VirtAddr, u64)> {
    let ranges = ranges.map(|range| range.start..range.end.min(LIMIT));
    let joined: RangeSet<u64> = ranges.filter(|range| !range.is_empty()).collect();
    joined.into_iter().map(|range| (VirtAddr(range.start), range.end - range.start)).collect()
}
