//! Where a run's two streams go: into a capture, or to `hmtt receive` as a real lab's would.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hmtt_capture::{Manifest, Traced};
use hmtt_card::{Card, Config, Poll, Simulator};
use hmtt_protocol::event::EventSink;
use hmtt_receiver::Receiver;
use hmtt_sync_user::ship::{self, Shipper};

use crate::{Ending, Interrupts, JobError, VirtualCard};

type Result<T> = std::result::Result<T, JobError>;

pub trait Store {
    /// Where the truth is kept.
    fn folder(&self) -> &Path;
    fn attach(&mut self, card: VirtualCard);
    /// How many records have arrived, or why no more can.
    fn records(&self) -> Result<u64>;
    /// A lab's capture has no place for it.
    fn describe(&self, _traced: Traced) -> Result<()> {
        Ok(())
    }
    /// Once QEMU has ended. Adds to an ending how many records were stored here, and to a failure
    /// what became of them.
    fn close(self: Box<Self>, ending: Result<Ending>) -> Result<(Ending, Option<u64>)>;
}

type Opened = (Box<dyn Store>, Box<dyn EventSink>);

pub struct Local {
    receiver: Receiver,
    folder: PathBuf,
}

impl Local {
    pub fn create(folder: &Path, manifest: Manifest) -> Result<Opened> {
        let receiver = Receiver::create(folder, manifest)?;
        let sink = Box::new(receiver.sink());
        Ok((Box::new(Self { receiver, folder: folder.into() }), sink))
    }
}

impl Store for Local {
    fn folder(&self) -> &Path {
        &self.folder
    }

    fn attach(&mut self, card: VirtualCard) {
        self.receiver.attach(Box::new(card));
    }

    fn records(&self) -> Result<u64> {
        self.receiver.check()?;
        Ok(self.receiver.progress().records)
    }

    fn describe(&self, traced: Traced) -> Result<()> {
        Ok(self.receiver.amend(|manifest| manifest.traced = Some(traced))?)
    }

    fn close(self: Box<Self>, ending: Result<Ending>) -> Result<(Ending, Option<u64>)> {
        let Self { receiver, folder } = *self;
        let stored = if ending.is_ok() { receiver.finish() } else { receiver.abandon() };
        let kept = format!("What was captured is kept in {}", folder.display());
        let ending = ending.map_err(|error| error.with_consequences(vec![kept]))?;
        Ok((ending, Some(stored?.records)))
    }
}

/// A simulated real card and a link, through which `hmtt receive` gets the two streams.
pub struct Rehearsal {
    /// Where the card's settings are written.
    pub card_file: PathBuf,
    pub receiver: String,
    pub keys: PathBuf,
}

pub struct Lab {
    folder: PathBuf,
    simulator: Option<Simulator>,
    feeder: Option<JoinHandle<Result<()>>>,
    records: Arc<AtomicU64>,
}

impl Lab {
    pub fn connect(
        rehearsal: &Rehearsal,
        manifest: Manifest,
        interrupts: &Interrupts,
    ) -> Result<Opened> {
        let Rehearsal { card_file: ring, receiver, keys } = rehearsal;
        let Manifest { cycle_ns, share_seen, command, .. } = manifest;
        let config = Config { cycle_ns, share_seen, ..Simulator::config() };
        let simulator = Simulator::create(ring, &config)?;
        log::info!("waiting for `hmtt receive --card {}`", ring.display());
        while !simulator.await_receiver(Duration::from_millis(100)) {
            if interrupts.pending() {
                return Err(JobError::NoReceiver);
            }
        }
        let shipper =
            Shipper::connect(ship::Options { command, ..ship::Options::new(receiver, keys) })?;
        let (folder, records) = (ring.with_file_name(""), Arc::default());
        let lab = Self { folder, simulator: Some(simulator), feeder: None, records };
        Ok((Box::new(lab), Box::new(shipper)))
    }
}

impl Store for Lab {
    fn folder(&self) -> &Path {
        &self.folder
    }

    fn attach(&mut self, card: VirtualCard) {
        let (simulator, count) = (self.simulator.take(), Arc::clone(&self.records));
        self.feeder = simulator.map(|ring| thread::spawn(move || feed(card, ring, &count)));
    }

    fn records(&self) -> Result<u64> {
        Ok(self.records.load(Relaxed))
    }

    fn close(self: Box<Self>, ending: Result<Ending>) -> Result<(Ending, Option<u64>)> {
        let fed = self.feeder.map(|feeder| feeder.join().expect("the feeder does not panic"));
        ending.and_then(|ending| fed.transpose().map(|_| (ending, None)))
    }
}

fn feed(mut card: VirtualCard, mut ring: Simulator, count: &AtomicU64) -> Result<()> {
    let mut records = Vec::new();
    while let Poll::Open { lost } = card.poll(&mut records)? {
        if records.is_empty() {
            thread::sleep(Duration::from_millis(1));
        }
        ring.lose(lost);
        ring.feed(&records)?;
        count.fetch_add(records.len() as u64, Relaxed);
        records.clear();
    }
    ring.finish(hmtt_card::Ending::TopBit);
    Ok(())
}
