//! All that is known at one point of the trace, and how a change moves it on.

use hmtt_protocol::event::DmaAction;
use hmtt_protocol::{BusRecord, Cycles, Frame, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::activity::{Activity, Focus};
use super::cgroups::Cgroups;
use super::code::FormerCode;
use super::devices::{Buffer, Devices};
use super::frames::{FormerOwner, Frames, Holder, Next, Outcome};
use super::objects::Objects;
use super::stale::Stale;
use crate::align::Alignment;
use crate::compile::{Area, Change, KernelUse, MappedPage, NamedUse, Step, Timed};
use crate::lines::{Line, Lines};
use crate::names::{MappingId, ProcessId, kernel};

/// When the kernel takes up to this many frames at once, it overwrites them.
const OVERWRITTEN_FRAMES: u64 = 1024;

#[derive(Default, Serialize, Deserialize)]
struct ProcessAreas {
    by_address: RangeMap<VirtAddr, Area>,
    /// The mappings that can write to the page cache, or ever could.
    writable: FxHashSet<MappingId>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Areas(FxHashMap<ProcessId, ProcessAreas>);

impl Areas {
    pub fn at(&self, process: ProcessId, address: VirtAddr) -> Option<Area> {
        self.0.get(&process)?.by_address.get(&address).copied()
    }

    pub fn has_process(&self, process: ProcessId) -> bool {
        self.0.contains_key(&process)
    }

    pub fn may_write(&self, holder: &Holder) -> bool {
        let MappedPage { process, mapping, .. } = holder.page;
        match holder.page.is_file() {
            true => self.0.get(&process).is_some_and(|areas| areas.writable.contains(&mapping)),
            false => !holder.is_inherited_by_fork,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    pub frames: Frames,
    pub activity: Activity,
    pub devices: Devices,
    pub areas: Areas,
    pub cgroups: Cgroups,
    pub former_code: FormerCode,
    /// Only for a pass that needs them, so a checkpoint stores them apart.
    #[serde(skip)]
    pub objects: Option<Objects>,
    /// Whether writes are evictions, which outlive their owner.
    pub has_evictions: bool,
    /// Rises whenever what a CPU runs, where a thread is, or which code lies in a frame may have changed.
    #[serde(skip)]
    pub epoch: u64,
    ms_per_cycle: f64,
}

impl State {
    pub fn new(alignment: Alignment, ns_per_cycle: f64, keeps_objects: bool) -> Self {
        Self {
            frames: Frames::default(),
            activity: Activity::default(),
            devices: Devices::default(),
            areas: Areas::default(),
            cgroups: Cgroups::default(),
            former_code: FormerCode::default(),
            objects: keeps_objects.then(Objects::default),
            has_evictions: alignment == Alignment::ByMarkers,
            epoch: 0,
            ms_per_cycle: ns_per_cycle / 1e6,
        }
    }

    /// About how many entries a checkpoint would have.
    pub fn len(&self) -> usize {
        let objects = self.objects.as_ref().map_or(0, Objects::len);
        let others = self.devices.len() + self.cgroups.len() + self.former_code.len();
        self.frames.len() + self.activity.len() + others + objects
    }

    pub fn milliseconds(&self, cycle: Cycles) -> u32 {
        (cycle.0 as f64 * self.ms_per_cycle) as u32
    }

    /// Tells `stale` which earlier answers no longer hold.
    pub fn apply(&mut self, Timed { at, change }: Timed, stale: &mut impl FnMut(Stale)) {
        match change {
            Change::Hold { page, frame, count, step, noted } => {
                for number in 0..u64::from(count) {
                    let frame = Frame(frame.0 + number);
                    self.hold(frame, page.plus(number), (step, noted), Cycles(at), stale);
                }
            }
            Change::Object { process, change } => {
                let Self { objects: Some(objects), frames, areas, has_evictions, .. } = self else {
                    return;
                };
                let may_be_dirty = |frame| {
                    let mut own = frames.holders(frame, Some(process));
                    *has_evictions && own.any(|holder| areas.may_write(&holder))
                };
                objects.change(process, change, may_be_dirty, stale);
            }
            Change::Area { process, start, end, area } => {
                let areas = self.areas.0.entry(process).or_default();
                self.epoch += u64::from(area.executable);
                areas.by_address.insert(start..end, area);
                if area.shared && area.writable && areas.writable.insert(area.mapping) {
                    stale(Stale::Unstable);
                }
            }
            Change::Purpose { frame, end, purpose } => {
                self.give_purpose(frame, end, purpose, stale)
            }
            Change::Freeing { frame: first, count } => {
                let end = Frame(first.0 + u64::from(count));
                (first.0..end.0).for_each(|frame| self.frames.release(Frame(frame), Cycles(at)));
                self.give_purpose(first, end, None, stale);
            }
            Change::Taking { frame: first, count, named, noted, is_done } => {
                let end = Frame(first.0 + u64::from(count));
                for frame in (first.0..end.0).map(Frame) {
                    stale(Stale::Frame(frame));
                    match is_done {
                        true => self.frames.end_announcement(frame, noted, Next::Kernel(named)),
                        false => self.frames.announce(frame, noted, Next::Kernel(named)),
                    }
                }
                if is_done {
                    self.give_purpose(first, end, Some(KernelUse::Taken(named)), stale);
                }
            }
            Change::ForgetKernelUses => {
                self.frames.forget_kernel_uses();
                stale(Stale::Everything);
            }
            Change::SampledByKernel { frame, kind } => {
                if !self.frames.purposes.contains_key(&frame) {
                    let purpose = Some(KernelUse::Taken(NamedUse::of(kind)));
                    self.give_purpose(frame, Frame(frame.0 + 1), purpose, stale);
                }
            }
            Change::TableFreed { frame } => {
                if self.frames.taken_for(frame).is_some_and(|named| named.kind == kernel::TABLES) {
                    self.give_purpose(frame, Frame(frame.0 + 1), None, stale);
                }
            }
            Change::Dma { action, device, direction, start, end, noted } => {
                let is_coherent =
                    matches!(action, DmaAction::AllocCoherent | DmaAction::FreeCoherent);
                let named = Buffer {
                    start,
                    end,
                    device,
                    direction,
                    is_coherent,
                    since: None,
                    until: None,
                    is_with_device: true,
                };
                self.devices.apply(action, named, noted);
                named.frames().for_each(|frame| stale(Stale::Frame(frame)));
            }
            Change::Cgroup { process, change } => {
                self.cgroups.apply(process, change);
                stale(Stale::Everything);
            }
            Change::ProcessEnd(process) => {
                self.areas.0.remove(&process);
                self.objects.iter_mut().for_each(|objects| objects.end_process(process, stale));
                self.apply_to_activity(change, stale);
            }
            _ => self.apply_to_activity(change, stale),
        }
    }

    /// The next reads were made by these.
    #[inline]
    pub fn focus(&mut self, focus: Focus, stale: &mut impl FnMut(Stale)) {
        if self.activity.focus() != focus {
            let before = self.activity.may_run_unseen();
            self.activity.set_focus(focus);
            stale(if self.activity.may_run_unseen() == before {
                Stale::Running
            } else {
                Stale::Unstable
            });
            self.epoch += 1;
        }
    }

    /// Ignores the changes that concern only memory.
    pub fn apply_to_activity(&mut self, change: Change, stale: &mut impl FnMut(Stale)) {
        let activity = &mut self.activity;
        match change {
            Change::Run { cpu, runner, count } => {
                let (before, has_new_thread) =
                    (activity.may_run_unseen(), activity.run(cpu, runner, count));
                stale(match () {
                    _ if has_new_thread => Stale::Everything,
                    _ if activity.may_run_unseen() != before => Stale::Unstable,
                    _ => Stale::Running,
                });
            }
            Change::Scope { process, thread, scope, has_entered } => {
                if activity.scope((process, thread), scope, has_entered) {
                    stale(Stale::Everything);
                }
            }
            Change::Missing { process, count } => {
                activity.count_missing(process, count);
                stale(Stale::Everything);
            }
            Change::Unlisted { process, count } => {
                activity.count_unlisted(process, count);
                stale(Stale::Unstable);
            }
            Change::WholeSystem => {
                activity.is_whole_system = true;
                stale(Stale::Unstable);
            }
            Change::ThreadEnd { process, thread } => activity.end_thread(process, thread),
            Change::ProcessEnd(process) => {
                activity.end_process(process);
                stale(Stale::Everything);
            }
            _ => return,
        }
        self.epoch += 1;
    }

    fn hold(
        &mut self,
        frame: Frame,
        page: MappedPage,
        (step, noted): (Step, Cycles),
        now: Cycles,
        stale: &mut impl FnMut(Stale),
    ) {
        stale(Stale::Frame(frame));
        match self.frames.hold(frame, page, step, noted) {
            Outcome::Nothing => {}
            Outcome::Began => {
                self.epoch += u64::from(page.is_file());
                let Some(objects) = &mut self.objects else { return };
                if step == Step::Fresh {
                    objects.former.overwrite(frame);
                }
                objects.map(page, frame, stale);
            }
            Outcome::Ended(holder) => {
                if let Some(page) =
                    holder.map(|it| it.page).filter(|it| it.is_file() && self.has_evictions)
                {
                    let area = self.areas.at(page.process, page.vaddr());
                    area.into_iter().for_each(|area| self.former_code.add(frame, page, area));
                    self.epoch += 1;
                }
                let writer = holder.filter(|it| self.has_evictions && self.areas.may_write(it));
                if self.has_evictions {
                    self.frames.note_release(frame, self.milliseconds(now));
                }
                if let Some(writer) = writer {
                    let thread = self.activity.sole_thread(page.process);
                    let until = (step == Step::Unmap).then_some(now);
                    let taken_away = page.is_taken_away().then(|| self.milliseconds(now));
                    let (page, dirty) = (writer.page, Lines::ALL);
                    self.frames.add_former_owner(
                        frame,
                        FormerOwner { page, thread, dirty, until, taken_away },
                    );
                }
                if let Some(objects) = &mut self.objects {
                    objects.unmap(page, frame, writer.is_some());
                }
            }
        }
    }

    fn give_purpose(
        &mut self,
        first: Frame,
        end: Frame,
        purpose: Option<KernelUse>,
        stale: &mut impl FnMut(Stale),
    ) {
        match purpose {
            Some(purpose) => self.frames.purposes.insert(first..end, purpose),
            None => self.frames.purposes.remove(first..end),
        }
        if end.0.saturating_sub(first.0) > OVERWRITTEN_FRAMES {
            return stale(Stale::Unstable);
        }
        for frame in (first.0..end.0).map(Frame) {
            stale(Stale::Frame(frame));
            if purpose.is_some() {
                self.frames.clean(frame, Lines::ALL);
                self.objects.iter_mut().for_each(|objects| objects.former.overwrite(frame));
            }
        }
    }

    /// Records that need no answer still clean their lines.
    pub fn pass_over(&mut self, records: &[BusRecord]) {
        for record in records {
            let (frame, line) = (record.address().frame(), Line::at(record.word));
            if self.frames.may_have_former_owners(frame) {
                self.frames.clean(frame, line.into());
            }
            if let Some(objects) = self.objects.as_mut().filter(|it| it.former.has(frame)) {
                objects.former.take(frame, line, false);
            }
        }
    }
}
