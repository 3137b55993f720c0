//! Writes events onto tracks, and describes each track before its first event.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use hmtt_annotate::{Catalogue, ProcessId, ThreadId};
use hmtt_protocol::Op;
use rustc_hash::FxHashMap;

use super::schema::{
    CounterDescriptor, PACKET_FIELD, ProcessDescriptor, ThreadDescriptor, TracePacket,
    TrackDescriptor, TrackEvent,
};
use crate::job::Stream;

/// Slices of one track must nest, so those that need not have a track each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Track {
    /// Holds the tracks that belong to no process.
    Machine,
    /// Losses, and the figures of the whole.
    Trust,
    Power(String),
    /// A device has as many lanes as it ever has buffers at once.
    Dma {
        device: u32,
        lane: usize,
    },
    Process(ProcessId),
    /// Of the whole bus, or of one process.
    Bandwidth(Option<ProcessId>, Op),
    /// Regions, tags, sends and receives.
    Thread(ThreadId),
    Beside(ThreadId, &'static str),
    /// When the program had the card paused.
    Pauses,
}

pub struct Tracks<'a, 'b> {
    out: &'a mut Stream<'b>,
    catalogue: &'a Catalogue,
    described: FxHashMap<Track, u64>,
    bytes: Vec<u8>,
}

/// The same in every shard, so that their files can be joined.
pub fn stable_id(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

impl<'a, 'b> Tracks<'a, 'b> {
    pub fn new(out: &'a mut Stream<'b>, catalogue: &'a Catalogue) -> Self {
        Self { out, catalogue, described: FxHashMap::default(), bytes: Vec::new() }
    }

    pub fn write(&mut self, track: Track, nanos: u64, event: TrackEvent) -> io::Result<()> {
        let track_event = Some(TrackEvent { track_uuid: self.uuid(track)?, ..event });
        self.packet(TracePacket { timestamp: Some(nanos), track_event, ..TracePacket::default() })
    }

    fn uuid(&mut self, track: Track) -> io::Result<u64> {
        if let Some(uuid) = self.described.get(&track) {
            return Ok(*uuid);
        }
        let uuid = stable_id(&track);
        let (parent, descriptor) = self.describe(&track);
        let parent_uuid = parent.map(|parent| self.uuid(parent)).transpose()?;
        let track_descriptor = Some(TrackDescriptor { uuid, parent_uuid, ..descriptor });
        self.packet(TracePacket { track_descriptor, ..TracePacket::default() })?;
        self.described.insert(track, uuid);
        Ok(uuid)
    }

    fn describe(&self, track: &Track) -> (Option<Track>, TrackDescriptor) {
        let plain = TrackDescriptor::default;
        let named = |name: &str| TrackDescriptor { name: Some(name.into()), ..plain() };
        let counter = |name: &str, unit: &str| TrackDescriptor {
            counter: Some(CounterDescriptor { unit_name: unit.into() }),
            ..named(name)
        };
        let machine = Some(Track::Machine);
        match *track {
            Track::Machine => (None, named("Memory bus")),
            Track::Trust => (machine, named("Trust")),
            Track::Pauses => (machine, named("Card")),
            Track::Power(ref domain) => (machine, counter(&format!("Power {domain}"), "W")),
            Track::Dma { device, .. } => {
                let name = self.catalogue.device(device).unwrap_or("unnamed device");
                (machine, named(&format!("DMA {name}")))
            }
            Track::Process(id) => {
                let process = self.catalogue.process(id);
                let (pid, process_name) = (process.pid.cast_signed(), Some(process.name.clone()));
                (
                    None,
                    TrackDescriptor {
                        process: Some(ProcessDescriptor { pid, process_name }),
                        ..plain()
                    },
                )
            }
            Track::Bandwidth(process, op) => {
                let name = if op == Op::Read { "DRAM reads" } else { "DRAM writes" };
                (process.map(Track::Process).or(machine), counter(name, "MB/s"))
            }
            Track::Thread(id) => {
                let thread = self.catalogue.thread(id);
                let descriptor = ThreadDescriptor {
                    pid: self.catalogue.process(thread.process).pid.cast_signed(),
                    tid: thread.tid.into(),
                    thread_name: Some(thread.name.clone()),
                };
                (
                    Some(Track::Process(thread.process)),
                    TrackDescriptor { thread: Some(descriptor), ..plain() },
                )
            }
            Track::Beside(thread, name) => (Some(Track::Thread(thread)), named(name)),
        }
    }

    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        self.bytes.clear();
        prost::encoding::message::encode(PACKET_FIELD, &packet, &mut self.bytes);
        self.out.write_all(&self.bytes)
    }
}
