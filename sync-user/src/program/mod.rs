//! Events from inside programs: the daemon's side of the shim and of `hmtt-api`.
//!
//! [`Programs`] hands each thread a ring and turns what it finds there into events. It trusts a
//! ring for nothing but that process's own story. [`Symbolizer`] gives their stacks names, and
//! [`Coverage`] tells which processes are missing.

mod client;
mod clients;
mod clock;
mod counters;
mod coverage;
mod decode;
mod definitions;
mod departures;
mod ring;
mod shim;
mod socket;
mod sources;
mod streams;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, Event, KernelEvent};
use hmtt_ring_abi::{self as abi, Grant, Request};
use rustc_hash::FxHashSet;

pub use crate::names::Symbolizer;
pub use clients::Clients;
pub use coverage::Coverage;
pub use definitions::{next_name_id, next_stack_id};
pub use hmtt_ring_abi::counter::CounterSet;
pub use shim::{SHIM, install_shim};
pub use streams::ThreadMarkers;

use crate::{Source, time};
use client::Client;
use clients::{Admission, Gate};
use clock::Clock;
use decode::Decoder;
use definitions::Definitions;
use departures::Departures;
use ring::{Drops, Ring};
use socket::{Call, Caller, Socket};
use streams::Streams;

/// So that a flood of requests cannot keep the daemon from its other work.
const REQUESTS_PER_POLL: usize = 256;
/// More callers that may be strangers are refused at once.
const MAX_UNDECIDED: usize = 256;
/// Half of the mappings that the kernel lets a process have by default.
const MAX_RINGS: usize = 32_000;

pub struct Settings {
    /// What to preload into spawned commands. `hmtt-api` works without it.
    pub shim: Option<PathBuf>,
    pub exact: Exact,
    pub markers: Option<ThreadMarkers>,
    /// Bytes in each thread's ring, rounded up to a power of two.
    pub buffer: u64,
    /// Whether programs that the daemon did not start can find it.
    pub by_hand: bool,
    /// Where to put a socket that other network namespaces can reach.
    pub socket_folder: Option<PathBuf>,
    pub clients: Clients,
    /// What each thread reads around its regions.
    pub counters: CounterSet,
    /// The `perf_event_open` type of each kind of core, on a hybrid CPU.
    pub core_kinds: Vec<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shim: None,
            exact: Exact::default(),
            markers: None,
            buffer: 512 << 10,
            by_hand: false,
            socket_folder: None,
            clients: Clients::Trusted,
            counters: CounterSet(0),
            core_kinds: counters::core_kinds(),
        }
    }
}

/// Which frequent events get markers of their own. Regions and tags always do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exact {
    pub heap: bool,
    pub locks: bool,
    pub functions: bool,
}

pub struct Programs {
    socket: Socket,
    gate: Gate,
    /// With the time at which each was received.
    undecided: Vec<(Call, Nanos)>,
    shim: Option<PathBuf>,
    /// What every ring is granted.
    terms: Grant,
    core_kinds: Vec<u32>,
    streams: Option<Streams>,
    /// By the number under which `departures` knows them.
    rings: BTreeMap<i32, Client>,
    departures: Departures,
    /// Since the last drain.
    ended_threads: FxHashSet<u32>,
    clock: Clock,
    definitions: Definitions,
    notices: Vec<String>,
    last_poll: Nanos,
    /// No request that is still waiting is older.
    answered_until: Nanos,
}

impl Programs {
    pub fn listen(settings: Settings) -> io::Result<Self> {
        let Settings { shim, exact, markers, buffer, by_hand, counters, .. } = settings;
        let socket = Socket::bind(by_hand, settings.socket_folder.as_deref())?;
        let mut notices = Vec::new();
        if by_hand && socket.name().as_bytes() != abi::DEFAULT_SOCKET.to_bytes() {
            notices.push(format!(
                "another daemon serves programs that are started by hand: \
                 set HMTT_SOCKET={} for those that this one is to record",
                socket.name()
            ));
        }
        let clock = Clock::new();
        let flags = [
            (clock.is_tsc(), Grant::TSC),
            (markers.is_some(), Grant::MARKERS),
            (exact.heap, Grant::EXACT_HEAP),
            (exact.locks, Grant::EXACT_LOCKS),
            (exact.functions, Grant::EXACT_FUNCTIONS),
            (true, Grant::SOURCES),
            (true, counters.0 << Grant::COUNTERS_SHIFT),
        ];
        let words = (buffer / 8).clamp(abi::MIN_RING_WORDS.into(), abi::MAX_RING_WORDS.into());
        let terms = Grant {
            ring_words: words.next_power_of_two() as u32,
            flags: flags.iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum(),
            ..Grant::default()
        };
        Ok(Self {
            socket,
            gate: Gate::new(settings.clients),
            undecided: Vec::new(),
            shim,
            terms,
            core_kinds: settings.core_kinds,
            streams: markers.map(Streams::new),
            rings: BTreeMap::new(),
            departures: Departures::new()?,
            ended_threads: FxHashSet::default(),
            last_poll: clock.latest(),
            answered_until: clock.latest(),
            clock,
            definitions: Definitions::default(),
            notices,
        })
    }

    /// The hooks' records have been read up to `known_until`.
    fn answer_requests(&mut self, known_until: Nanos, events: &mut Vec<Event>) {
        let mut calls = std::mem::take(&mut self.undecided);
        let new = std::iter::from_fn(|| Some((self.socket.receive()?, time::now())));
        let earlier = calls.len();
        calls.extend(new.take(REQUESTS_PER_POLL));
        let has_all = calls.len() - earlier < REQUESTS_PER_POLL;
        for ((caller, request), asked) in calls {
            if request.is_some_and(|it| (it.version, it.wish) == (abi::VERSION, Request::DRAIN)) {
                continue;
            }
            match self.gate.admit(caller.pid, asked, known_until) {
                Admission::Admitted => self.answer(&caller, request, events),
                Admission::Undecided if self.undecided.len() < MAX_UNDECIDED => {
                    self.undecided.push(((caller, request), asked));
                }
                // A stranger leaves no trace in the capture.
                _ => _ = caller.answer(&Grant::default(), None),
            }
        }
        if has_all {
            self.answered_until = self.clock.latest();
        }
    }

    fn answer(&mut self, caller: &Caller, request: Option<Request>, events: &mut Vec<Event>) {
        let (since, now) = (self.answered_until, self.clock.latest());
        let is_late = now.0 - since.0 >= u64::from(abi::PATIENCE_US) * 1000 / 2;
        let outcome = match request {
            Some(Request { version: abi::VERSION, wish, pid, ring }) => match wish {
                Request::RING => self.grant_ring(caller, pid),
                Request::STREAM => self.grant_stream(caller, ring),
                _ => Ok(()),
            },
            _ => Err(io::Error::other("its hmtt-api is newer than this hmtt")),
        };
        let cause = match outcome {
            Err(cause) if cause.kind() != io::ErrorKind::ConnectionRefused => cause.to_string(),
            Err(_) if is_late => "it gave up waiting for the daemon".into(),
            // A caller that has left after a short wait was killed.
            _ => return,
        };
        // If the refusal does not arrive either, the caller gives up by itself.
        caller.answer(&Grant::default(), None).ok();
        self.notices.push(format!("process {} is not fully traced: {cause}", caller.pid));
        if request.is_none_or(|request| request.wish == Request::RING) {
            events.push(decode::unexplained_loss(caller.pid, 1, since, now));
        }
    }

    fn grant_ring(&mut self, caller: &Caller, own_pid: u32) -> io::Result<()> {
        if self.rings.len() >= MAX_RINGS {
            return Err(io::Error::other(format!("{MAX_RINGS} threads are traced already")));
        }
        let (ring, file) = Ring::create(self.terms.ring_words)?;
        let number = self.departures.watch(&file)?;
        ring.tell_core_kinds(&self.core_kinds);
        let decoder = Decoder::new(caller.pid, own_pid);
        let may_command_card = self.gate.may_command_card(caller.user);
        let has_counters = self.terms.flags >> Grant::COUNTERS_SHIFT != 0;
        self.rings.insert(number, Client::new(ring, decoder, may_command_card, has_counters));
        caller.answer(&Grant { ring: number as u64, ..self.terms }, Some(file.as_fd()))
    }

    fn grant_stream(&mut self, caller: &Caller, ring: u64) -> io::Result<()> {
        let decoder = self.rings.get_mut(&(ring as i32)).map(|client| &mut client.decoder);
        let decoder = decoder.filter(|it| it.pid() == caller.pid && it.next_mark.is_none());
        let (Some(decoder), Some(streams)) = (decoder, &mut self.streams) else {
            return Err(io::Error::other("it asked for a marker stream that it cannot have"));
        };
        let (mark, grant) = streams.lend().ok_or_else(|| {
            io::Error::other("the marker window has no stream left, so a thread is placed by time")
        })?;
        decoder.next_mark = Some(mark);
        caller.answer(&grant, Some(streams.file()))
    }

    fn drain(&mut self, now: Nanos, events: &mut Vec<Event>) {
        // In this order, a departed thread's last record is seen, and no record is from the future.
        let mut finished = self.departures.take();
        self.rings.values_mut().for_each(|client| client.ring.look());
        self.clock.calibrate();
        self.definitions.since = self.last_poll;
        let ended = std::mem::take(&mut self.ended_threads);
        for (number, client) in &mut self.rings {
            let (Client { ring, decoder, .. }, first) = (&mut *client, events.len());
            let intact = decoder.drain(ring, &self.clock, &mut self.definitions, events);
            let mut drops = ring.take_drops();
            if !intact {
                drops = Some(Drops { count: drops.map_or(0, |it| it.count) + 1, note: None });
            }
            events.extend(drops.map(|drops| decoder.loss(drops, &self.clock, self.last_poll)));
            if !ended.is_empty() {
                decoder.forget_threads(&ended);
            }
            if !intact {
                let pid = decoder.pid();
                self.notices.push(format!("process {pid} overwrote its event buffer"));
                finished.push(*number);
            }
            client.review(&mut events[first..], &mut self.notices);
        }
        for Client { decoder, .. } in finished.iter().filter_map(|number| self.rings.remove(number))
        {
            self.definitions.note_an_end();
            if let (Some(mark), Some(streams)) = (decoder.next_mark, &mut self.streams) {
                streams.take_back(mark);
            }
        }
        self.last_poll = now;
    }

    fn give_notices(&mut self, time: Nanos, events: &mut Vec<Event>) {
        self.notices.append(&mut self.definitions.notices);
        self.notices.dedup();
        for text in self.notices.drain(..) {
            log::warn!("{text}");
            let body = Body::Kernel(KernelEvent::Notice { text });
            events.push(Event { time, span: Nanos(0), pid: 0, tid: 0, mark: None, body });
        }
    }
}

impl Source for Programs {
    fn poll(&mut self, now: Nanos, events: &mut Vec<Event>) {
        // Draining first frees the streams of processes that have ended.
        self.drain(now, events);
        self.answer_requests(now, events);
        self.give_notices(now, events);
    }

    fn observe(&mut self, event: &Event) {
        self.gate.observe(event);
        if let Body::Kernel(KernelEvent::ThreadEnd { .. }) = event.body {
            self.ended_threads.insert(event.tid);
        }
    }

    fn finish(&mut self, now: Nanos, events: &mut Vec<Event>) {
        self.drain(now, events);
        self.rings.clear();
        self.give_notices(now, events);
    }

    fn prepare(&mut self, command: &mut Command) {
        command.env(OsStr::from_bytes(abi::SOCKET_VARIABLE.to_bytes()), self.socket.name());
        if let Some(shim) = &self.shim {
            shim::preload(shim, command);
        }
    }

    fn wake(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }
}
