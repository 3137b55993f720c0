//! The rules of attribution: who a read or a write of one line belongs to, given the state.

use hmtt_protocol::Op;
use smallvec::SmallVec;

use super::activity::Activity;
use super::frames::{Detail, Frames, Holder};
use super::table::Slot;
use crate::catalogue::kernel;
use crate::change::{KernelUse, Owner};
use crate::{Access, Candidate, Class, FrameUse, Source};

/// Only the zero page has more owners. An access with more is unknown.
const MAX_CANDIDATES: usize = 1 << 10;

type Owners = SmallVec<[Owner; 4]>;

pub(super) struct Judge<'a> {
    pub frames: &'a Frames,
    pub activity: &'a Activity,
    pub frame: u64,
    pub slot: Slot,
    pub detail: Option<&'a Detail>,
}

#[inline(always)]
fn owned(owner: Owner) -> Access {
    Access {
        class: if owner.is_tracer() { Class::Tracer } else { Class::Attributed },
        process: Some(owner.process),
        line: owner.vaddr(),
        mapping: Some(owner.mapping),
        ..Access::UNKNOWN
    }
}

#[inline(always)]
pub(super) fn read_by(owner: Owner, activity: &Activity) -> Access {
    let moment = activity.process(owner.process).moment;
    let (thread, region, nest) = (moment.thread, moment.region, moment.nest);
    Access {
        thread,
        region,
        nest,
        function: moment.function,
        unsure: moment.unsure,
        ..owned(owner)
    }
}

#[inline(always)]
pub(super) fn evicted_from(owner: Owner, activity: &Activity) -> Access {
    Access { thread: activity.process(owner.process).threads.one(), ..owned(owner) }
}

impl Judge<'_> {
    fn holders(&self) -> impl Iterator<Item = Holder> {
        self.frames.holders(self.frame, &self.slot, None).take(MAX_CANDIDATES + 1)
    }

    /// The verdict on `line`, and whether its owner has given up the page.
    pub fn verdict(
        &self,
        op: Op,
        line: u64,
        tick: u32,
        candidates: &mut Vec<Candidate>,
    ) -> (Access, bool) {
        // Page walks and the kernel's own accesses, which are many, need none of the rules below.
        if self.slot.is_idle(tick) {
            return (self.unowned(op, false), false);
        }
        let source = self.detail.map_or(Source::Cpu, |detail| detail.source(line, op));
        let mut is_gone = false;
        let mut access = match op {
            _ if source == Source::Dma => self.device(op, candidates),
            Op::Write if self.frames.evicts => self.eviction(line, &mut is_gone, candidates),
            _ => self.use_of_the_moment(op, candidates),
        };
        if source != Source::Cpu {
            access.source = source;
        }
        access.frame = match self.holders().take(2).count() {
            2 => FrameUse::Shared,
            _ if tick < self.slot.reused_until => FrameUse::Reused,
            1 => FrameUse::Private,
            _ => FrameUse::Unowned,
        };
        (access, is_gone)
    }

    /// The owner that the kernel is filling the frame for, unless another surely has it still.
    fn next_owner(&self) -> Option<Owner> {
        self.detail?.next_owner().filter(|_| !self.holders().any(|holder| holder.is_sure()))
    }

    fn preparation(&self, owner: Owner) -> Access {
        if self.activity.is_blind(owner.process) {
            return Access::UNKNOWN;
        }
        Access { source: Source::Preparation, ..owned(owner) }
    }

    /// A read comes from a holder that is on a CPU.
    fn use_of_the_moment(&self, op: Op, candidates: &mut Vec<Candidate>) -> Access {
        let activity = self.activity;
        let Some(first) = self.holders().next() else {
            return self
                .next_owner()
                .map_or_else(|| self.unowned(op, false), |next| self.preparation(next));
        };
        let is_file = first.owner.is_file();
        let mut found = SmallVec::<[Holder; 4]>::new();
        if activity.may_run_anyone() {
            found.extend(self.holders());
        } else {
            for process in activity.running() {
                if !found.iter().any(|holder| holder.owner.process == process) {
                    let own = self.frames.holders(self.frame, &self.slot, Some(process));
                    found.extend(own.take(MAX_CANDIDATES + 1));
                }
            }
        }
        let next = self.next_owner();
        if found.is_empty() {
            match next {
                Some(next) => return self.preparation(next),
                None if is_file => return self.unowned(op, true),
                None if activity.may_run_blind() => return Access::UNKNOWN,
                // The kernel is at work on the page of a process that sleeps.
                None => found.extend(self.holders()),
            }
        }
        if is_file && activity.may_run_unlisted(Some(found[0].owner.process)) {
            return Access::UNKNOWN;
        }
        let is_sure = found[0].is_sure() && !(is_file && activity.may_run_stranger());
        let owners = found.iter().map(|holder| holder.owner).chain(next).collect();
        self.among(owners, is_sure, candidates, |owner| read_by(owner, activity))
    }

    /// A write comes from whoever could have written the line since it last crossed the bus.
    fn eviction(&self, line: u64, is_gone: &mut bool, candidates: &mut Vec<Candidate>) -> Access {
        let writers = self.holders().filter(|holder| self.frames.may_write(holder));
        let mut owners: Owners = writers.map(|holder| holder.owner).collect();
        *is_gone = owners.is_empty();
        if let Some(detail) = self.detail {
            if detail.forgotten & line != 0 {
                return Access::UNKNOWN;
            }
            for &(ghost, _) in detail.ghosts.iter().filter(|(_, dirty)| dirty & line != 0) {
                if !owners.iter().any(|owner| owner.is_same_page(ghost)) {
                    owners.push(ghost);
                }
            }
        }
        match self.next_owner() {
            Some(next) if owners.is_empty() => return self.preparation(next),
            Some(next) if !owners.iter().any(|owner| owner.is_same_page(next)) => owners.push(next),
            _ => {}
        }
        let is_file = self.holders().next().is_some_and(|holder| holder.owner.is_file());
        if owners.is_empty() && !is_file {
            owners.extend(self.holders().map(|holder| holder.owner));
            *is_gone = false;
        }
        if owners.is_empty() {
            return self.unowned(Op::Write, is_file);
        }
        // A process whose events are missing may have got the frame meanwhile.
        if (*is_gone || is_file) && !self.activity.is_clear() {
            return Access::UNKNOWN;
        }
        self.among(owners, true, candidates, |owner| evicted_from(owner, self.activity))
    }

    /// A device works for the owner of an anonymous page, and otherwise for the kernel.
    fn device(&self, op: Op, candidates: &mut Vec<Candidate>) -> Access {
        match self.holders().next() {
            Some(holder) if !holder.owner.is_file() => self.among(
                self.holders().map(|holder| holder.owner).collect(),
                true,
                candidates,
                owned,
            ),
            holder => self.kernel(op, holder.is_some()),
        }
    }

    fn among(
        &self,
        owners: Owners,
        is_sure: bool,
        candidates: &mut Vec<Candidate>,
        attribute: impl Fn(Owner) -> Access,
    ) -> Access {
        if owners.len() > MAX_CANDIDATES
            || owners.iter().any(|owner| self.activity.is_blind(owner.process))
        {
            return Access::UNKNOWN;
        }
        if is_sure && let [owner] = owners[..] {
            return attribute(owner);
        }
        let is_tracer = owners.iter().all(|owner| owner.is_tracer());
        let start = candidates.len() as u32;
        candidates.extend(owners.iter().map(|owner| Candidate {
            process: owner.process,
            vaddr: owner.vaddr(),
            mapping: owner.mapping,
        }));
        Access {
            class: if is_tracer { Class::Tracer } else { Class::Ambiguous },
            candidates: (start, owners.len() as u32),
            ..Access::UNKNOWN
        }
    }

    /// No known process can have made the access.
    fn unowned(&self, op: Op, is_file: bool) -> Access {
        let access = self.kernel(op, is_file);
        let activity = self.activity;
        let may_be_a_process = matches!(access.mapping, Some(kernel::OTHER | kernel::PAGE_CACHE))
            && match op {
                Op::Write if self.frames.evicts => !activity.knows_all_owners(),
                _ => activity.may_run_stranger() || activity.may_run_unlisted(None),
            };
        if may_be_a_process { Access::UNKNOWN } else { access }
    }

    fn kernel(&self, op: Op, is_file: bool) -> Access {
        let kind = match self.frames.purposes.get(self.frame) {
            Some((KernelUse::Tracer, _)) => {
                return Access { class: Class::Tracer, ..Access::UNKNOWN };
            }
            _ if is_file => kernel::PAGE_CACHE,
            Some((KernelUse::Kind(kind), _)) => kind,
            None => kernel::OTHER,
        };
        let is_walk = kind == kernel::TABLES && op == Op::Read;
        let source = if is_walk { Source::PageWalk } else { Source::Cpu };
        Access { class: Class::Kernel, mapping: Some(kind), source, ..Access::UNKNOWN }
    }
}
