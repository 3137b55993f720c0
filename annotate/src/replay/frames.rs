//! Which pages hold each frame, which will, and which did and may have left dirty lines.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use hmtt_protocol::{Cycles, Frame, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::by_frame::ByFrame;
use crate::compile::{KernelUse, MappedPage, NamedUse, Step};
use crate::lines::{Line, Lines};
use crate::names::{ProcessId, ThreadId};

/// Beyond this many former owners of one frame, the lines of the oldest become unknown.
const MAX_FORMER_OWNERS: usize = 8;
/// A frame counts as reused for this long after an owner gave it up.
const REUSED_MS: u32 = 100;
const FEWEST_TO_SWEEP: usize = 1 << 12;

/// A page that has the frame, or may have.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub page: MappedPage,
    /// How many of its holds have possibly begun and not surely ended, and the reverse.
    possible: i16,
    certain: i16,
    /// It got the frame while another page had it, so it cannot write without a copy.
    pub is_inherited_by_fork: bool,
}

impl Holder {
    /// Two possible holds are an unmap and a map of the same page, and either way it is held.
    pub fn is_sure(&self) -> bool {
        self.certain > 0 || self.possible > 1
    }

    fn key(&self, frame: Frame) -> (Frame, ProcessId, VirtAddr) {
        (frame, self.page.process, self.page.vaddr())
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Holders {
    #[default]
    None,
    One(Holder),
    /// This many are in [`Frames::shared`].
    Several(u32),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct FrameState {
    holders: Holders,
    reused_until_ms: u32,
}

/// A page that has given up the frame, and whose stores may still be in the cache.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct FormerOwner {
    pub page: MappedPage,
    /// The thread of a process that had only one.
    pub thread: Option<ThreadId>,
    /// The lines that have not crossed the bus since it left.
    pub dirty: Lines,
    /// When it left, if that is known exactly.
    pub until: Option<Cycles>,
    /// In milliseconds: when it was unmapped, if no thread of its process did that.
    pub taken_away: Option<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct FormerUse {
    pub named: NamedUse,
    pub dirty: Lines,
    pub until: Cycles,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FormerOwners {
    /// The oldest first.
    pub known: SmallVec<[FormerOwner; 1]>,
    /// The kernel's own use of the frame, if that came last or no owner has overwritten it since.
    pub kernel: Option<FormerUse>,
    /// The dirty lines of those that there was no room for.
    pub forgotten: Lines,
}

impl FormerOwners {
    /// The lines that the same of them may have left dirty.
    pub fn lines_like(&self, line: Line) -> Lines {
        let sets = self.known.iter().map(|owner| owner.dirty).chain([self.forgotten]);
        let sets = sets.chain(self.kernel.map(|it| it.dirty));
        sets.fold(Lines::ALL, |alike, set| alike & if set.contains(line) { set } else { !set })
    }
}

/// Whom a frame is being prepared for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Next {
    Page(MappedPage),
    /// The kernel may have begun on it, if nothing else explains an access.
    Perhaps(MappedPage),
    Kernel(NamedUse),
}

/// What a step did to the page.
pub(super) enum Outcome {
    Nothing,
    Began,
    /// Without a holder, the page was not known to have the frame.
    Ended(Option<Holder>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Frames {
    states: FxHashMap<Frame, FrameState>,
    /// In order, so that one process's pages are quick to find among the zero page's millions.
    shared: BTreeMap<(Frame, ProcessId, VirtAddr), Holder>,
    former: ByFrame<FormerOwners>,
    /// Each with the time at which it gets the frame.
    next: ByFrame<SmallVec<[(Cycles, Next); 1]>>,
    pub purposes: RangeMap<Frame, KernelUse>,
    sweep_at: usize,
}

impl Frames {
    pub fn len(&self) -> usize {
        self.states.len() + self.shared.len() + self.former.len() + self.purposes.len()
    }

    /// How many frames are held, or were lately.
    pub fn count(&self) -> usize {
        self.states.len()
    }

    /// The page that has the frame, if there is just one and it surely has.
    #[inline]
    pub fn sole_holder(&self, frame: Frame) -> Option<Holder> {
        match self.states.get(&frame)?.holders {
            Holders::One(holder) if holder.is_sure() => Some(holder),
            _ => None,
        }
    }

    /// All of the frame's holders, or those of one process.
    pub fn holders(
        &self,
        frame: Frame,
        process: Option<ProcessId>,
    ) -> impl Iterator<Item = Holder> {
        let first = (frame, process.unwrap_or(ProcessId::from_index(0)), VirtAddr(0));
        let (one, several) = match self.states.get(&frame).map(|state| state.holders) {
            Some(Holders::One(holder)) => (Some(holder), None),
            Some(Holders::Several(_)) => (None, Some(self.shared.range(first..))),
            _ => (None, None),
        };
        let several = several.into_iter().flatten().take_while(move |(key, _)| key.0 == frame);
        (one.into_iter().chain(several.map(|(_, &holder)| holder)))
            .take_while(move |holder| process.is_none_or(|id| id == holder.page.process))
            .filter(|holder| holder.possible > 0)
    }

    #[inline]
    pub fn former_owners(&self, frame: Frame) -> Option<&FormerOwners> {
        self.former.get(frame)
    }

    #[inline(always)]
    pub(super) fn may_have_former_owners(&self, frame: Frame) -> bool {
        self.former.may_have(frame)
    }

    #[inline]
    pub fn next(&self, frame: Frame) -> Option<Next> {
        self.next.get(frame)?.iter().min_by_key(|(cycle, _)| cycle).map(|&(_, next)| next)
    }

    pub(super) fn announce(&mut self, frame: Frame, noted: Cycles, next: Next) {
        self.next.get_or_insert_with(frame, SmallVec::new).push((noted, next));
    }

    pub(super) fn end_announcement(&mut self, frame: Frame, noted: Cycles, next: Next) {
        if let Some(all) = self.next.get_mut(frame) {
            all.retain(|announced| *announced != (noted, next));
            if all.is_empty() {
                self.next.remove(frame);
            }
        }
    }

    /// What the kernel has taken the frame for, and not freed since.
    pub fn taken_for(&self, frame: Frame) -> Option<NamedUse> {
        match self.purposes.get(&frame)? {
            KernelUse::Taken(named) => Some(*named),
            _ => None,
        }
    }

    /// The kernel frees the frame, and may have left it dirty.
    pub(super) fn release(&mut self, frame: Frame, until: Cycles) {
        if let Some(named) = self.taken_for(frame) {
            self.former.get_or_insert_with(frame, FormerOwners::default).kernel =
                Some(FormerUse { named, dirty: Lines::ALL, until });
        }
    }

    /// Any free frame may have been taken and overwritten, and any taken one freed.
    pub(super) fn forget_kernel_uses(&mut self) {
        let lasting = self.purposes.iter().filter(|(_, it)| !matches!(it, KernelUse::Taken(_)));
        self.purposes = lasting.map(|(range, purpose)| (range.clone(), *purpose)).collect();
        for former in self.former.values_mut() {
            let dirty = former
                .known
                .drain(..)
                .map(|owner| owner.dirty)
                .chain(former.kernel.take().map(|it| it.dirty));
            former.forgotten = dirty.fold(former.forgotten, |all, lines| all | lines);
        }
    }

    pub fn is_reused(&self, frame: Frame, now_ms: u32) -> bool {
        self.states.get(&frame).is_some_and(|state| now_ms < state.reused_until_ms)
    }

    /// Takes one step in the page's hold on the frame. `noted` is the time of the step's event.
    ///
    /// `Prepare` announces the page, and `Fresh` ends the announcement: the kernel has overwritten
    /// the frame, so no former owner has a dirty line left. All other steps only count.
    pub(super) fn hold(
        &mut self,
        frame: Frame,
        page: MappedPage,
        step: Step,
        noted: Cycles,
    ) -> Outcome {
        if step == Step::MayPrepare {
            self.announce(frame, noted, Next::Perhaps(page));
            return Outcome::Nothing;
        }
        if step == Step::Prepare {
            self.end_announcement(frame, noted, Next::Perhaps(page));
            self.announce(frame, noted, Next::Page(page));
            return Outcome::Nothing;
        }
        if step == Step::Fresh {
            self.end_announcement(frame, noted, Next::Page(page));
            // Its end was not seen, as when the kernel moves a page of the page cache.
            if self.taken_for(frame).is_some() {
                self.purposes.remove(frame..Frame(frame.0 + 1));
            }
            self.former.remove(frame);
        }
        self.count_step(frame, page, step)
    }

    /// A page that gains a possible hold has begun, and one that loses its last has ended. A step
    /// may come before the one that it undoes, as intervals overlap; so until then a holder is kept
    /// with no possible hold, and counts for nothing.
    fn count_step(&mut self, frame: Frame, page: MappedPage, step: Step) -> Outcome {
        let (possible, certain) = step.counts();
        let is_inherited_by_fork =
            possible > 0 && step != Step::Fresh && self.holders(frame, None).next().is_some();
        let new = Holder { page, possible: 0, certain: 0, is_inherited_by_fork };
        let holder = self.holder(frame, new);
        let was_held = holder.possible > 0;
        holder.possible = holder.possible.saturating_add(possible);
        holder.certain = holder.certain.saturating_add(certain);
        if possible > 0 {
            holder.page = page;
            if !was_held {
                holder.is_inherited_by_fork = is_inherited_by_fork;
            }
            return Outcome::Began;
        }
        if possible == 0 || holder.possible > 0 {
            return Outcome::Nothing;
        }
        let ended = *holder;
        self.remove(frame, &ended);
        Outcome::Ended(was_held.then_some(ended))
    }

    /// The holder that has the page of `new`, or else `new`.
    fn holder(&mut self, frame: Frame, new: Holder) -> &mut Holder {
        let holders = &mut self.states.entry(frame).or_default().holders;
        match *holders {
            Holders::None => *holders = Holders::One(new),
            Holders::One(other) if !other.page.is_same_page(new.page) => {
                self.shared.insert(other.key(frame), other);
                *holders = Holders::Several(1);
            }
            _ => {}
        }
        match holders {
            Holders::One(holder) => holder,
            Holders::Several(count) => self.shared.entry(new.key(frame)).or_insert_with(|| {
                *count += 1;
                new
            }),
            Holders::None => unreachable!("it has just been given one"),
        }
    }

    /// The last page that is left has the frame to itself, and may write.
    fn remove(&mut self, frame: Frame, ended: &Holder) {
        let Entry::Occupied(mut state) = self.states.entry(frame) else { return };
        let FrameState { holders, reused_until_ms } = state.get_mut();
        let Holders::Several(count) = holders else {
            *holders = Holders::None;
            if *reused_until_ms == 0 {
                state.remove();
            }
            return;
        };
        self.shared.remove(&ended.key(frame));
        *count -= 1;
        let first = (frame, ProcessId::from_index(0), VirtAddr(0));
        if *count == 1
            && let Some((&key, &last)) = self.shared.range(first..).next()
        {
            self.shared.remove(&key);
            *holders = Holders::One(Holder { is_inherited_by_fork: false, ..last });
        }
    }

    pub(super) fn note_release(&mut self, frame: Frame, now_ms: u32) {
        self.states.entry(frame).or_default().reused_until_ms = now_ms.saturating_add(REUSED_MS);
        if self.states.len() >= self.sweep_at {
            self.states.retain(|_, state| {
                !matches!(state.holders, Holders::None) || now_ms < state.reused_until_ms
            });
            self.sweep_at = FEWEST_TO_SWEEP.max(2 * self.states.len());
        }
    }

    pub(super) fn add_former_owner(&mut self, frame: Frame, new: FormerOwner) {
        let former = self.former.get_or_insert_with(frame, FormerOwners::default);
        former.known.retain(|owner| !owner.page.is_same_page(new.page));
        if former.known.len() == MAX_FORMER_OWNERS {
            former.forgotten = former.forgotten | former.known.remove(0).dirty;
        }
        former.known.push(new);
    }

    /// These lines have crossed the bus or been overwritten, so no former owner has them dirty.
    /// Returns whether the frame had any former owner.
    #[inline]
    pub fn clean(&mut self, frame: Frame, lines: Lines) -> bool {
        let Some(former) = self.former.get_mut(frame) else { return false };
        former.forgotten = former.forgotten.without(lines);
        former.known.retain(|owner| {
            owner.dirty = owner.dirty.without(lines);
            !owner.dirty.is_empty()
        });
        former.kernel.take_if(|it| {
            it.dirty = it.dirty.without(lines);
            it.dirty.is_empty()
        });
        if former.known.is_empty() && former.forgotten.is_empty() && former.kernel.is_none() {
            self.former.remove(frame);
        }
        true
    }
}
