//! Tags: reads in a reserved window, by which the patched kernel and programs mark the trace.

use hmtt_protocol::{BusRecord, LINE_SHIFT, Op, PhysAddr};

use super::layout::Layout;

pub(super) const WINDOW_SIZE: u64 = 64 << 20;
pub(super) const SEQUENCES: u64 = 64;
const SEQUENCE_STEP: u64 = 1 << 20;
const KIND_STEP: u64 = 4096;
const HALF_STEP: u64 = 2048;

pub(super) const PAGE_SET: u64 = 0;
pub(super) const PAGE_FREED: u64 = 1;
pub(super) const DUMP: u64 = 2;
pub(super) const END: u64 = 3;
pub(super) const TABLE_SET: u64 = 5;
pub(super) const TABLE_FREED: u64 = 6;

#[derive(Clone, Copy)]
pub(super) enum Tag {
    Kernel {
        kind: u64,
        sequence: u64,
    },
    /// The kernel reads each tag twice.
    SecondHalf,
    User(u64),
}

impl Tag {
    pub fn of(record: BusRecord, layout: &Layout) -> Option<Self> {
        let within = |base: PhysAddr| {
            let offset = record.address().0.wrapping_sub(base.0);
            (offset < WINDOW_SIZE && record.op() == Op::Read).then_some(offset)
        };
        let Some(offset) = within(layout.kernel_tags) else {
            return within(layout.user_tags).map(|offset| Self::User(offset >> LINE_SHIFT));
        };
        let (sequence, kind) = (offset / SEQUENCE_STEP, offset % SEQUENCE_STEP / KIND_STEP);
        match offset % KIND_STEP {
            0 => Some(Self::Kernel { kind, sequence }),
            HALF_STEP => Some(Self::SecondHalf),
            _ => None,
        }
    }
}

pub(super) fn kernel_address(layout: &Layout, kind: u64, number: u64) -> PhysAddr {
    PhysAddr(layout.kernel_tags.0 + number % SEQUENCES * SEQUENCE_STEP + kind * KIND_STEP)
}

/// The next number after `previous` that ends in `sequence`.
pub(super) fn unwrap_sequence(previous: u64, sequence: u64) -> u64 {
    previous + 1 + sequence.wrapping_sub(previous + 1) % SEQUENCES
}
