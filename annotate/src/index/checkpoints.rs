//! Replays a whole capture, and stores the state now and then.

use std::io;

use hmtt_capture::Capture;

use super::feed::Feed;
use super::first_pass::CHUNK_CHANGES;
use super::store::Store;
use super::summary::{Checkpoint, Summary};
use crate::align::Alignment;
use crate::attribute::{Annotator, Filter, Stretch};
use crate::read::each_bus_block;
use crate::replay::State;

/// Work is counted in records that are passed over. A change takes about as long as this many.
const WORK_OF_A_CHANGE: u64 = 12;
/// A smaller capture is replayed from its start in a second or two, and gets only late checkpoints.
const LEAST_WORK: u64 = 1 << 27;
/// Checkpoints are at least this much work apart, and this much for each entry that they have.
const SPACING: u64 = 1 << 22;
const SPACING_FOR_AN_ENTRY: u64 = 24;

struct Taker<'a> {
    store: &'a mut Store,
    spacing: Option<u64>,
    taken: Vec<Checkpoint>,
    last_work: u64,
    due: u64,
}

impl Taker<'_> {
    fn offer(&mut self, state: &State, block: usize, at: u64, work: u64) -> io::Result<()> {
        if work < self.due {
            return Ok(());
        }
        let fitting = || SPACING.max(SPACING_FOR_AN_ENTRY * state.len() as u64);
        let distance = self.spacing.unwrap_or_else(fitting);
        if work >= self.last_work + distance {
            let (state, objects) = (self.store.put(state)?, self.store.put(&state.objects)?);
            self.taken.push(Checkpoint { block, at, state, objects });
            self.last_work = work;
        }
        self.due = self.last_work + distance;
        Ok(())
    }
}

pub(super) fn take(
    capture: &Capture,
    store: &mut Store,
    summary: &Summary,
    spacing: Option<u64>,
) -> io::Result<Vec<Checkpoint>> {
    let alignment = Alignment::of(capture);
    // Without evictions, records change no state.
    let blocks = if alignment == Alignment::ByMarkers { capture.bus_blocks() } else { &[] };
    let chunk_work = CHUNK_CHANGES as u64 * WORK_OF_A_CHANGE;
    let records: u64 = blocks.iter().map(|block| u64::from(block.count)).sum();
    if records + summary.changes.len() as u64 * chunk_work < spacing.unwrap_or(LEAST_WORK) {
        return Ok(Vec::new());
    }
    let has_objects = summary.catalogue.object_count() > 0;
    let state = State::new(alignment, capture.manifest().cycle_ns, has_objects);
    let mut annotator = Annotator::new(state, alignment, &Filter::default(), 0..0)?;
    let reading = store.try_clone()?;
    let mut feed = Feed::new(summary, 0, has_objects, Box::new(|extent| reading.get(extent)));
    let due = spacing.unwrap_or(SPACING);
    let (mut taker, mut reached) =
        (Taker { store, spacing, taken: Vec::new(), last_work: 0, due }, 0);

    let has_spare_thread = rayon::current_num_threads() > 1;
    each_bus_block(capture, 0..blocks.len(), has_spare_thread, |number, records| {
        // Damage was counted in the first pass.
        let Ok(records @ [_, ..]) = records else { return Ok(()) };
        let block = &blocks[number];
        annotator.pass_over(Stretch::new(records, block.first), &mut feed);
        reached = block.end.max(reached);
        let chunks = (summary.changes.len() - feed.unread_chunks()) as u64;
        let work = block.first + u64::from(block.count) + chunks * chunk_work;
        taker.offer(&annotator.state, number + 1, reached.saturating_add(1), work)
    })?;
    if alignment != Alignment::ByMarkers {
        for (number, chunk) in (1..).zip(&summary.changes) {
            annotator.catch_up(chunk.last, &mut feed);
            taker.offer(&annotator.state, 0, chunk.last.saturating_add(1), number * chunk_work)?;
        }
    }
    if feed.has_failed { Err(io::Error::other("it cannot be read back")) } else { Ok(taker.taken) }
}
