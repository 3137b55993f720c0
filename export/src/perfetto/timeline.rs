//! Regions, waits, DMA, power, losses, and arrows from sends to receives.

use std::collections::BTreeSet;
use std::io;

use hmtt_annotate::{Placed, ThreadId, Trace};
use hmtt_protocol::PhysAddr;
use hmtt_protocol::event::{
    Body, DmaAction, DmaDirection, KernelEvent, LockKind, MeasurementEvent, ProgramEvent,
};
use rustc_hash::FxHashMap;

use super::schema::TrackEvent;
use super::slices::Slices;
use super::tracks::{Track, Tracks, stable_id};
use crate::error::Result;

/// Writes the events of the time range. What is open at its ends is cut there.
pub fn write<'a, 'b>(trace: &'a Trace, tracks: Tracks<'a, 'b>) -> Result<Tracks<'a, 'b>> {
    let [start, end] = [trace.span().start, trace.span().end].map(|cycle| trace.nanos(cycle));
    let slices = Slices::new(tracks, start);
    let mut timeline = Timeline { trace, slices, devices: FxHashMap::default() };
    for placed in trace.earlier_events() {
        timeline.event(&placed?)?;
    }
    timeline.slices.start()?;
    for placed in trace.events() {
        timeline.event(&placed?)?;
    }
    timeline.slices.end_all(end, |_| true)?;
    Ok(timeline.slices.tracks)
}

struct Timeline<'a, 'b> {
    trace: &'a Trace,
    slices: Slices<'a, 'b>,
    devices: FxHashMap<u32, Lanes>,
}

impl Timeline<'_, '_> {
    fn event(&mut self, placed: &Placed) -> io::Result<()> {
        let now = self.trace.nanos(placed.cycle);
        let is_chosen =
            |id| self.trace.filter().selects_process(self.trace.catalogue().process(id));
        let thread = placed.thread.filter(|_| placed.process.is_some_and(is_chosen));
        let loss = |count| TrackEvent::instant("loss").number("events", count);
        match (&placed.event.body, thread) {
            (Body::Kernel(KernelEvent::Loss { count, .. }), _) => {
                self.slices.point(Track::Trust, now, loss(*count))
            }
            (Body::Program(ProgramEvent::Loss { count, .. }), _) => {
                // Which of its regions and calls are still open is unknown from here on.
                self.end_process(placed, now)?;
                self.slices.point(Track::Trust, now, loss(*count))
            }
            (Body::Kernel(KernelEvent::ProcessEnd { .. }), _) => self.end_process(placed, now),
            (&Body::Kernel(KernelEvent::Dma { action, device, direction, paddr, size }), _) => {
                let lanes = self.devices.entry(device).or_default();
                let track = |lane| Track::Dma { device, lane };
                match action {
                    DmaAction::SyncForCpu | DmaAction::SyncForDevice => Ok(()),
                    DmaAction::Unmap | DmaAction::FreeCoherent => lanes
                        .release(paddr)
                        .map_or(Ok(()), |lane| self.slices.end(track(lane), now)),
                    DmaAction::Map | DmaAction::AllocCoherent => {
                        let begin = TrackEvent::begin(buffer_name(action, direction));
                        let begin = begin.address("paddr", paddr.0).number("bytes", size);
                        self.slices.begin(track(lanes.take(paddr)), now, begin)
                    }
                }
            }
            (Body::Measurement(MeasurementEvent::Energy { domain, microjoules }), _) => {
                let span = placed.event.span.0.max(1);
                let watts = TrackEvent::counter(*microjoules as f64 * 1e3 / span as f64);
                self.slices.point(Track::Power(domain.clone()), now.saturating_sub(span), watts)
            }
            (&Body::Kernel(KernelEvent::FutexWait { vaddr, wait_ns, waker }), Some(thread)) => {
                let begin = TrackEvent::begin(&format!("futex {vaddr}")).thread("woken by", waker);
                self.slices.wait(Track::Beside(thread, "Futex waits"), now, wait_ns, begin)
            }
            (Body::Program(event), Some(thread)) => self.program(event, thread, now),
            _ => Ok(()),
        }
    }

    fn end_process(&mut self, placed: &Placed, now: u64) -> io::Result<()> {
        self.slices.end_all(now, |track| match track {
            Track::Thread(thread) | Track::Beside(thread, _) => {
                Some(self.trace.catalogue().thread(*thread).process) == placed.process
            }
            _ => false,
        })
    }

    fn program(&mut self, event: &ProgramEvent, thread: ThreadId, now: u64) -> io::Result<()> {
        let (names, slices) = (self.trace.catalogue(), &mut self.slices);
        let (own, functions) = (Track::Thread(thread), Track::Beside(thread, "Functions"));
        let transfer = |verb: &str, channel, message, bytes| {
            let channel = names.name(channel);
            let instant = TrackEvent::instant(&format!("{verb} {channel}"));
            let flow = stable_id((channel, message));
            (instant.number("message", message).number("bytes", bytes), Some(flow))
        };
        match *event {
            ProgramEvent::RegionBegin { name } => {
                slices.begin(own, now, TrackEvent::begin(names.name(name)))
            }
            ProgramEvent::RegionEnd => slices.end(own, now),
            ProgramEvent::FunctionEnter { function } => {
                let frame = names.stack(function).and_then(|stack| stack.frames.first());
                let name = frame.and_then(|frame| frame.function.clone());
                let name = name.unwrap_or_else(|| names.stack_name(function));
                slices.begin(functions, now, TrackEvent::begin(&name))
            }
            ProgramEvent::FunctionExit => slices.end(functions, now),
            ProgramEvent::Tag { value } => {
                slices.point(own, now, TrackEvent::instant("tag").number("value", value))
            }
            ProgramEvent::Send { channel, message, bytes } => {
                let (instant, flow_ids) = transfer("send", channel, message, bytes);
                slices.point(own, now, TrackEvent { flow_ids, ..instant })
            }
            ProgramEvent::Receive { channel, message, bytes } => {
                let (instant, terminating_flow_ids) = transfer("receive", channel, message, bytes);
                slices.point(own, now, TrackEvent { terminating_flow_ids, ..instant })
            }
            ProgramEvent::Lock { vaddr, kind, wait_ns: wait_ns @ 1.., holder, stack } => {
                let begin = TrackEvent::begin(&format!("{} {vaddr}", lock_name(kind)));
                let begin = begin.text("site", names.stack_name(stack)).thread("holder", holder);
                slices.wait(Track::Beside(thread, "Lock waits"), now, wait_ns, begin)
            }
            _ => Ok(()),
        }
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
