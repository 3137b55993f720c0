//! The way from the model's requests to the host.

use std::fs::File;
use std::io::{BufWriter, Write};

use hmtt_machine::system::{Request, RequestKind};
use hmtt_machine::{Line, Picoseconds, Spec, System};
use hmtt_protocol::{BusRecord, Cycles, LINE_SHIFT, PhysAddr};
use hmtt_vm_abi::{MOST_STALL_NS, Message, Origin, Truth, UPPER_SHIFT, WINDOW};
use rustc_hash::FxHashMap;

use super::uses::Uses;
use crate::card::output::Output;
use crate::settings::Settings;

const NS: Picoseconds = 1000;
/// How many requests gather before they are put in order.
const BATCH: usize = 1 << 13;
/// Cached walks are summed up for at most this long, and for at most so many lines.
const WALKS_TIME: Picoseconds = 1_000_000 * NS;
const WALKS_LINES: usize = 1 << 15;

pub struct Bus {
    pub output: Output,
    has_truth: bool,
    /// If details are wanted.
    pub uses: Option<Uses>,
    /// The model's time at cycle 0.
    start: Picoseconds,
    /// What has not been told of the stalls so far, as records have whole nanoseconds.
    untold_stall: Picoseconds,
    release_at: usize,
    walks: FxHashMap<Line, u64>,
    walks_since: Picoseconds,
    last_reading: Picoseconds,
    request_log: Option<BufWriter<File>>,
}

impl Bus {
    pub fn new(spec: &Spec, settings: &mut Settings) -> Self {
        Self {
            output: Output::new(settings),
            has_truth: settings.truth,
            uses: settings.details.then(|| Uses::new(spec)),
            start: 0,
            untold_stall: 0,
            release_at: BATCH,
            walks: FxHashMap::default(),
            walks_since: 0,
            last_reading: 0,
            request_log: settings.request_log.take().map(BufWriter::new),
        }
    }

    /// A whole number of refresh intervals ago, so that analyses know when ranks refresh.
    pub fn start_time(&mut self, system: &System) {
        self.start = system.now() - system.now() % system.refresh_interval();
    }

    pub fn cycle(&self, time: Picoseconds) -> Cycles {
        Cycles(time.saturating_sub(self.start) / NS)
    }

    #[inline(always)]
    pub fn is_full(&self, system: &System) -> bool {
        system.waiting_requests() >= self.release_at
    }

    /// With `all`, no record may follow.
    #[inline(never)]
    pub fn release(&mut self, system: &mut System, all: bool) {
        system.release(all, |request| self.pass(request));
        self.release_at = BATCH + 2 * system.waiting_requests();
        match &mut self.uses {
            Some(uses) => self.output.push_uses(&uses.tell(system, all)),
            None => system.uses().for_each(drop),
        }
    }

    #[inline(always)]
    fn pass(&mut self, request: &Request) {
        let paddr = PhysAddr(request.line << LINE_SHIFT);
        let mut record = BusRecord::new(self.cycle(request.time), paddr, request.op());
        let origin = match (request.kind, Origin(request.origin)) {
            (RequestKind::Walk, origin) => origin.walking(),
            (RequestKind::Prefetch, origin) => origin.prefetching(request.first_byte()),
            (_, origin) => origin,
        };
        if let Some(uses) = &mut self.uses {
            uses.add_record(request.ticket);
            if request.stall > 0 {
                let stall = self.untold_stall + request.stall;
                self.untold_stall = stall % NS;
                record.word |= (stall / NS).min(MOST_STALL_NS) << UPPER_SHIFT;
            }
        }
        let [words @ .., stored_after] = request.label;
        if request.kind == RequestKind::WriteBack {
            self.output.tell_store_time(Cycles(stored_after));
        }
        let truth = self.has_truth.then(|| Truth::from_words(words).unwrap_or_default());
        self.output.push(record, origin, truth);
        if let Some(log) = self.request_log.as_mut().filter(|_| !WINDOW.contains(paddr)) {
            let [arrival, time] =
                [request.arrival, request.time].map(|time| time.saturating_sub(self.start));
            _ = writeln!(log, "{arrival} {time} {:#x} {:?}", paddr.0, request.op());
        }
    }

    pub fn flush(&mut self, system: &mut System) {
        self.release(system, false);
        self.output.flush();
        self.request_log.iter_mut().for_each(|log| _ = log.flush());
    }

    /// The system must have been drained.
    pub fn finish(&mut self, system: &mut System) {
        self.sum_up_walks(system);
        self.release(system, true);
        self.tell_walks();
        self.flush(system);
        self.output.finish();
    }

    pub fn set_recording(&mut self, system: &mut System, is_on: bool) {
        self.sum_up_walks(system);
        self.output.set_recording(is_on, system.now() / NS);
    }

    pub fn tell_reading(&mut self, counter: u64, time: Picoseconds) {
        self.output.tell_reading(counter, time / NS);
        self.last_reading = time;
        if time - self.walks_since > WALKS_TIME || self.walks.len() > WALKS_LINES {
            self.tell_walks();
        }
    }

    /// Takes the model's cached walks, and keeps those that are to be recorded.
    pub fn sum_up_walks(&mut self, system: &mut System) {
        let are_wanted = self.output.is_recording && self.uses.is_some();
        for line in system.cached_walks.drain(..).filter(|_| are_wanted) {
            *self.walks.entry(line).or_default() += 1;
        }
    }

    /// Those that have been summed up, as of the last reading of the clock.
    pub fn tell_walks(&mut self) {
        let length =
            self.last_reading - std::mem::replace(&mut self.walks_since, self.last_reading);
        if !self.walks.is_empty() {
            for (line, count) in std::mem::take(&mut self.walks) {
                self.output.tell(
                    Message::CachedWalks,
                    line << LINE_SHIFT | count.min(MOST_STALL_NS) << UPPER_SHIFT,
                );
            }
            self.output.tell(Message::EndOfWalks, length / NS);
        }
    }
}
