//! A timeline for Perfetto: bandwidth, regions, waits, DMA, and arrows from sends to receives.

mod bandwidth;
mod schema;
mod tracks;

use std::collections::BTreeSet;
use std::io;

use hmtt_annotate::{Needs, Placed, ThreadId, Trust};
use hmtt_protocol::PhysAddr;
use hmtt_protocol::event::{
    Body, DmaAction, DmaDirection, KernelEvent, LockKind, MeasurementEvent, ProgramEvent,
};
use rustc_hash::FxHashMap;

use crate::{Job, Result, Stream};
use bandwidth::Bandwidth;
use schema::TrackEvent;
use tracks::{Track, Tracks, stable_id};

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let tracks = Tracks::new(out, job.trace.catalogue());
    let mut timeline = Timeline { job, tracks, devices: FxHashMap::default() };
    let mut bandwidth = Bandwidth::new(job.trace, job.options.interval);
    let trust = job.visit(Needs { events: true, ..Needs::default() }, |batch| {
        bandwidth.count(batch.accesses, &mut timeline.tracks)?;
        Ok(batch.events.iter().try_for_each(|placed| timeline.event(placed))?)
    })?;
    bandwidth.finish(&mut timeline.tracks)?;
    Ok(trust)
}

struct Timeline<'a, 'b> {
    job: &'a Job<'a>,
    tracks: Tracks<'a, 'b>,
    devices: FxHashMap<u32, Lanes>,
}

impl Timeline<'_, '_> {
    fn event(&mut self, placed: &Placed) -> io::Result<()> {
        let now = self.job.trace.nanos(placed.cycle);
        let pids = &self.job.options.pids;
        let thread = placed.thread.filter(|_| pids.is_empty() || pids.contains(&placed.event.pid));
        match (&placed.event.body, thread) {
            (
                Body::Kernel(KernelEvent::Loss { count, .. })
                | Body::Program(ProgramEvent::Loss { count }),
                _,
            ) => self.tracks.write(
                Track::Losses,
                now,
                TrackEvent::instant("loss").number("events", *count),
            ),
            (&Body::Kernel(KernelEvent::Dma { action, device, direction, paddr, size }), _) => {
                let lanes = self.devices.entry(device).or_default();
                let (lane, event) = match (action, direction) {
                    (DmaAction::Unmap | DmaAction::FreeCoherent, _) => {
                        (lanes.release(paddr), TrackEvent::end())
                    }
                    (DmaAction::SyncForCpu | DmaAction::SyncForDevice, _) => return Ok(()),
                    _ => {
                        let begin = TrackEvent::begin(buffer_name(action, direction));
                        (
                            Some(lanes.take(paddr)),
                            begin.address("paddr", paddr.0).number("bytes", size),
                        )
                    }
                };
                lane.map_or(Ok(()), |lane| {
                    self.tracks.write(Track::Dma { device, lane }, now, event)
                })
            }
            (Body::Measurement(MeasurementEvent::Energy { domain, microjoules }), _) => {
                let span = placed.event.span.0.max(1);
                let watts = TrackEvent::counter(*microjoules as f64 * 1e3 / span as f64);
                self.tracks.write(Track::Power(domain.clone()), now.saturating_sub(span), watts)
            }
            (&Body::Kernel(KernelEvent::FutexWait { vaddr, wait_ns, waker }), Some(thread)) => {
                let begin = TrackEvent::begin(&format!("futex {vaddr}")).thread("woken by", waker);
                self.wait(Track::Beside(thread, "Futex waits"), now, wait_ns, begin)
            }
            (Body::Program(event), Some(thread)) => self.program(event, thread, now),
            _ => Ok(()),
        }
    }

    fn program(&mut self, event: &ProgramEvent, thread: ThreadId, now: u64) -> io::Result<()> {
        let names = self.job.trace.catalogue();
        let (own, functions) = (Track::Thread(thread), Track::Beside(thread, "Functions"));
        let transfer = |verb: &str, channel, message, bytes| {
            let channel = names.name(channel);
            let instant = TrackEvent::instant(&format!("{verb} {channel}"));
            (
                instant.number("message", message).number("bytes", bytes),
                stable_id((channel, message)),
            )
        };
        let (track, event) = match *event {
            ProgramEvent::RegionBegin { name } => (own, TrackEvent::begin(names.name(name))),
            ProgramEvent::RegionEnd => (own, TrackEvent::end()),
            ProgramEvent::FunctionEnter { function } => {
                let frame = names.stack(function).and_then(|stack| stack.frames.first());
                let name = frame.and_then(|frame| frame.function.clone());
                (functions, TrackEvent::begin(&name.unwrap_or_else(|| names.stack_name(function))))
            }
            ProgramEvent::FunctionExit => (functions, TrackEvent::end()),
            ProgramEvent::Tag { value } => (own, TrackEvent::instant("tag").number("value", value)),
            ProgramEvent::Send { channel, message, bytes } => {
                let (instant, flow) = transfer("send", channel, message, bytes);
                (own, TrackEvent { flow_ids: Some(flow), ..instant })
            }
            ProgramEvent::Receive { channel, message, bytes } => {
                let (instant, flow) = transfer("receive", channel, message, bytes);
                (own, TrackEvent { terminating_flow_ids: Some(flow), ..instant })
            }
            ProgramEvent::Lock { vaddr, kind, wait_ns: wait_ns @ 1.., holder, stack } => {
                let begin = TrackEvent::begin(&format!("{} {vaddr}", lock_name(kind)));
                let begin = begin.text("site", names.stack_name(stack)).thread("holder", holder);
                return self.wait(Track::Beside(thread, "Lock waits"), now, wait_ns, begin);
            }
            _ => return Ok(()),
        };
        self.tracks.write(track, now, event)
    }

    /// A wait is noted when it is over. Perfetto sorts by time.
    fn wait(&mut self, track: Track, end: u64, wait_ns: u64, begin: TrackEvent) -> io::Result<()> {
        self.tracks.write(track.clone(), end.saturating_sub(wait_ns), begin)?;
        self.tracks.write(track, end, TrackEvent::end())
    }
}

fn lock_name(kind: LockKind) -> &'static str {
    match kind {
        LockKind::Mutex => "mutex",
        LockKind::Read => "read lock",
        LockKind::Write => "write lock",
        LockKind::Spin => "spin lock",
        LockKind::Condition => "condition",
    }
}

fn buffer_name(action: DmaAction, direction: DmaDirection) -> &'static str {
    match direction {
        _ if action == DmaAction::AllocCoherent => "coherent",
        DmaDirection::Both => "both ways",
        DmaDirection::ToDevice => "to device",
        DmaDirection::FromDevice => "from device",
    }
}

/// Gives each of a device's live buffers the lowest free lane.
#[derive(Default)]
struct Lanes {
    /// One address may be mapped several times.
    taken: FxHashMap<PhysAddr, Vec<usize>>,
    free: BTreeSet<usize>,
    count: usize,
}

impl Lanes {
    fn take(&mut self, buffer: PhysAddr) -> usize {
        let lane = self.free.pop_first().unwrap_or(self.count);
        self.count = self.count.max(lane + 1);
        self.taken.entry(buffer).or_default().push(lane);
        lane
    }

    fn release(&mut self, buffer: PhysAddr) -> Option<usize> {
        let mut lanes = self.taken.remove(&buffer)?;
        let lane = lanes.remove(0);
        if !lanes.is_empty() {
            self.taken.insert(buffer, lanes);
        }
        self.free.insert(lane);
        Some(lane)
    }
}
