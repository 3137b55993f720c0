//! Who waited for which lock, where, for how long and behind whom.

mod order;
mod report;

use std::collections::BTreeMap;

use hmtt_annotate::{SiteId, ThreadId};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{LockKind, StackId};

use self::order::{Order, Step};
use super::prelude::*;
use crate::stream::Places;

/// Later locks share one row for each process, and their order is not followed.
const MOST_LOCKS: usize = 200_000;
/// A thread that seems to hold more has its oldest forgotten: another thread released them.
const MOST_HELD: usize = 64;

/// Lock contention by lock and site, who blocked whom, and inversions of the order
#[derive(clap::Args)]
pub struct Options {
    /// How many acquisitions to list in order in the JSON; --from moves the start
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(0..=10_000_000))]
    sequence: u32,
}

/// One life of a lock: freeing its memory ends it, so that a new lock there starts afresh.
type LockId = usize;

/// `None` for a futex that no lock call explains.
type Kind = Option<LockKind>;

#[derive(Clone, Copy, Default)]
struct Totals {
    acquisitions: u64,
    contended: u64,
    wait: u64,
    longest_wait: u64,
    hold: u64,
    longest_hold: u64,
}

struct Lock {
    process: Process,
    /// `None` for the row of the locks beyond `MOST_LOCKS`.
    vaddr: Option<VirtAddr>,
    object: String,
    offset: u64,
    kind: Kind,
    totals: Totals,
}

struct Held {
    step: Step,
    vaddr: VirtAddr,
    since: u64,
    selected: bool,
}

#[derive(Default)]
struct Locks {
    places: Places,
    locks: Vec<Lock>,
    /// By process, address and whether it is a bare futex.
    live: BTreeMap<(Process, u64, bool), LockId>,
    overflow: FxHashMap<(Process, Kind), LockId>,
    held: FxHashMap<(Process, u32), Vec<Held>>,
    sites: FxHashMap<(Process, Option<SiteId>), Totals>,
    /// Waits and their time, by process, holder's thread id, waiter's thread id and lock.
    blocked: FxHashMap<(Process, u32, u32, LockId), [u64; 2]>,
    threads: FxHashMap<(Process, u32), ThreadId>,
    order: Order,
    waits: Histogram,
    holds: Histogram,
    /// Time, step and wait.
    sequence: Vec<(u64, Step, u64)>,
    sequence_limit: usize,
    lost: u64,
}

impl Options {
    pub(crate) fn start(&self, _: &Trace) -> Result<Box<dyn Analysis>, Error> {
        Ok(Box::new(Locks { sequence_limit: self.sequence as usize, ..Locks::default() }))
    }
}

impl Merge for Totals {
    fn merge(&mut self, other: &Self) {
        self.acquisitions += other.acquisitions;
        self.contended += other.contended;
        self.wait = self.wait.saturating_add(other.wait);
        self.hold = self.hold.saturating_add(other.hold);
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.longest_hold = self.longest_hold.max(other.longest_hold);
    }
}

impl Totals {
    fn of_wait(wait: u64) -> Self {
        let contended = u64::from(wait > 0);
        Self { acquisitions: 1, contended, wait, longest_wait: wait, ..Self::default() }
    }
}

impl Analysis for Locks {
    fn input(&self) -> Input {
        Input::Events
    }

    fn event(&mut self, happening: &Happening) {
        let process = happening.process;
        self.places.follow_mappings(happening);
        if let Some(freed) = self.places.follow_objects(happening) {
            let inside = (process, freed.start, false)..(process, freed.end, false);
            self.live.extract_if(inside, |_, _| true).for_each(drop);
        }
        match happening.event.body {
            Body::Program(ProgramEvent::Lock {
                vaddr,
                kind: kind @ LockKind::Condition,
                wait_ns,
                ..
            }) => {
                self.wait_without_holding(happening, vaddr, Some(kind), wait_ns);
            }
            Body::Program(ProgramEvent::Lock { vaddr, kind, wait_ns, holder, stack }) => {
                self.acquire(happening, vaddr, kind, (wait_ns, holder), stack);
            }
            Body::Program(ProgramEvent::Unlock { vaddr }) => self.release(happening, vaddr),
            Body::Kernel(KernelEvent::FutexWait { vaddr, wait_ns, .. }) => {
                self.wait_without_holding(happening, vaddr, None, wait_ns);
            }
            // A lost release would leave its lock held for ever, and invent orders.
            Body::Program(ProgramEvent::Loss { count, .. }) => {
                self.lost += if happening.in_range { count } else { 0 };
                self.held.retain(|(holder, _), _| *holder != process);
            }
            Body::Kernel(KernelEvent::ProcessEnd { .. }) => {
                self.held.retain(|(holder, _), _| *holder != process);
            }
            _ => {}
        }
    }

    fn finish(self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        self.report(run)
    }
}

impl Locks {
    fn lock_at(&mut self, happening: &Happening, vaddr: VirtAddr, kind: Kind) -> LockId {
        let process = happening.process;
        let key = (process, vaddr.0, kind.is_none());
        if let Some(&id) = self.live.get(&key) {
            return id;
        }
        let next = self.locks.len();
        let (vaddr, (object, offset)) = if next < MOST_LOCKS {
            self.live.insert(key, next);
            (Some(vaddr), self.places.describe(happening.catalogue, process, vaddr))
        } else {
            match *self.overflow.entry((process, kind)).or_insert(next) {
                id if id < next => return id,
                _ => (None, ("[further locks]".into(), 0)),
            }
        };
        self.locks.push(Lock { process, vaddr, object, offset, kind, totals: Totals::default() });
        next
    }

    fn wait_without_holding(
        &mut self,
        happening: &Happening,
        vaddr: VirtAddr,
        kind: Kind,
        wait: u64,
    ) {
        if happening.selected {
            let lock = self.lock_at(happening, vaddr, kind);
            self.locks[lock].totals.merge(&Totals::of_wait(wait));
        }
    }

    fn acquire(
        &mut self,
        happening: &Happening,
        vaddr: VirtAddr,
        kind: LockKind,
        (wait, holder): (u64, Option<u32>),
        stack: StackId,
    ) {
        let (process, tid) = (happening.process, happening.event.tid);
        let lock = self.lock_at(happening, vaddr, Some(kind));
        let site = happening.catalogue.stack(stack).and_then(|stack| stack.site);
        let step = Step { lock, site, tid, shared: kind == LockKind::Read };
        if let Some(thread) = happening.placed.thread {
            self.threads.insert((process, tid), thread);
        }
        let held = self.held.entry((process, tid)).or_default();
        if happening.selected {
            self.locks[lock].totals.merge(&Totals::of_wait(wait));
            self.sites.entry((process, site)).or_default().merge(&Totals::of_wait(wait));
            if wait > 0 {
                self.waits.add(wait);
                let blocked = self.blocked.entry((process, holder.unwrap_or(0), tid, lock));
                blocked
                    .or_default()
                    .iter_mut()
                    .zip([1, wait])
                    .for_each(|(sum, n)| *sum = sum.saturating_add(n));
            }
            if self.sequence.len() < self.sequence_limit {
                self.sequence.push((happening.time, step, wait));
            }
            if lock < MOST_LOCKS {
                let followed =
                    held.iter().map(|held| held.step).filter(|step| step.lock < MOST_LOCKS);
                self.order.add(followed, step);
            }
        }
        if held.len() == MOST_HELD {
            held.remove(0);
        }
        held.push(Held {
            step,
            vaddr,
            since: happening.event.time.0,
            selected: happening.selected,
        });
    }

    fn release(&mut self, happening: &Happening, vaddr: VirtAddr) {
        let (process, tid) = (happening.process, happening.event.tid);
        let take = |held: &mut Vec<Held>| {
            held.iter().rposition(|held| held.vaddr == vaddr).map(|index| held.remove(index))
        };
        let released = self.held.get_mut(&(process, tid)).and_then(take).or_else(|| {
            let others = self.held.iter_mut().filter(|((holder, _), _)| *holder == process);
            others.map(|(_, held)| held).find_map(take)
        });
        if let Some(Held { step, since, selected: true, .. }) = released {
            let hold = happening.event.time.0.saturating_sub(since);
            let totals = Totals { hold, longest_hold: hold, ..Totals::default() };
            self.locks[step.lock].totals.merge(&totals);
            self.sites.entry((process, step.site)).or_default().merge(&totals);
            self.holds.add(hold);
        }
    }
}
