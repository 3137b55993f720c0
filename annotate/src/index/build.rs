//! The passes that make an index: one aligns and compiles the events, one takes the snapshots.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use hmtt_capture::{Capture, CardKind, Damage};
use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;
use rayon::prelude::*;

use super::store::Store;
use super::{Chunk, Feed, FrameFilter, Snapshot, Summary};
use crate::Trust;
use crate::align::{Aligner, Place, Sightings, Supply, Ties, Want};
use crate::compile::{Compiler, MAX_LOOK_AHEAD, Placement};
use crate::engine::{Engine, Ignore, STRETCH};
use crate::object_table::ObjectTable;

const CHUNK_CHANGES: usize = 1 << 13;
/// How many bus blocks, and event blocks, are decoded at once.
const BUS_BLOCKS: usize = 16;
const EVENT_BLOCKS: usize = 4;
/// Snapshots are at least this many records apart, and this many for each entry that they have.
const SPACING: u64 = 1 << 22;
const RECORDS_PER_ENTRY: u64 = 24;
/// Replaying a change takes about as long as this many records.
const RECORDS_PER_CHANGE: u64 = 12;

impl Ties {
    pub fn of(capture: &Capture) -> Self {
        match capture.manifest().card {
            CardKind::Classic | CardKind::Samples => Self::Indices,
            _ if capture.bus_blocks().is_empty() => Self::Nothing,
            _ => Self::Markers,
        }
    }
}

pub(super) fn build(
    capture: &Capture,
    store: &mut Store,
    objects: ObjectTable,
    is_kept: bool,
    spacing: Option<u64>,
) -> io::Result<Summary> {
    let (ties, manifest) = (Ties::of(capture), capture.manifest());
    let horizon = match ties {
        Ties::Indices => 0,
        _ => (2.0 * MAX_LOOK_AHEAD.as_nanos() as f64 / manifest.cycle_ns) as u64,
    };
    let mut compiler = Compiler::new(ties, manifest.cycle_ns);
    compiler.catalogue.objects = objects;
    let (summary, blocks, placements) = Default::default();
    let mut output = Output {
        store,
        compiler,
        summary,
        blocks,
        placements,
        horizon,
        threshold: 0,
        result: Ok(()),
    };
    let aligner = align(capture, ties, &mut output);
    let mut summary = output.finish()?;

    let counted = &summary.trust;
    summary.trust = Trust {
        lost_events: counted.lost_events.saturating_add(capture.lost_events()),
        lost_records: counted.lost_records.saturating_add(capture.lost_records()),
        unfollowed_processes: counted.unfollowed_processes,
        finished: manifest.finished,
        memory_seen: manifest.share_seen,
        modelled: matches!(manifest.card, CardKind::Virtual { .. }),
        sampled: manifest.card == CardKind::Samples,
        ..aligner.trust()
    };
    if ties == Ties::Markers && summary.trust.markers == 0 {
        summary
            .catalogue
            .notice("No marker on the bus matches an event, so no access has an owner.");
    } else if (aligner.ns_per_cycle() / manifest.cycle_ns - 1.0).abs() > 0.02 {
        summary.catalogue.notice(&format!(
            "By the kernel's clock a bus cycle lasts {:.4} ns. Times are given for the stated {} ns.",
            aligner.ns_per_cycle(),
            manifest.cycle_ns
        ));
    }
    // Without evictions a thread gets to its start by replaying changes, which is quick enough once.
    if is_kept || ties == Ties::Markers {
        summary.snapshots = take_snapshots(capture, store, &summary, spacing)?;
    }
    Ok(summary)
}

fn next_blocks(blocks: &mut Range<usize>, count: usize) -> Range<usize> {
    let start = blocks.start;
    blocks.start = blocks.end.min(start + count);
    start..blocks.start
}

fn align(capture: &Capture, ties: Ties, output: &mut Output) -> Aligner {
    let mut aligner = Aligner::new(ties, capture.manifest().cycle_ns);
    let mut event_blocks = 0..capture.event_blocks().len();
    let mut bus_blocks = 0..if ties == Ties::Markers { capture.bus_blocks().len() } else { 0 };
    let mut has_gap = false;
    while output.result.is_ok() {
        let (more_events, more_records) = (!event_blocks.is_empty(), !bus_blocks.is_empty());
        let supply = Supply { more_events, more_records, is_live: false };
        match (
            aligner.advance(supply, &mut |event, place| output.take(&event, place)),
            aligner.window,
        ) {
            (Want::Records, Some(window)) => {
                let numbers = next_blocks(&mut bus_blocks, BUS_BLOCKS);
                let start = || (capture.reader(), Vec::new());
                let found = numbers.clone().into_par_iter().with_min_len(4).map_init(
                    start,
                    |(reader, records), number| {
                        reader.bus(number, records)?;
                        Ok(Sightings::find(window, records, capture.bus_blocks()[number].first))
                    },
                );
                for (found, number) in
                    found.collect::<Vec<Result<_, Damage>>>().into_iter().zip(numbers)
                {
                    if found.is_err() || capture.bus_blocks()[number].lost_before > 0 {
                        aligner.lose_records();
                    }
                    match found {
                        Ok(sightings) => aligner.push_sightings(sightings),
                        Err(damage) => {
                            output.summary.trust.lost_records += damage.count;
                            output.summary.damaged_blocks.push(number);
                            output.summary.damage.push(damage.to_string());
                        }
                    }
                }
            }
            // No session has named a window, so there is nothing to look for.
            (Want::Records, None) if !more_events || !aligner.has_room() => bus_blocks = 0..0,
            _ if !more_events => break,
            _ => {
                let numbers = next_blocks(&mut event_blocks, EVENT_BLOCKS);
                let decoded = numbers.clone().into_par_iter().map(|number| {
                    let mut events =
                        Vec::with_capacity(capture.event_blocks()[number].count as usize);
                    capture.reader().events(number, &mut events).map(|()| events)
                });
                for (events, number) in decoded.collect::<Vec<_>>().into_iter().zip(numbers) {
                    has_gap |= events.is_err() || capture.event_blocks()[number].lost_before > 0;
                    match events {
                        Ok(events) if events.is_empty() => {}
                        Ok(events) => {
                            output.blocks.push_back((
                                number,
                                events.len(),
                                std::mem::take(&mut has_gap),
                            ));
                            events.into_iter().for_each(|event| aligner.push_event(event));
                        }
                        Err(damage) => {
                            output.summary.trust.lost_events += damage.count;
                            output.summary.damage.push(damage.to_string());
                        }
                    }
                }
            }
        }
    }
    if has_gap {
        output.compiler.gap();
    }
    aligner
}

struct Output<'a> {
    store: &'a mut Store,
    compiler: Compiler,
    summary: Summary,
    /// The event blocks under way: number, count, and whether events are missing before it.
    blocks: VecDeque<(usize, usize, bool)>,
    placements: Vec<Placement>,
    /// Most changes lie no further than this before their event.
    horizon: u64,
    /// How many changes may gather before the next are stored.
    threshold: usize,
    result: io::Result<()>,
}

impl Output<'_> {
    fn take(&mut self, event: &Event, place: Place) {
        if let Err(error) = self.compile(event, place) {
            self.result = Err(error);
        }
    }

    fn compile(&mut self, event: &Event, place: Place) -> io::Result<()> {
        let Some(&(number, count, has_gap)) = self.blocks.front() else { return Ok(()) };
        if has_gap && self.placements.is_empty() {
            self.compiler.gap();
        }
        self.placements.push(self.compiler.compile(event, place)?);
        if self.placements.len() == count {
            let (first, last) = (self.placements[0].place.cycle, place.cycle);
            let extent = self.store.put(&self.placements)?;
            self.summary.placements.push((number, Chunk { extent, first, last }));
            self.placements.clear();
            self.blocks.pop_front();
        }
        if self.compiler.pending() >= self.threshold + CHUNK_CHANGES {
            self.store_changes(self.compiler.reached().saturating_sub(self.horizon))?;
            self.threshold = 2 * self.compiler.pending();
        }
        Ok(())
    }

    fn store_changes(&mut self, last: u64) -> io::Result<()> {
        let taken = self.compiler.take(last);
        let stored = self.summary.changes.last().map_or(0, |chunk| chunk.last);
        let changes = taken.as_slice();
        let (late, changes) = changes.split_at(changes.partition_point(|timed| timed.at < stored));
        self.summary.late.extend(late);
        for chunk in changes.chunks(CHUNK_CHANGES) {
            let (first, last) = (chunk[0].at, chunk[chunk.len() - 1].at);
            self.summary.changes.push(Chunk { extent: self.store.put(chunk)?, first, last });
            self.summary.filters.push(self.store.put(&FrameFilter::of(chunk))?);
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<Summary> {
        std::mem::replace(&mut self.result, Ok(()))?;
        self.compiler.finish();
        self.store_changes(u64::MAX)?;
        self.summary.late.sort_by_key(|timed| timed.at);
        let trust = &mut self.summary.trust;
        trust.lost_events = trust.lost_events.saturating_add(self.compiler.lost_events);
        trust.unfollowed_processes = self.compiler.unfollowed_processes;
        Ok(Summary { catalogue: self.compiler.catalogue, ..self.summary })
    }
}

fn take_snapshots(
    capture: &Capture,
    store: &mut Store,
    summary: &Summary,
    spacing: Option<u64>,
) -> io::Result<Vec<Snapshot>> {
    let (ties, catalogue) = (Ties::of(capture), &summary.catalogue);
    let blocks = if ties == Ties::Markers { capture.bus_blocks() } else { &[] };
    let chunk_work = CHUNK_CHANGES as u64 * RECORDS_PER_CHANGE;
    let records: u64 = blocks.iter().map(|block| u64::from(block.count)).sum();
    if records + summary.changes.len() as u64 * chunk_work < spacing.unwrap_or(SPACING) {
        return Ok(Vec::new());
    }
    let mut engine = Engine::new(ties, capture.manifest().cycle_ns, catalogue.object_count() > 0);
    engine.set_window(catalogue.session().and_then(|session| session.window));
    let reading = store.try_clone()?;
    let mut feed = Feed::new(&reading, summary, 0);
    let (mut snapshots, mut last_work, mut due) = (Vec::new(), 0, spacing.unwrap_or(SPACING));
    let mut offer = |engine: &Engine, block, at, work: u64| {
        if work >= due {
            let distance =
                spacing.unwrap_or_else(|| SPACING.max(RECORDS_PER_ENTRY * engine.size() as u64));
            if work >= last_work + distance {
                let (state, objects) = (store.put(&engine.state)?, store.put(&engine.objects)?);
                snapshots.push(Snapshot { block, at, state, objects });
                last_work = work;
            }
            due = last_work + distance;
        }
        io::Result::Ok(())
    };

    let (mut numbers, mut reached) = (0..blocks.len(), 0);
    let decode = |numbers: Range<usize>| -> Vec<(usize, Vec<BusRecord>)> {
        let decoded = numbers.into_par_iter().with_min_len(2).map_init(
            || capture.reader(),
            |reader, number| {
                let mut records = Vec::new();
                // Damage was counted in the first pass, and leaves no records.
                reader.bus(number, &mut records).ok();
                (number, records)
            },
        );
        decoded.collect()
    };
    let mut decoded: Vec<(usize, Vec<BusRecord>)> = Vec::new();
    while !(decoded.is_empty() && numbers.is_empty()) {
        let (now, next) = (std::mem::take(&mut decoded), next_blocks(&mut numbers, BUS_BLOCKS / 2));
        let annotate = || {
            for (number, records) in now.into_iter().filter(|(_, records)| !records.is_empty()) {
                for stretch in records.chunks(STRETCH) {
                    engine.annotate(stretch, 0, &mut feed, &mut Ignore);
                }
                let block = &blocks[number];
                reached = block.end.max(reached);
                let chunks = summary.changes.len() - feed.chunks.len();
                offer(
                    &engine,
                    number + 1,
                    reached + 1,
                    block.first + u64::from(block.count) + chunks as u64 * chunk_work,
                )?;
            }
            io::Result::Ok(())
        };
        let result;
        (result, decoded) = rayon::join(annotate, || decode(next));
        result?;
    }
    if ties != Ties::Markers {
        for (number, chunk) in (1..).zip(&summary.changes) {
            engine.catch_up(chunk.last, &mut feed);
            offer(&engine, 0, chunk.last.saturating_add(1), number * chunk_work)?;
        }
    }
    if feed.has_failed { Err(io::Error::other("it cannot be read back")) } else { Ok(snapshots) }
}
