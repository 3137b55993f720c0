//! Annotates on a thread of its own, so that the analyses have the other core to themselves.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{mem, thread};

use hmtt_annotate::{self as annotate, Class, Needs, Placed, Trace, Trust};
use hmtt_protocol::{BusRecord, PAGE_SIZE, VirtAddr};

use super::{Bursts, Common, Owners, Process, Touch};
use crate::Error;

/// How many accesses or events go to the other thread at once, and how many such parcels may wait.
const PARCEL: usize = 1 << 14;
const WAITING: usize = 8;
/// Few enough bursts that what an analysis prefetches for them stays in the processor's cache.
const CHUNK: usize = 32;

pub(super) enum Piece<'a> {
    Bursts(Bursts<'a>),
    Event(&'a Placed),
}

#[derive(Default)]
struct Parcel {
    commons: Vec<Common>,
    touches: Vec<Touch>,
    /// Each with the number of bursts before it.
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
            parcel.unpack(&mut take);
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
    let first_cycle = trace.span().start;
    let (start, ns_per_cycle) = (trace.nanos(first_cycle), trace.ns_per_cycle());
    let time = move |record: &BusRecord| {
        let cycles = record.cycle.0.saturating_sub(first_cycle.0);
        start + (cycles as i64 as f64 * ns_per_cycle) as i64 as u64
    };
    let trust = trace.visit(Needs { events, ..Needs::OBJECTS }, |batch| {
        batch.every_access().for_each(|access| parcel.add(access, &mut owners, time));
        parcel.events.extend(batch.events.iter().map(|it| (parcel.commons.len(), it.clone())));
        if parcel.touches.len() + parcel.events.len() >= PARCEL {
            // Only a panic closes the other end.
            let _ = full.send(mem::replace(&mut parcel, spare.try_recv().unwrap_or_default()));
        }
        Ok::<_, Error>(())
    })?;
    let _ = full.send(parcel);
    Ok((trust, owners))
}

impl Parcel {
    #[inline]
    fn add(
        &mut self,
        access: annotate::Access,
        owners: &mut Owners,
        time: impl Fn(&BusRecord) -> u64,
    ) {
        if access.class == Class::Tracer {
            return;
        }
        let (owner, owners_process) = owners.of(&access);
        let process = match access.class {
            Class::Attributed => Process::of(access.process),
            _ => owners_process,
        };
        self.commons.push(Common {
            frame: access.paddr().frame(),
            page: access.vaddr().map(|vaddr| VirtAddr(vaddr.0 & !(PAGE_SIZE - 1))),
            owner,
            process,
            reader: access.thread,
            origin: access.source,
            selected: access.selected,
            writes: u64::from(access.op() == hmtt_protocol::Op::Write),
            count: 1,
        });
        let touch = |record: &BusRecord| Touch::new(time(record), record.address(), record.op());
        self.touches.push(touch(&access.record));
    }

    /// Leaves it empty.
    fn unpack(&mut self, take: &mut impl FnMut(Piece)) {
        let (mut bursts, mut done) = (Bursts { commons: &self.commons, touches: &self.touches }, 0);
        let events = self.events.iter().map(|(before, placed)| (*before, Some(placed)));
        for (before, placed) in events.chain([(self.commons.len(), None)]) {
            while done < before {
                let count = CHUNK.min(before - done);
                take(Piece::Bursts(bursts.split_off(count)));
                done += count;
            }
            placed.into_iter().for_each(|placed| take(Piece::Event(placed)));
        }
        self.commons.clear();
        self.touches.clear();
        self.events.clear();
    }
}
