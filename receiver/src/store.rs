//! What the receiver's threads share: the capture's writer, the counts and the first failure.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use hmtt_capture::Writer;
use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};

use crate::{Error, Result};

/// What has arrived so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub records: u64,
    pub lost_records: u64,
    pub events: u64,
    pub lost_events: u64,
    /// The size of the capture's segments.
    pub bytes: u64,
}

pub(crate) struct Store {
    pub writer: Writer,
    pub followed: AtomicBool,
    /// Asks the threads to store what they have and end.
    pub closing: AtomicBool,
    pub records: AtomicU64,
    pub lost_records: AtomicU64,
    events: AtomicU64,
    lost_events: AtomicU64,
    failure: OnceLock<String>,
}

impl Store {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            followed: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            records: AtomicU64::new(0),
            lost_records: AtomicU64::new(0),
            events: AtomicU64::new(0),
            lost_events: AtomicU64::new(0),
            failure: OnceLock::new(),
        }
    }

    /// How long a record may wait for others to fill its block.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(if self.followed.load(Relaxed) { 1 } else { 250 })
    }

    pub fn write_events(&self, events: &[Event]) -> Result<()> {
        self.check()?;
        let mut writer = self.writer.events();
        self.record(writer.write(events))?;
        if self.followed.load(Relaxed) {
            self.record(writer.flush())?;
        }
        self.events.fetch_add(events.len() as u64, Relaxed);
        self.lost_events.fetch_add(events.iter().map(loss).fold(0, u64::saturating_add), Relaxed);
        Ok(())
    }

    pub fn flush_events(&self) -> Result<()> {
        self.record(self.writer.events().flush())
    }

    /// Keeps the first failure for every other thread to find.
    pub fn record<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        result.map_err(|error| {
            Error::Interrupted(self.failure.get_or_init(|| error.into().to_string()).clone())
        })
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map(Error::Interrupted).map_or(Ok(()), Err)
    }

    pub fn progress(&self) -> Progress {
        let bus_bytes = self.writer.bus().size();
        Progress {
            records: self.records.load(Relaxed),
            lost_records: self.lost_records.load(Relaxed),
            events: self.events.load(Relaxed),
            lost_events: self.lost_events.load(Relaxed),
            bytes: bus_bytes + self.writer.events().size(),
        }
    }
}

fn loss(event: &Event) -> u64 {
    match event.body {
        Body::Kernel(KernelEvent::Loss { count, .. })
        | Body::Program(ProgramEvent::Loss { count, .. }) => count,
        _ => 0,
    }
}
