//! Sets of a page's 64 lines, one bit each.

use hmtt_protocol::{BusRecord, LINE_SHIFT, PAGE_SHIFT, PAGE_SIZE};

#[inline]
pub(super) fn of(record: &BusRecord) -> u64 {
    1 << (record.word >> LINE_SHIFT & 63)
}

#[inline]
pub(super) fn of_all(records: &[BusRecord]) -> u64 {
    records.iter().fold(0, |lines, record| lines | of(record))
}

/// The part of `start..end` that lies in `page`, as offsets.
#[inline]
pub(super) fn clip(page: u64, start: u64, end: u64) -> (u16, u16) {
    let offset = |address: u64| address.saturating_sub(page << PAGE_SHIFT).min(PAGE_SIZE) as u16;
    (offset(start), offset(end))
}

/// The lines that the offsets `start..end` touch.
#[inline]
pub(super) fn between(start: u16, end: u16) -> u64 {
    if start >= end {
        return 0;
    }
    u64::MAX << (start >> LINE_SHIFT) & u64::MAX >> (63 - ((end - 1) >> LINE_SHIFT))
}

pub(super) fn of_range(page: u64, start: u64, end: u64) -> u64 {
    let (start, end) = clip(page, start, end);
    between(start, end)
}
