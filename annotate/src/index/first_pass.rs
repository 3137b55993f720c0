//! Aligns and compiles all events, and stores their changes and their places.

use std::io;
use std::mem;
use std::sync::mpsc;
use std::thread;

use hmtt_capture::Capture;

use super::frame_filter::FrameFilter;
use super::store::Store;
use super::summary::{Chunk, Summary};
use crate::align::{Alignment, Supply, Want};
use crate::compile::{Intake, MAX_LOOK_AHEAD, Placement, Timed};
use crate::names::{Catalogue, ObjectTable};

pub(super) const CHUNK_CHANGES: usize = 1 << 13;
/// For each thread, how many blocks of each stream are decoded at once.
const BUS_BLOCKS: usize = 16;
const EVENT_BLOCKS: usize = 2;
const WAITING_PARTS: usize = 8;

/// What is ready to be stored.
enum Part {
    /// In order, though the first may precede changes of an earlier part.
    Changes(Vec<Timed>),
    /// Those of the event block with this number.
    Placements(usize, Vec<Placement>),
}

pub(super) fn run(
    capture: &Capture,
    store: &mut Store,
    objects: ObjectTable,
) -> io::Result<Summary> {
    let alignment = Alignment::of(capture);
    let mut intake = Intake::new(capture, alignment, Catalogue::new(objects));
    let mut summary = Summary::default();
    let mut keep = |part| keep(part, store, &mut summary);
    if rayon::current_num_threads() == 1 {
        compile(capture, &mut intake, &mut keep)?;
    } else {
        // Storing takes about as long as compiling, which only one thread can do.
        thread::scope(|scope| {
            let (ready, parts) = mpsc::sync_channel(WAITING_PARTS);
            let keeper = scope.spawn(|| parts.into_iter().try_for_each(keep));
            let compiled = compile(capture, &mut intake, &mut move |part| {
                ready.send(part).map_err(io::Error::other)
            });
            keeper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(compiled)
        })?;
    }
    summary.late.sort_by_key(|timed| timed.at);
    summary.trust = intake.trust(capture);
    summary.pauses = intake.pauses(capture);
    summary.losses = intake.streams.losses;
    summary.catalogue = mem::take(intake.compiler.catalogue_mut());

    let (stated, measured) = (capture.manifest().cycle_ns, intake.aligner.ns_per_cycle());
    if alignment == Alignment::ByMarkers && summary.trust.markers == 0 {
        let notice = "No marker on the bus matches an event, so no access has an owner.";
        summary.catalogue.notice(notice);
    } else if (measured / stated - 1.0).abs() > 0.02 {
        summary.catalogue.notice(&format!(
            "By the kernel's clock a bus cycle lasts {measured:.4} ns. Times are given for the stated {stated} ns."
        ));
    }
    Ok(summary)
}

fn compile(
    capture: &Capture,
    intake: &mut Intake,
    hand_over: &mut dyn FnMut(Part) -> io::Result<()>,
) -> io::Result<()> {
    let (alignment, threads) = (Alignment::of(capture), rayon::current_num_threads());
    // Most changes lie no further than this before their event.
    let horizon = match alignment {
        Alignment::ByIndices => 0,
        _ => (2.0 * MAX_LOOK_AHEAD.as_nanos() as f64 / capture.manifest().cycle_ns) as u64,
    };
    let mut seeks_markers = alignment == Alignment::ByMarkers;
    let (mut placements, mut hand_over_at) = (Vec::new(), CHUNK_CHANGES);
    loop {
        let more_events = intake.streams.has_unread_events(capture);
        let more_records = seeks_markers && !intake.streams.unread_bus(capture).is_empty();
        let supply = Supply { more_events, more_records, is_live: false };
        let want = intake.advance(supply, |compiler, compiled| {
            placements.push(compiled.placement);
            if let Some(number) = compiled.ends_block {
                let next = Vec::with_capacity(placements.len());
                hand_over(Part::Placements(number, mem::replace(&mut placements, next)))?;
            }
            if compiler.pending().len() >= hand_over_at {
                hand_over(Part::Changes(
                    compiler.take(compiler.reached().saturating_sub(horizon)),
                ))?;
                hand_over_at = CHUNK_CHANGES + 2 * compiler.pending().len();
            }
            Ok(())
        })?;
        match (want, intake.aligner.window) {
            (Want::Records, Some(_)) => _ = intake.read_bus(capture, BUS_BLOCKS * threads, |_| ()),
            // No session has named a window, so there is nothing to look for.
            (Want::Records, None) if !more_events || !intake.aligner.has_room() => {
                seeks_markers = false;
            }
            _ if more_events => intake.read_events(capture, EVENT_BLOCKS * threads),
            _ => break,
        }
    }
    intake.interrupt();
    hand_over(Part::Changes(intake.compiler.take(u64::MAX)))
}

fn keep(part: Part, store: &mut Store, summary: &mut Summary) -> io::Result<()> {
    match part {
        Part::Placements(number, all) => {
            let (first, last) = (all[0].place.cycle, all[all.len() - 1].place.cycle);
            summary.placements.push((number, Chunk { extent: store.put(&all)?, first, last }));
        }
        Part::Changes(all) => {
            let stored = summary.changes.last().map_or(0, |chunk| chunk.last);
            let (late, timely) = all.split_at(all.partition_point(|timed| timed.at < stored));
            summary.late.extend(late);
            for chunk in timely.chunks(CHUNK_CHANGES) {
                let (first, last) = (chunk[0].at, chunk[chunk.len() - 1].at);
                summary.changes.push(Chunk { extent: store.put(chunk)?, first, last });
                summary.filters.push(store.put(&FrameFilter::of(chunk))?);
            }
        }
    }
    Ok(())
}
