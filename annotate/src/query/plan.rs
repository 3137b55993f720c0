//! How a pass is divided among threads.

use std::ops::Range;

use super::trace::Trace;
use crate::align::Alignment;
use crate::attribute::Needs;

/// Passing over a record takes about this share of the time that annotating it does.
const COST_OF_PASSING_OVER: f64 = 0.35;
/// Fewer records are passed over in less time than a checkpoint saves.
const FEWEST_FOR_A_LATE_CHECKPOINT: u64 = 1 << 20;

/// What a pass does, apart from visiting.
#[derive(Clone)]
pub(super) struct Plan {
    pub cycles: Range<u64>,
    pub needs: Needs,
    pub reads_bus: bool,
    pub has_spare_thread: bool,
    /// A bus block before the range, at which it may find a late checkpoint or else leaves one.
    pub late_checkpoint: Option<usize>,
    /// It only prepares another, which will tell of progress and of lost records.
    pub is_quiet: bool,
}

impl Plan {
    pub fn new(cycles: Range<u64>, needs: Needs) -> Self {
        Self {
            cycles,
            needs,
            reads_bus: true,
            has_spare_thread: false,
            late_checkpoint: None,
            is_quiet: false,
        }
    }
}

impl Trace {
    pub(super) fn needs_objects(&self, needs: Needs) -> bool {
        // They also tell the view which frames a range has, which only events lead anyone to ask.
        let are_of_use = self.catalogue().object_count() > 0 || needs.events;
        (needs.objects || self.filter.has_objects()) && are_of_use
    }

    /// Consecutive time ranges, one for each thread, that take about equally long.
    pub(super) fn plans(&self, needs: Needs) -> Vec<Plan> {
        let (all, blocks) = (self.capture.bus_blocks(), self.blocks(&self.cycles));
        let count = self.threads.min(blocks.len()).max(1);
        let even = (0..count).map(|number| {
            let cycles = self.part(&self.cycles, number, count);
            let needs = Needs { earlier: needs.earlier && number == 0, ..needs };
            Plan {
                late_checkpoint: self.late_checkpoint_before(&cycles),
                ..Plan::new(cycles, needs)
            }
        });
        let mut plans: Vec<Plan> = even.collect();
        let is_kept = |block| {
            let late = self.index.late_checkpoints.as_ref();
            late.is_some_and(|late| late.has(block, self.needs_objects(needs)))
        };
        if plans.iter().filter_map(|plan| plan.late_checkpoint).all(is_kept) {
            return plans;
        }
        // Each thread must pass over all earlier ranges, so the later ones are made shorter.
        let done_after = |parts: usize| 1.0 - (1.0 - COST_OF_PASSING_OVER).powi(parts as i32);
        for number in 1..count {
            let before = blocks.len() as f64 * done_after(number) / done_after(count);
            let block = &all[(blocks.start + before as usize).min(blocks.end - 1)];
            let boundary = block.start.clamp(plans[number].cycles.start, self.cycles.end);
            plans[number - 1].cycles.end = boundary;
            plans[number].cycles.start = boundary;
        }
        plans
    }

    /// Only for passes over a whole capture, so that the same few places come up again.
    fn late_checkpoint_before(&self, cycles: &Range<u64>) -> Option<usize> {
        let block = self.blocks(cycles).start;
        let is_worth_it = self.alignment == Alignment::ByMarkers
            && self.index.summary.checkpoints.is_empty()
            && self.cycles == (0..u64::MAX)
            && self.capture.bus_blocks().get(block)?.first >= FEWEST_FOR_A_LATE_CHECKPOINT;
        (is_worth_it && block > 0).then_some(block)
    }
}
