//! A receiver in a process of its own, and what the tests feed it.

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use hmtt_capture::Capture;
use hmtt_card::{Config, Simulator};
use hmtt_protocol::event::{Body, Event, EventSink, ProgramEvent, SinkError};
use hmtt_protocol::{BusRecord, Cycles, Nanos, Op, PhysAddr};
use hmtt_sync_user::ship::{self, Shipper};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::hmtt;

pub const LIMIT: Duration = Duration::from_secs(120);
pub const SEGMENT: u64 = 64 << 10;

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let since = Instant::now();
    while !holds() {
        assert!(since.elapsed() < LIMIT, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(3));
    }
}

pub struct Receiving {
    child: Child,
    errors: BufReader<ChildStderr>,
    said: String,
    pub address: String,
    pub folder: PathBuf,
}

impl Receiving {
    /// The capture is `folder/capture`, and the keys and `card.toml` are in `folder/hmtt`.
    pub fn start(folder: &Path, arguments: &[&str]) -> Self {
        let mut command = hmtt();
        command.args(["receive", "--listen", "0", "-o", "capture"]).args(arguments);
        Self::spawn(folder, command)
    }

    pub fn spawn(folder: &Path, mut command: Command) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        command.current_dir(folder).env("XDG_CONFIG_HOME", folder).env_remove("HMTT_LOG");
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let errors = BufReader::new(child.stderr.take().unwrap());
        let (said, address) = Default::default();
        let mut receiving = Self { child, errors, said, address, folder: folder.into() };
        receiving.address = receiving.await_line("listening on ");
        receiving
    }

    /// Returns what follows `text` in the next line that has it.
    pub fn await_line(&mut self, text: &str) -> String {
        let since = Instant::now();
        loop {
            let start = self.said.len();
            let read = self.errors.read_line(&mut self.said).unwrap();
            assert!(read > 0 && since.elapsed() < LIMIT, "no {text:?} in:\n{}", self.said);
            if let Some((_, rest)) = self.said[start..].split_once(text) {
                return rest.trim().into();
            }
        }
    }

    pub fn order(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn shipping(&self) -> ship::Options {
        let usual = ship::Options::new(&self.address, self.folder.join("hmtt"));
        ship::Options { spool_folder: self.folder.clone(), patience: LIMIT, ..usual }
    }

    pub fn shipper(&self) -> Shipper {
        Shipper::connect(self.shipping()).unwrap()
    }

    /// Waits until the capture has, or has lost, this many records, and has this many events.
    pub fn await_stored(&self, records: u64, events: u64) {
        let mut capture = Capture::open(self.folder.join("capture")).unwrap();
        wait_until("all is stored", || {
            capture.refresh().unwrap();
            let [bus, stored] = [capture.bus_blocks(), capture.event_blocks()]
                .map(|blocks| blocks.last().map_or(0, |last| last.first + u64::from(last.count)));
            bus + capture.lost_records() >= records && stored >= events
        });
    }

    /// Waits for the end, and returns the capture and all that was said.
    pub fn end(mut self, should_succeed: bool) -> (Stored, String) {
        wait_until("the receiver ends", || self.has_exited());
        std::io::Read::read_to_string(&mut self.errors, &mut self.said).unwrap();
        assert_eq!(self.child.wait().unwrap().success(), should_succeed, "{}", self.said);
        (Stored::read(&self.folder.join("capture")), std::mem::take(&mut self.said))
    }
}

impl Drop for Receiving {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Stored {
    pub capture: Capture,
    pub records: Vec<BusRecord>,
    pub events: Vec<Event>,
}

impl Stored {
    pub fn read(path: &Path) -> Self {
        let capture = Capture::open(path).unwrap();
        let (mut reader, mut records, mut events) = (capture.reader(), Vec::new(), Vec::new());
        for number in 0..capture.bus_blocks().len() {
            let mut block = Vec::new();
            reader.bus(number, &mut block).unwrap();
            records.append(&mut block);
        }
        for number in 0..capture.event_blocks().len() {
            let mut block = Vec::new();
            reader.events(number, &mut block).unwrap();
            events.append(&mut block);
        }
        Self { capture, records, events }
    }

    pub fn is_finished(&self) -> bool {
        self.capture.manifest().finished
    }

    pub fn notes(&self) -> String {
        self.capture.manifest().notes.join("\n")
    }

    /// Checks that both streams are a start of what was fed, and returns their lengths.
    pub fn prefixes(&self) -> (u64, u64) {
        let lengths = (self.records.len() as u64, self.events.len() as u64);
        assert!(self.records == records(0..lengths.0) && self.events == events(0..lengths.1));
        lengths
    }
}

/// Where `hmtt receive` finds it without being told.
pub fn simulated_card(folder: &Path, segments: u64) -> Simulator {
    std::fs::create_dir_all(folder.join("hmtt")).unwrap();
    let config =
        Config { segment_size: SEGMENT, ring_size: segments * SEGMENT, ..Simulator::config() };
    Simulator::create(&folder.join("hmtt/card.toml"), &config).unwrap()
}

fn scrambled(number: u64) -> u64 {
    fastrand::Rng::with_seed(number).u64(..)
}

pub fn records(numbers: Range<u64>) -> Vec<BusRecord> {
    let record = |number| {
        let op = if number % 3 == 0 { Op::Write } else { Op::Read };
        BusRecord::new(Cycles(number * 9), PhysAddr((4 << 30) + (scrambled(number) >> 32)), op)
    };
    numbers.map(record).collect()
}

pub fn events(numbers: Range<u64>) -> Vec<Event> {
    let event = |number| {
        let body = Body::Program(ProgramEvent::Tag { value: scrambled(number) });
        Event { time: Nanos(number), span: Nanos(0), pid: 1, tid: 1, mark: None, body }
    };
    numbers.map(event).collect()
}

pub fn ship(shipper: &mut Shipper, numbers: Range<u64>) -> Result<(), SinkError> {
    shipper.send(&mut events(numbers))
}
