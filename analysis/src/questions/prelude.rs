//! What most analyses use.

pub(super) use std::cmp::Reverse;
pub(super) use std::ops::Range;

pub(super) use hmtt_annotate::{Batch, Source, Trace};
pub(super) use hmtt_protocol::event::{Body, KernelEvent, ProgramEvent};
pub(super) use hmtt_protocol::{Frame, LINE_SHIFT, LINE_SIZE, PAGE_SHIFT, PAGE_SIZE, PhysAddr};
pub(super) use rustc_hash::FxHashMap;

pub(super) use crate::breakdown::{Breakdown, ByRow, Layout};
pub(super) use crate::findings::row;
pub(super) use crate::pass::{
    Accesses, Analysis, Cursor, Labels, Process, Row, Run, Setting, Wants, events_of, has_event,
};
pub(super) use crate::tally::{
    Counts, FrameTable, Histogram, Merge, Ranking, Timeline, frames_of, slot,
};
pub(super) use crate::{Cell, CountedTime, Error, Extent, Findings};

/// How many rows a ranking of pages, pairs or the like keeps.
pub(super) const LISTED: usize = 1000;
/// Any program makes so many accesses, walks or conflicts as it starts.
pub(super) const FEWEST_FOR_ADVICE: u64 = 10_000;
