//! The ranges of virtual addresses that rules cover, as they are declared, freed and moved.

use std::collections::BTreeMap;
use std::ops::Range;

use hmtt_annotate::{ProcessId, View};
use hmtt_protocol::{Frame, PAGE_SIZE, PhysAddr, VirtAddr};
use rustc_hash::FxHashMap;

use super::cover::{meet, span};

/// A range that one rule covers.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Covered {
    pub rule: usize,
    pub range: Range<u64>,
    /// Rises with each that is declared.
    pub serial: u64,
}

#[derive(Default)]
struct ProcessRanges {
    /// By start and rule, so that a `free` among a million is quick.
    all: BTreeMap<(u64, usize), Covered>,
    longest: u64,
    /// Those that the last `munmap` or `mremap` has ended. The shim reports the two alike.
    released: Vec<Covered>,
    /// Those with a lower serial were declared before the process last lost events.
    first_after_loss: u64,
}

impl ProcessRanges {
    fn meeting(&self, range: Range<u64>) -> impl Iterator<Item = &Covered> {
        let near = self.all.range((range.start.saturating_sub(self.longest), 0)..(range.end, 0));
        near.map(|(_, covered)| covered).filter(move |covered| meet(&covered.range, &range))
    }

    fn insert(&mut self, covered: Covered) {
        if !covered.range.is_empty() {
            self.longest = self.longest.max(covered.range.end - covered.range.start);
            self.all.insert((covered.range.start, covered.rule), covered);
        }
    }

    /// Takes out those that meet `range` and that `is_chosen`.
    fn take(&mut self, range: &Range<u64>, is_chosen: impl Fn(&Covered) -> bool) -> Vec<Covered> {
        let taken: Vec<_> =
            self.meeting(range.clone()).filter(|it| is_chosen(it)).cloned().collect();
        taken.iter().for_each(|covered| _ = self.all.remove(&(covered.range.start, covered.rule)));
        taken
    }
}

/// Pages that are contiguous in both addresses.
#[derive(Clone, Copy)]
pub(super) struct PageRun {
    pub vaddr: VirtAddr,
    pub paddr: PhysAddr,
    pub size: u64,
}

#[derive(Default)]
pub(super) struct Ranges {
    processes: FxHashMap<ProcessId, ProcessRanges>,
    /// A frame that each range has given up, and its page, until the frame is mapped again.
    vacated: BTreeMap<Frame, (ProcessId, VirtAddr)>,
    declared: u64,
}

impl Ranges {
    pub fn has_any_in(&self, process: ProcessId) -> bool {
        self.processes.contains_key(&process)
    }

    /// Each with whether it was declared after the process's last loss of events.
    pub fn meeting(
        &self,
        process: ProcessId,
        range: Range<u64>,
    ) -> impl Iterator<Item = (&Covered, bool)> {
        self.processes.get(&process).into_iter().flat_map(move |own| {
            own.meeting(range.clone()).map(|it| (it, it.serial >= own.first_after_loss))
        })
    }

    /// Says whether the range is new.
    pub fn declare(&mut self, process: ProcessId, rule: usize, range: Range<u64>) -> bool {
        let own = self.processes.entry(process).or_default();
        let known = own.all.get(&(range.start, rule));
        let is_new =
            !known.is_some_and(|it| it.range == range && it.serial >= own.first_after_loss);
        if is_new {
            own.insert(Covered { rule, range, serial: self.declared });
            self.declared += 1;
        }
        is_new
    }

    /// Takes `range` from the rules for which `ends` holds. With `may_move`, its pages may turn up
    /// at another address.
    pub fn free(
        &mut self,
        process: ProcessId,
        range: Range<u64>,
        may_move: bool,
        ends: impl Fn(usize) -> bool,
    ) {
        let Some(own) = self.processes.get_mut(&process) else { return };
        let ended = own.take(&range, |covered| ends(covered.rule));
        for covered in &ended {
            own.insert(Covered { range: covered.range.start..range.start, ..*covered });
            own.insert(Covered { range: range.end..covered.range.end, ..*covered });
        }
        if may_move {
            own.released = ended;
        }
    }

    pub fn lose_events(&mut self, process: ProcessId) {
        if let Some(own) = self.processes.get_mut(&process) {
            own.first_after_loss = self.declared;
        }
    }

    pub fn end_process(&mut self, process: ProcessId) {
        self.processes.remove(&process);
    }

    pub fn unmap(&mut self, process: ProcessId, run: PageRun) {
        let Some(own) = self.processes.get(&process) else { return };
        let addresses = span(run.vaddr.0, run.size);
        let released = own.released.iter().filter(|covered| meet(&covered.range, &addresses));
        for covered in own.meeting(addresses.clone()).chain(released) {
            let page = addresses.start.max(covered.range.start & !(PAGE_SIZE - 1));
            let frame = PhysAddr(run.paddr.0.wrapping_add(page - addresses.start)).frame();
            self.vacated.insert(frame, (process, VirtAddr(page)));
        }
    }

    /// No event says `mremap`. It shows as a frame that leaves one page and comes to another of the
    /// process with its contents, while the first gets no other frame. Returns the ranges that moved.
    pub fn map(
        &mut self,
        process: ProcessId,
        run: PageRun,
        keeps_contents: bool,
        view: View,
    ) -> Vec<Range<u64>> {
        let frames = run.paddr.frame()..PhysAddr(run.paddr.0.saturating_add(run.size)).frame();
        let mut moved = Vec::new();
        for (frame, (former, page)) in self.vacated.extract_if(frames, |_, _| true) {
            let Some(own) = self.processes.get_mut(&process) else { continue };
            let new_page = run.vaddr.0.wrapping_add(frame.start().0.wrapping_sub(run.paddr.0));
            let (left, distance) = (span(page.0, PAGE_SIZE), new_page.wrapping_sub(page.0));
            let has_other_frame = || {
                let frames = view.frames_of(process, page..VirtAddr(left.end));
                frames.iter().any(|&(_, other)| other != frame)
            };
            if !keeps_contents || former != process || distance == 0 || has_other_frame() {
                continue;
            }
            let mut all = own.take(&left, |_| true);
            all.extend(own.released.extract_if(.., |covered| meet(&covered.range, &left)));
            for covered in all {
                let Range { start, end } = covered.range;
                let range = start.wrapping_add(distance)..end.wrapping_add(distance);
                moved.push(range.clone());
                own.insert(Covered { range, ..covered });
            }
        }
        moved
    }
}
