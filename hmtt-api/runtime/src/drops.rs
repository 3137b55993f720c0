//! Tells the daemon what an event that found no room could have changed.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hmtt_ring_abi::{DropNote, Header, Kind};

pub struct Dropped {
    pub kind: Kind,
    /// The record's first two words, or 0.
    pub address: u64,
    pub size: u64,
    pub tid: u32,
    pub time: u64,
}

/// Only for the thread that has the ring.
pub fn count(header: &Header, Dropped { kind, address, size, tid, time }: Dropped) {
    let note = &header.note;
    let mut flags = note.flags.load(Relaxed);
    if flags == 0 || note.reported.load(Acquire) == header.dropped.load(Relaxed) {
        flags = DropNote::KEPT;
        header.dropped_ranges.clear();
        note.tid.store(tid, Relaxed);
        note.since.store(time, Relaxed);
    } else if note.tid.load(Relaxed) != tid {
        note.tid.store(0, Relaxed);
    }
    match kind {
        Kind::Alloc | Kind::Free | Kind::Restore | Kind::NameRange | Kind::Sensitive => {
            header.dropped_ranges.add(address..address.saturating_add(size.max(1)));
        }
        Kind::RegionBegin | Kind::RegionEnd | Kind::RegionCoversChildren | Kind::Counter => {
            flags |= DropNote::REGIONS
        }
        Kind::FunctionEnter | Kind::FunctionExit => flags |= DropNote::FUNCTIONS,
        Kind::Thread | Kind::Module | Kind::Stack | Kind::Lock | Kind::Unlock => {}
        Kind::Source | Kind::Code | Kind::OtherPython => {}
        Kind::Tag | Kind::Send | Kind::Receive => {}
        Kind::CardStart | Kind::CardPause | Kind::CardStop => {}
    }
    note.flags.store(flags, Relaxed);
    note.until.store(time, Relaxed);
    header.dropped.fetch_add(1, Release);
}

/// For any thread of the process. The event may have changed anything.
pub fn count_unexplained(header: &Header) {
    header.note.unexplained.fetch_add(1, Relaxed);
    header.dropped.fetch_add(1, Release);
}
