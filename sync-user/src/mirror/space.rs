//! One followed address space, and whether its copy can be trusted.

use hmtt_hook_abi::{Area, Cause, Fault, Observation, Start, entry};
use hmtt_protocol::event::{Event, KernelEvent, Origin};
use hmtt_protocol::{Nanos, PhysAddr, SpaceId, VirtAddr};

use super::areas::{self, Areas};
use super::change::{Change, Places};
use super::files::{Files, UNNAMED};
use super::tables::{Paging, Tables};
use crate::stamp::Stamp;

pub struct Space {
    id: SpaceId,
    pub mm: u64,
    pub pid: u32,
    pub started: Nanos,
    /// Since when the copy may differ from the page tables, until a sweep has ended.
    pub suspect_since: Option<Nanos>,
    /// It was suspect before the running sweep began.
    pub sweeping_since: Option<Nanos>,
    /// A `Snapshot` event is due, as it is after a loss.
    pub is_unknown: bool,
    /// A `Loss` event has concerned it since its last `Snapshot`.
    pub is_blind: bool,
    /// How many losses have concerned it.
    pub losses: u64,
    /// Records of two CPUs may be stamped out of the ring's order, in which they are compared.
    latest: Nanos,
    /// The key of the cgroup that was reported last.
    cgroup: u64,
    tables: Tables,
    places: Places,
    areas: Areas,
}

impl Space {
    pub fn new(id: SpaceId, start: &Start, paging: Paging, time: Nanos) -> Self {
        let is_unknown = start.birth == Start::EXISTING;
        Self {
            id,
            mm: start.mm,
            pid: start.pid,
            started: time,
            suspect_since: is_unknown.then_some(time),
            sweeping_since: None,
            is_unknown,
            is_blind: false,
            losses: 0,
            latest: time,
            cgroup: 0,
            tables: Tables::new(paging),
            places: Places::default(),
            areas: Areas::default(),
        }
    }

    /// Gives the stamp of a record about this space a time that no earlier one is past. A hook that
    /// is held up before it reads the clock moves all that follow it, by milliseconds. Their markers
    /// stay where they were, so a stamp that moves gives its mark up.
    #[inline]
    pub fn in_order(&mut self, stamp: Stamp) -> Stamp {
        self.latest = self.latest.max(stamp.time);
        let mark = stamp.mark.filter(|_| self.latest == stamp.time);
        Stamp { time: self.latest, span: Nanos(self.latest.0 - stamp.time.0), mark, ..stamp }
    }

    /// The copy may be wrong from `time` on. Returns whether that is news.
    pub fn lose(&mut self, time: Nanos) -> bool {
        self.losses += 1;
        self.is_unknown = true;
        self.suspect_since.get_or_insert(time);
        !std::mem::replace(&mut self.is_blind, true)
    }

    /// The copy is right again.
    pub fn snapshot(&mut self, stamp: Stamp) -> Event {
        self.is_unknown = false;
        self.is_blind = false;
        Stamp { pid: self.pid, ..stamp }.event(KernelEvent::Snapshot { space: self.id })
    }

    pub fn unmap_all(&mut self, stamp: Stamp, emit: &mut impl FnMut(Event)) {
        self.tables.clear_all(&mut |change| {
            self.places.pass(change, |change| emit(stamp.event(event(self.id, change))));
        });
    }

    pub fn observe(
        &mut self,
        mut stamp: Stamp,
        seen: &Observation,
        entries: &[u64],
        files: &mut Files,
        emit: &mut impl FnMut(Event),
    ) {
        if seen.count == 0 {
            return;
        }
        let space = self.id;
        let is_sweep = seen.cause == Cause::Sweep as u16;
        if is_sweep {
            stamp.tid = 0;
            if let Some(since) = self.sweeping_since.filter(|_| !self.is_unknown) {
                stamp.span = Nanos(stamp.time.0.saturating_sub(since.0));
            }
        }
        self.areas.forget_unused(|range| self.tables.reach(range));
        let mut area = &seen.area;
        if self.areas.note(area) {
            let (vaddr, size) = (VirtAddr(area.start), area.end - area.start);
            let mapping = Box::new(files.describe(area, self.pid));
            emit(stamp.event(KernelEvent::Mapping { space, vaddr, size, mapping }));
        }
        if area.end == 0 {
            area = self.areas.at(seen.vaddr).unwrap_or(area);
        }
        let origin = |value| areas::origin(area, seen.cause as u8, value);
        let mut has_removed = false;
        let pass = &mut |change| {
            has_removed |= matches!(change, Change::Unmap(_));
            self.places.pass(change, |change| emit(stamp.event(event(space, change))));
        };
        if seen.is_shareable() {
            let addresses = (seen.vaddr..).step_by(1 << entry::shift(2));
            for (vaddr, value) in addresses.zip(entries) {
                self.tables.observe(
                    &Observation { vaddr, count: 1, ..*seen },
                    &[*value],
                    origin,
                    pass,
                );
            }
        } else {
            self.tables.observe(seen, entries, origin, pass);
        }
        // A sweep takes no lock, so it may have met an entry that was empty only for a moment.
        if std::mem::take(&mut self.tables.has_guessed) || (is_sweep && has_removed) {
            self.suspect_since.get_or_insert(stamp.time);
        }
    }

    #[inline]
    pub fn observe_fault(&mut self, stamp: Stamp, fault: &Fault, emit: &mut impl FnMut(Event)) {
        let origin = |value| areas::origin(&Area::default(), Cause::Fault as u8, value);
        let is_placed = self.tables.observe_fault(fault, origin, &mut |change| {
            self.places.pass(change, |change| emit(stamp.event(event(self.id, change))));
        });
        if std::mem::take(&mut self.tables.has_guessed) || !is_placed {
            self.suspect_since.get_or_insert(stamp.time);
        }
    }

    /// Another process has put this entry into a table that the two share.
    pub fn gain_huge_page(
        &mut self,
        stamp: Stamp,
        vaddr: u64,
        value: u64,
        emit: &mut impl FnMut(Event),
    ) {
        self.tables.add_huge(vaddr, value, Origin::File, &mut |change| {
            emit(stamp.event(event(self.id, change)));
        });
    }

    /// The table of level 2 whose first entry translates `vaddr`.
    pub fn directory(&self, vaddr: u64) -> Option<u64> {
        self.tables.directory(vaddr)
    }

    pub fn join_cgroup(&mut self, stamp: Stamp, key: u64, files: &Files, emit: impl FnOnce(Event)) {
        let path = match key {
            _ if key == self.cgroup => return,
            Start::ROOT_CGROUP => Some("/"),
            _ => files.path(key),
        };
        // A name that was lost comes again, and is news then.
        self.cgroup = if path.is_some() { key } else { 0 };
        let path = path.unwrap_or(UNNAMED).into();
        emit(Stamp { tid: 0, ..stamp }.event(KernelEvent::Cgroup { space: self.id, path }));
    }

    /// After a loss, a name may have been missing when a mapping was reported.
    pub fn forget_areas(&mut self) {
        self.areas = Areas::default();
    }
}

fn event(space: SpaceId, change: Change) -> KernelEvent {
    match change {
        Change::Map { run, huge, origin } => {
            let (vaddr, paddr) = (VirtAddr(run.vaddr), PhysAddr(run.paddr));
            KernelEvent::Map { space, vaddr, paddr, size: run.size, huge, origin }
        }
        Change::Unmap(run) => {
            let (vaddr, paddr) = (VirtAddr(run.vaddr), PhysAddr(run.paddr));
            KernelEvent::Unmap { space, vaddr, paddr, size: run.size }
        }
        Change::Table { paddr, vaddr, level } => {
            KernelEvent::PageTable { space, paddr: PhysAddr(paddr), vaddr: VirtAddr(vaddr), level }
        }
        Change::TableFree { paddr, .. } => {
            KernelEvent::PageTableFree { space, paddr: PhysAddr(paddr) }
        }
    }
}
