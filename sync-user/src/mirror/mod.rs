//! Turns the hooks' records into events, by keeping a copy of each followed address space.

mod areas;
mod tables;

use std::ffi::CStr;

use hmtt_hook_abi::{CachedFolio, Cause, Header, Observation, PathPart, Start, kind};
use hmtt_protocol::event::{Birth, Body, Event, KernelEvent, LossCause, LossScope, Purpose};
use hmtt_protocol::{Mark, Nanos, PAGE_SIZE, PhysAddr, SpaceId, VirtAddr};
use rustc_hash::FxHashMap;

use self::areas::{Areas, Names};
use self::tables::{Change, Places, Tables};

pub struct Space {
    pub mm: u64,
    pub pid: u32,
    /// Since when the copy may differ from the page tables, until a sweep has ended.
    pub suspect_since: Option<Nanos>,
    /// It was suspect before the running sweep began.
    pub sweeping_since: Option<Nanos>,
    /// A `Snapshot` event is due, as it is after a loss.
    pub is_unknown: bool,
    /// [`Mirror::losses`] at its start.
    losses: u64,
    /// Records of two CPUs may be stamped out of the ring's order, in which they are compared.
    latest: Nanos,
    tables: Tables,
    places: Places,
    areas: Areas,
}

pub struct Mirror {
    pub spaces: FxHashMap<u32, Space>,
    pub names: Names,
    /// How many `Loss` events there have been.
    pub losses: u64,
    ids_by_mm: FxHashMap<u64, u32>,
    levels: u64,
}

/// What the events that come from one record have in common.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub time: Nanos,
    pub span: Nanos,
    pub pid: u32,
    pub tid: u32,
    pub mark: Option<Mark>,
}

impl Stamp {
    pub fn at(time: Nanos) -> Self {
        Self { time, ..Self::default() }
    }

    pub fn of(header: &Header) -> Self {
        let mark = Mark { stream: header.cpu, sequence: header.sequence };
        let mark = (header.sequence != Header::UNMARKED).then_some(mark);
        Self { tid: header.tid, mark, ..Self::at(Nanos(header.time)) }
    }

    pub fn event(self, body: KernelEvent) -> Event {
        let Self { time, span, pid, tid, mark } = self;
        Event { time, span, pid, tid, mark, body: Body::Kernel(body) }
    }
}

/// Splits a struct of `hmtt_hook_abi` off the front of a record.
pub fn split<T: Copy>(bytes: &[u8]) -> (&T, &[u8]) {
    let (front, rest) = bytes.split_at(size_of::<T>());
    (&cast(front)[0], rest)
}

fn cast<T: Copy>(bytes: &[u8]) -> &[T] {
    // SAFETY: callers name integers, or structs of them, for which any bytes are a value.
    let (unaligned, values, _) = unsafe { bytes.align_to() };
    assert!(unaligned.is_empty(), "the ring aligns its records");
    values
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

impl Mirror {
    pub fn new(levels: u64) -> Self {
        let (spaces, ids_by_mm) = Default::default();
        Self { spaces, names: Names::default(), losses: 0, ids_by_mm, levels }
    }

    pub fn decode(&mut self, header: &Header, body: &[u8], emit: &mut impl FnMut(Event)) {
        let (id, mut stamp) = (header.space, Stamp::of(header));
        let mut space = self.spaces.get_mut(&id);
        if let Some(space) = &mut space {
            stamp.pid = space.pid;
            if header.kind != kind::SWITCH {
                space.latest = space.latest.max(stamp.time);
                stamp.span = Nanos(space.latest.0 - stamp.time.0);
                stamp.time = space.latest;
            }
        }
        match (header.kind, space) {
            (kind::OBSERVATION, Some(space)) => {
                let (seen, entries) = split::<Observation>(body);
                space.observe(
                    SpaceId(id),
                    stamp,
                    seen,
                    cast(entries),
                    self.levels,
                    &self.names,
                    emit,
                );
            }
            (kind::CLOCK, _) => emit(stamp.event(KernelEvent::Clock)),
            (kind::SWITCH, space) => {
                let space = space.map(|_| SpaceId(id));
                emit(stamp.event(KernelEvent::Switch { cpu: header.cpu, space }));
            }
            (kind::START, None) => self.start(id, stamp, split(body).0, emit),
            (kind::END, Some(_)) => self.end(id, stamp, emit),
            (kind::BORN, Some(space)) if space.losses == self.losses => {
                emit(stamp.event(KernelEvent::Snapshot { space: SpaceId(id) }));
            }
            (kind::NAME, Some(_)) => {
                emit(stamp.event(KernelEvent::Name { space: SpaceId(id), name: text(body) }));
            }
            (kind::PATH_PART, _) => self.names.add(header.cpu, split::<PathPart>(body).0),
            (kind::SUSPECT, Some(space)) => _ = space.suspect_since.get_or_insert(stamp.time),
            (kind::SUSPECT, None) if id == 0 => {
                for space in self.spaces.values_mut() {
                    space.suspect_since.get_or_insert(stamp.time);
                }
            }
            (kind::PAGE_CACHE, _) => {
                let folio = split::<CachedFolio>(body).0;
                emit(stamp.event(KernelEvent::KernelMemory {
                    paddr: PhysAddr(folio.paddr),
                    size: u64::from(folio.pages) * PAGE_SIZE,
                    purpose: if folio.added != 0 { Purpose::PageCache } else { Purpose::Other },
                }));
            }
            // About a space whose start was lost or is still to come: its sweep will tell.
            _ => {}
        }
    }

    fn start(&mut self, id: u32, stamp: Stamp, start: &Start, emit: &mut impl FnMut(Event)) {
        if let Some(&stale) = self.ids_by_mm.get(&start.mm) {
            self.end(stale, stamp, emit);
        }
        let cause = match start.birth {
            Start::FORK => Birth::Fork,
            Start::EXEC => Birth::Exec,
            _ => Birth::Existing,
        };
        let is_unknown = cause == Birth::Existing;
        let space = Space {
            mm: start.mm,
            pid: start.pid,
            suspect_since: is_unknown.then_some(stamp.time),
            sweeping_since: None,
            is_unknown,
            losses: self.losses,
            latest: stamp.time,
            tables: Tables::default(),
            places: Places::default(),
            areas: Areas::default(),
        };
        self.spaces.insert(id, space);
        self.ids_by_mm.insert(start.mm, id);
        emit(Stamp { pid: start.pid, ..stamp }.event(KernelEvent::ProcessStart {
            space: SpaceId(id),
            parent: start.parent,
            name: text(&start.name),
            cause,
            // A command runs our code until its `exec`.
            tracer: std::process::id()
                == if cause == Birth::Fork { start.parent } else { start.pid },
        }));
    }

    pub fn end(&mut self, id: u32, stamp: Stamp, emit: &mut impl FnMut(Event)) {
        let Some(mut space) = self.spaces.remove(&id) else { return };
        self.ids_by_mm.remove(&space.mm);
        let stamp = Stamp { pid: space.pid, time: stamp.time.max(space.latest), ..stamp };
        space.tables.clear_all(&mut |change| {
            space.places.pass(change, |change| emit(stamp.event(event(SpaceId(id), change))));
        });
        emit(stamp.event(KernelEvent::ProcessEnd { space: SpaceId(id) }));
    }

    /// Nothing is known from `time` on.
    pub fn lose(&mut self, time: Nanos, cause: LossCause, count: u64) -> Event {
        self.losses += 1;
        for space in self.spaces.values_mut() {
            space.is_unknown = true;
            space.suspect_since.get_or_insert(time);
        }
        Stamp::at(time).event(KernelEvent::Loss {
            space: None,
            cause,
            count,
            scope: LossScope::Memory,
        })
    }
}

impl Space {
    #[allow(clippy::too_many_arguments)]
    fn observe(
        &mut self,
        space: SpaceId,
        mut stamp: Stamp,
        seen: &Observation,
        entries: &[u64],
        levels: u64,
        names: &Names,
        emit: &mut impl FnMut(Event),
    ) {
        if seen.count == 0 {
            return;
        }
        let is_sweep = seen.cause == Cause::Sweep as u16;
        if is_sweep {
            stamp.tid = 0;
            if let Some(since) = self.sweeping_since.filter(|_| !self.is_unknown) {
                stamp.span = Nanos(stamp.time.0.saturating_sub(since.0));
            }
        }
        let mut area = &seen.area;
        if self.areas.note(area) {
            let (vaddr, size) = (VirtAddr(area.start), area.end - area.start);
            let mapping = Box::new(names.describe(area));
            emit(stamp.event(KernelEvent::Mapping { space, vaddr, size, mapping }));
        }
        if area.end == 0 {
            area = self.areas.at(seen.vaddr).unwrap_or(area);
        }
        let origin = |value| areas::origin(area, seen.cause as u8, value);
        let mut has_removed = false;
        self.tables.observe(seen, entries, levels, origin, &mut |change| {
            has_removed |= matches!(change, Change::Unmap(_));
            self.places.pass(change, |change| emit(stamp.event(event(space, change))));
        });
        // A sweep takes no lock, so it may have met an entry that was empty only for a moment.
        if std::mem::take(&mut self.tables.has_guessed) || (is_sweep && has_removed) {
            self.suspect_since.get_or_insert(stamp.time);
        }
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
