//! Which frames hold watched memory, as pages are mapped, moved and unmapped.

use std::collections::BTreeMap;
use std::ops::Range;

use hmtt_annotate::ProcessId;
use hmtt_protocol::{Frame, LINE_SIZE, PAGE_SIZE, PhysAddr};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

const FILTER_WORDS: usize = 1 << 10;

/// A rule's memory in one process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub rule: usize,
    pub owner: ProcessId,
    pub range: Range<u64>,
}

/// One page of a target.
pub(super) struct Watch {
    pub target: Target,
    /// The page's virtual address.
    pub page: u64,
    /// False once the page has left the frame, whose dirty lines may still be in the cache.
    pub current: bool,
    /// A bit for each line that entered the cache under the watch, and has not been written back.
    pub fetched: u64,
}

impl Watch {
    /// The virtual addresses of the line at `address`, if the target has a part of them.
    pub fn line(&self, address: PhysAddr) -> Option<Range<u64>> {
        let start = self.page + address.page_offset();
        Some(start..start.saturating_add(LINE_SIZE)).filter(|line| meet(line, &self.target.range))
    }
}

#[derive(Default)]
struct Space {
    /// From virtual addresses to what must be added to make them physical.
    pages: RangeMap<u64, u64>,
    /// By start, so that a `free` among a million watched objects is quick.
    targets: BTreeMap<(u64, usize), Target>,
    longest: u64,
    /// Those that the last `munmap` or `mremap` has ended. The shim reports the two alike.
    released: Vec<Target>,
}

impl Space {
    fn targets_meeting(&self, range: &Range<u64>) -> Vec<Target> {
        let near =
            self.targets.range((range.start.saturating_sub(self.longest), 0)..(range.end, 0));
        near.map(|(_, target)| target)
            .filter(|target| meet(&target.range, range))
            .cloned()
            .collect()
    }

    /// The mapped pages that `range` touches, and their frames.
    fn frames(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, Frame)> {
        self.pages.overlapping(range).flat_map(|(run, shift)| {
            let pages = run.start.max(range.start & !(PAGE_SIZE - 1))..run.end.min(range.end);
            let place = |page: u64| (page, PhysAddr(page.wrapping_add(*shift)).frame());
            pages.step_by(PAGE_SIZE as usize).map(place)
        })
    }
}

pub(super) struct Frames {
    spaces: FxHashMap<ProcessId, Space>,
    watches: BTreeMap<Frame, Vec<Watch>>,
    /// A bit for each class of frames that has ever had a watched one.
    filter: Box<[u64; FILTER_WORDS]>,
}

impl Default for Frames {
    fn default() -> Self {
        let (spaces, watches) = Default::default();
        Self { spaces, watches, filter: Box::new([0; FILTER_WORDS]) }
    }
}

impl Frames {
    #[inline]
    pub fn may_be_watched(&self, frame: Frame) -> bool {
        self.filter[(frame.0 / 64) as usize % FILTER_WORDS] >> (frame.0 % 64) & 1 != 0
    }

    pub fn admit(&mut self, physical: &Range<u64>) {
        let frames = physical.start / PAGE_SIZE..physical.end.div_ceil(PAGE_SIZE);
        frames.take(64 * FILTER_WORDS).for_each(|frame| admit(&mut self.filter, Frame(frame)));
    }

    pub fn watches(&mut self, frame: Frame) -> &mut [Watch] {
        self.watches.get_mut(&frame).map_or(&mut [], |watches| watches)
    }

    pub fn begin(&mut self, target: Target) {
        let space = self.spaces.entry(target.owner).or_default();
        let key = (target.range.start, target.rule);
        if target.range.is_empty() || space.targets.get(&key) == Some(&target) {
            return;
        }
        space.longest = space.longest.max(target.range.end - target.range.start);
        if let Some(replaced) = space.targets.insert(key, target.clone()) {
            self.retire(&replaced, &replaced.range);
        }
        self.watch(&target, &target.range);
    }

    /// Takes `range` out of the targets whose rule `ends` accepts.
    pub fn end(&mut self, owner: ProcessId, range: &Range<u64>, ends: impl Fn(usize) -> bool) {
        let Some(space) = self.spaces.get(&owner) else { return };
        for target in space.targets_meeting(range).into_iter().filter(|target| ends(target.rule)) {
            self.remove(&target);
            self.begin(Target { range: target.range.start..range.start, ..target });
            self.begin(Target { range: range.end..target.range.end, ..target });
        }
    }

    /// To be called before [`Self::end`], for a range whose pages may turn up at another address.
    pub fn release(&mut self, owner: ProcessId, range: &Range<u64>) {
        if let Some(space) = self.spaces.get_mut(&owner) {
            space.released = space.targets_meeting(range);
        }
    }

    pub fn end_process(&mut self, owner: ProcessId) {
        self.end(owner, &(0..u64::MAX), |_| true);
        self.spaces.remove(&owner);
    }

    /// With `old_contents`, the frames may be ones that `mremap` has taken from another address.
    pub fn map(&mut self, owner: ProcessId, run: Range<u64>, paddr: PhysAddr, old_contents: bool) {
        let shift = paddr.0.wrapping_sub(run.start);
        let end = PhysAddr(paddr.0.saturating_add(run.end - run.start));
        let mut moved: Vec<(Target, u64)> = Vec::new();
        for (frame, watches) in self.watches.range_mut(paddr.frame()..end.frame()) {
            let page = frame.start().0.wrapping_sub(shift);
            let own = watches.iter().filter(|watch| old_contents && watch.target.owner == owner);
            moved.extend(own.map(|watch| (watch.target.clone(), page.wrapping_sub(watch.page))));
            watches.retain(|watch| watch.current || old_contents && watch.target.owner != owner);
        }
        moved.dedup();
        let space = self.spaces.entry(owner).or_default();
        space.pages.insert(run.clone(), shift);
        for target in space.targets_meeting(&run) {
            self.watch(&target, &common(&target.range, &run));
        }
        for (target, distance) in moved.into_iter().filter(|(_, distance)| *distance != 0) {
            if self.remove(&target) || self.spaces[&owner].released.contains(&target) {
                let Range { start, end } = target.range;
                let range = start.wrapping_add(distance)..end.wrapping_add(distance);
                self.begin(Target { range, ..target });
            }
        }
    }

    pub fn unmap(&mut self, owner: ProcessId, run: Range<u64>) {
        let Some(space) = self.spaces.get(&owner) else { return };
        for target in space.targets_meeting(&run) {
            self.retire(&target, &common(&target.range, &run));
        }
        self.spaces.entry(owner).or_default().pages.remove(run);
    }

    /// Says whether the target was still in force.
    fn remove(&mut self, target: &Target) -> bool {
        let targets = &mut self.spaces.entry(target.owner).or_default().targets;
        let key = (target.range.start, target.rule);
        let in_force = targets.get(&key) == Some(target);
        if in_force {
            targets.remove(&key);
            self.retire(target, &target.range);
        }
        in_force
    }

    fn watch(&mut self, target: &Target, part: &Range<u64>) {
        for (page, frame) in self.spaces[&target.owner].frames(part) {
            let watches = self.watches.entry(frame).or_default();
            watches.retain(|watch| watch.current || !meet(&watch.target.range, &target.range));
            watches.push(Watch { target: target.clone(), page, current: true, fetched: 0 });
            admit(&mut self.filter, frame);
        }
    }

    fn retire(&mut self, target: &Target, part: &Range<u64>) {
        for (_, frame) in self.spaces[&target.owner].frames(part) {
            let watches = self.watches.get_mut(&frame).into_iter().flatten();
            watches.filter(|watch| watch.target == *target).for_each(|watch| watch.current = false);
        }
    }
}

fn admit(filter: &mut [u64; FILTER_WORDS], frame: Frame) {
    filter[(frame.0 / 64) as usize % FILTER_WORDS] |= 1 << (frame.0 % 64);
}

pub(super) fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn common(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}
