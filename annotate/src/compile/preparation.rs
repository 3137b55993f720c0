//! From when on the kernel may have been filling a frame that it then maps.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use hmtt_protocol::{Frame, PAGE_SIZE};
use rustc_hash::FxHashMap;

use super::output::When;
use crate::names::ProcessId;

/// A frame is being prepared for this long before it is mapped, and 2 ns more for each byte.
const LOOK_AHEAD_NS: u64 = 100_000;
/// An interrupt, or the wait for another CPU to flush its TLB, may add this much.
const DELAY_NS: f64 = 400e3;
/// The longest that a frame's preparation is taken to last, unless its thread waits for a CPU meanwhile.
pub(crate) const MAX_LOOK_AHEAD: Duration = Duration::from_millis(10);
/// And the longest with that: for any page, and for a huge one whose allocation was seen.
const LONGEST_PAUSE_NS: f64 = 20e6;
const LONGEST_HUGE_NS: f64 = 1e9;
const FEWEST_TO_SWEEP: usize = 1 << 12;
/// The pages of one collapse.
const MOST_MOVED: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Start {
    pub likely: u64,
    /// The thread may have been held up, or has just had a pause.
    pub possible: Option<u64>,
}

pub(super) struct Preparations {
    /// `None` where the trace shows no preparation.
    cycles_per_ns: Option<f64>,
    /// Whether the hooks report the frames that the kernel takes and frees.
    pub sees_kernel: bool,
    /// When frames were last freed, for as long as that matters.
    freed: FxHashMap<Frame, u64>,
    sweep_at: usize,
    /// By the first frame.
    huge_pages: FxHashMap<Frame, u64>,
    /// The last frames that were unmapped by no thread of their process.
    taken_away: VecDeque<(ProcessId, Frame)>,
}

impl Preparations {
    pub fn new(cycles_per_ns: Option<f64>) -> Self {
        let (freed, huge_pages, taken_away) = Default::default();
        let sweep_at = FEWEST_TO_SWEEP;
        Self { cycles_per_ns, sees_kernel: false, freed, sweep_at, huge_pages, taken_away }
    }

    /// In cycles, for so many bytes.
    pub fn look_ahead(&self, size: u64) -> Option<u64> {
        let ns = (LOOK_AHEAD_NS + 2 * size).min(MAX_LOOK_AHEAD.as_nanos() as u64);
        Some((ns as f64 * self.cycles_per_ns?) as u64)
    }

    pub fn note_freed(&mut self, frame: Frame, now: u64) {
        self.huge_pages.remove(&frame);
        self.freed.insert(frame, now);
        if self.freed.len() >= self.sweep_at {
            let longest = (LONGEST_PAUSE_NS * self.cycles_per_ns.unwrap_or(0.0)) as u64;
            self.freed.retain(|_, then| now.saturating_sub(*then) < longest);
            self.sweep_at = FEWEST_TO_SWEEP.max(2 * self.freed.len());
        }
    }

    /// What came before the frame was freed served something else. 0 if that was long ago.
    pub fn last_freed(&self, frame: Frame) -> u64 {
        self.freed.get(&frame).copied().unwrap_or(0)
    }

    pub fn note_huge_page(&mut self, frame: Frame, now: u64) {
        self.huge_pages.insert(frame, now);
    }

    pub fn note_taken_away(&mut self, process: ProcessId, first: Frame, size: u64) {
        if self.sees_kernel {
            let frames = (first.0..).take(MOST_MOVED.min((size / PAGE_SIZE) as usize));
            self.taken_away.extend(frames.map(|it| (process, Frame(it))));
            self.taken_away.drain(..self.taken_away.len().saturating_sub(MOST_MOVED));
        }
    }

    pub fn was_taken_away(&self, process: ProcessId, frame: Frame) -> bool {
        self.taken_away.contains(&(process, frame))
    }

    /// Until it has mapped the huge page, the kernel was reading the frames that it had taken away.
    pub fn note_collapsed(&mut self, process: ProcessId, now: u64) {
        for (owner, frame) in std::mem::take(&mut self.taken_away) {
            if owner == process {
                self.note_freed(frame, now);
            }
        }
    }

    /// `pause` is when the thread that maps the frames was last on no CPU.
    pub fn start(
        &mut self,
        (frame, size): (Frame, u64),
        when: When,
        pause: Range<u64>,
    ) -> Option<Start> {
        let (rate, look_ahead) = (self.cycles_per_ns?, self.look_ahead(size)?);
        let is_within = |ns: f64, then: &u64| when.best.saturating_sub(*then) as f64 <= ns * rate;
        let allocated = (size > PAGE_SIZE).then(|| self.huge_pages.remove(&frame)).flatten();
        let end = allocated.filter(|then| is_within(LONGEST_HUGE_NS, then)).unwrap_or(when.best);
        let freed = if size == PAGE_SIZE { self.last_freed(frame) } else { 0 };
        let likely = when.earliest.min(end.saturating_sub(look_ahead).max(freed));
        let before_pause = pause.start.saturating_sub(pause.end.saturating_sub(likely));
        let has_paused =
            pause.start > 0 && pause.end > likely && is_within(LONGEST_PAUSE_NS, &before_pause);
        let unpaused = if has_paused { before_pause.min(likely) } else { likely };
        let possible = unpaused.saturating_sub((DELAY_NS * rate) as u64).max(freed);
        let possible = Some(possible).filter(|then| self.sees_kernel && *then < likely);
        Some(Start { likely, possible })
    }
}
