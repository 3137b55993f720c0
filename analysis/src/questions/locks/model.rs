//! Follows which thread holds which lock.

use std::collections::BTreeMap;

use hmtt_annotate::{Group, SiteId, ThreadId};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::LockKind;

use super::order::{LockId, Order, Step};
use super::totals::Totals;
use super::usage::{Kind, Note, Place, Usage};
use crate::questions::prelude::*;

/// Later locks share one row for each process, and their order is not followed.
pub(super) const MOST_LOCKS: usize = 200_000;
/// A thread that seems to hold more has its oldest forgotten: another thread released them.
const MOST_HELD: usize = 64;

pub(super) struct Lock {
    pub process: Process,
    /// `None` for the row of the locks beyond `MOST_LOCKS`.
    pub address: Option<(VirtAddr, Place)>,
    pub kind: Kind,
    pub totals: Totals,
}

pub(super) struct Held {
    step: Step,
    vaddr: VirtAddr,
    since: u64,
    /// Its row, if it is selected.
    group: Option<Group>,
}

#[derive(Default)]
pub(crate) struct Locks {
    pub(super) locks: Vec<Lock>,
    /// By process, address and whether it is a bare futex.
    pub(super) live: BTreeMap<(Process, u64, bool), LockId>,
    pub(super) overflow: FxHashMap<(Process, Kind), LockId>,
    pub(super) held: FxHashMap<(Process, u32), Vec<Held>>,
    pub(super) sites: BTreeMap<(Process, Option<SiteId>), Totals>,
    pub(super) groups: BTreeMap<Group, Totals>,
    /// Waits and their time, by process, holder's thread id, waiter's thread id and lock.
    pub(super) blocked: FxHashMap<(Process, u32, u32, LockId), [u64; 2]>,
    pub(super) threads: FxHashMap<(Process, u32), ThreadId>,
    pub(super) order: Order,
    pub(super) waits: Histogram,
    pub(super) holds: Histogram,
    /// Time, step and wait.
    pub(super) sequence: Vec<(u64, Step, u64)>,
    pub(super) sequence_limit: usize,
    pub(super) lost: u64,
}

impl Locks {
    pub(super) fn follow(&mut self, note: Note) {
        match note {
            Note::Acquired(usage) => self.acquire(&usage),
            Note::Slept(usage) if usage.is_selected => {
                let lock = self.lock_of(&usage);
                self.locks[lock].totals.merge(&Totals::of_wait(usage.wait));
            }
            Note::Slept(_) => {}
            Note::Released { process, tid, vaddr, clock } => {
                self.release((process, tid), vaddr, clock);
            }
            Note::Freed(process, range) => self.end_locks(process, range),
            // A lost release would leave its lock held for ever, and invent orders.
            Note::Lost { process, count } => {
                self.lost += count;
                self.held.retain(|(holder, _), _| *holder != process);
            }
            Note::ProcessEnd(process) => {
                self.end_locks(process, 0..u64::MAX);
                self.held.retain(|(holder, _), _| *holder != process);
            }
        }
    }

    fn end_locks(&mut self, process: Process, range: Range<u64>) {
        let inside = (process, range.start, false)..(process, range.end, false);
        self.live.extract_if(inside, |_, _| true).for_each(drop);
    }

    fn lock_of(&mut self, &Usage { process, vaddr, kind, place, .. }: &Usage) -> LockId {
        let key = (process, vaddr.0, kind.is_none());
        if let Some(&id) = self.live.get(&key) {
            // A first use just after the allocation may not have shown which object it is.
            if let Some((_, known)) = &mut self.locks[id].address
                && known.group.is_unsure()
            {
                *known = place;
            }
            return id;
        }
        let next = self.locks.len();
        if next < MOST_LOCKS {
            self.live.insert(key, next);
        } else if *self.overflow.entry((process, kind)).or_insert(next) < next {
            return self.overflow[&(process, kind)];
        }
        let address = (next < MOST_LOCKS).then_some((vaddr, place));
        self.locks.push(Lock { process, address, kind, totals: Totals::default() });
        next
    }

    fn count(&mut self, process: Process, step: Step, group: Group, totals: &Totals) {
        self.locks[step.lock].totals.merge(totals);
        self.sites.entry((process, step.site)).or_default().merge(totals);
        self.groups.entry(group).or_default().merge(totals);
    }

    fn acquire(&mut self, usage: &Usage) {
        let Usage { process, tid, site, wait, is_selected, .. } = *usage;
        let lock = self.lock_of(usage);
        let step = Step { lock, site, tid, shared: usage.kind == Some(LockKind::Read) };
        if let Some(thread) = usage.thread {
            self.threads.insert((process, tid), thread);
        }
        if is_selected {
            self.count(process, step, usage.group, &Totals::of_wait(wait));
            if wait > 0 {
                self.waits.add(wait);
                let key = (process, usage.holder.unwrap_or(0), tid, lock);
                let [waits, time] = self.blocked.entry(key).or_default();
                *waits += 1;
                *time = time.saturating_add(wait);
            }
            if self.sequence.len() < self.sequence_limit {
                self.sequence.push((usage.time, step, wait));
            }
        }
        let held = self.held.entry((process, tid)).or_default();
        if lock < MOST_LOCKS {
            let followed = held.iter().map(|held| held.step).filter(|step| step.lock < MOST_LOCKS);
            self.order.add(followed, step, is_selected);
        }
        if held.len() == MOST_HELD {
            held.remove(0);
        }
        let group = is_selected.then_some(usage.group);
        held.push(Held { step, vaddr: usage.vaddr, since: usage.clock, group });
    }

    fn release(&mut self, (process, tid): (Process, u32), vaddr: VirtAddr, clock: u64) {
        let take = |held: &mut Vec<Held>| {
            held.iter().rposition(|held| held.vaddr == vaddr).map(|index| held.remove(index))
        };
        let released = self.held.get_mut(&(process, tid)).and_then(take).or_else(|| {
            let others = self.held.iter_mut().filter(|((holder, _), _)| *holder == process);
            others.map(|(_, held)| held).find_map(take)
        });
        if let Some(Held { step, since, group: Some(group), .. }) = released {
            let hold = clock.saturating_sub(since);
            let totals = Totals { hold, longest_hold: hold, ..Totals::default() };
            self.count(process, step, group, &totals);
            self.holds.add(hold);
        }
    }
}
