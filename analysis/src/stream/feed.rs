//! Annotates on a thread of its own, so that the analyses have the other core to themselves.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{mem, thread};

use hmtt_annotate::{self as annotate, Class, Item, Needs, Placed, Trace, Trust};

use super::{Access, Owners};
use crate::Error;

/// How many accesses or events go to the other thread at once, and how many such parcels may wait.
const PARCEL: usize = 1 << 12;
const WAITING: usize = 8;

pub(super) enum Piece<'a> {
    Accesses(&'a [Access]),
    Event(&'a Placed),
}

#[derive(Default)]
struct Parcel {
    accesses: Vec<Access>,
    /// Each with the number of accesses before it.
    events: Vec<(usize, Placed)>,
}

pub(super) fn run<'a>(
    trace: &'a Trace,
    events: bool,
    mut take: impl FnMut(Piece),
) -> Result<(Trust, Owners<'a>), Error> {
    let (full, parcels) = mpsc::sync_channel::<Parcel>(WAITING);
    let (emptied, spare) = mpsc::channel();
    thread::scope(|scope| {
        let packer = scope.spawn(move || pack(trace, events, &full, &spare));
        for mut parcel in parcels {
            let mut done = 0;
            for (before, placed) in parcel.events.drain(..) {
                take(Piece::Accesses(&parcel.accesses[mem::replace(&mut done, before)..before]));
                take(Piece::Event(&placed));
            }
            take(Piece::Accesses(&parcel.accesses[done..]));
            parcel.accesses.clear();
            let _ = emptied.send(parcel);
        }
        packer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn pack<'a>(
    trace: &'a Trace,
    events: bool,
    full: &SyncSender<Parcel>,
    spare: &Receiver<Parcel>,
) -> Result<(Trust, Owners<'a>), Error> {
    let (mut owners, mut parcel) = (Owners::new(trace.catalogue()), Parcel::default());
    let trust = trace.visit(Needs { objects: true, events, unselected: true }, |batch| {
        for item in batch.items() {
            match item {
                Item::Accesses(accesses) => {
                    compact(trace, accesses, &mut owners, &mut parcel.accesses)
                }
                Item::Event(placed) => parcel.events.push((parcel.accesses.len(), placed.clone())),
            }
        }
        if parcel.accesses.len() + parcel.events.len() >= PARCEL {
            // Only a panic closes the other end.
            let _ = full.send(mem::replace(&mut parcel, spare.try_recv().unwrap_or_default()));
        }
        Ok::<_, Error>(())
    })?;
    let _ = full.send(parcel);
    Ok((trust, owners))
}

fn compact(
    trace: &Trace,
    accesses: &[annotate::Access],
    owners: &mut Owners,
    out: &mut Vec<Access>,
) {
    let first_cycle = trace.span().start;
    let (start, ns_per_cycle) = (trace.nanos(first_cycle), trace.ns_per_cycle());
    let place = |it: &annotate::Access| {
        (it.class, it.source, it.unsure, it.process, it.mapping, it.object, it.site)
    };
    for run in
        accesses.chunk_by(|a, b| place(a) == place(b)).filter(|run| run[0].class != Class::Tracer)
    {
        let (owner, process) = owners.of(&run[0]);
        out.extend(run.iter().map(|access| {
            let cycles = access.cycle().0.saturating_sub(first_cycle.0);
            Access {
                time: start + (cycles as i64 as f64 * ns_per_cycle) as i64 as u64,
                paddr: access.paddr(),
                vaddr: access.vaddr().unwrap_or_default(),
                owner,
                process,
                thread: access.thread,
                op: access.op(),
                origin: access.source,
                selected: access.selected,
            }
        }));
    }
}
