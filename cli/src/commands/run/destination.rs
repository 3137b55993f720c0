//! Where a run's two streams go: into a capture, or to `hmtt receive` as a real lab's would.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use hmtt_capture::Manifest;
use hmtt_card::emulated::VirtualCard;
use hmtt_card::hardware::{self, Config, Simulator};
use hmtt_card::{Card, Poll};
use hmtt_protocol::event::EventSink;
use hmtt_receiver::Receiver;
use hmtt_sync_user::ship::{self, Shipper};

use crate::guest::{Ending, Interrupts};
use crate::{lab, terminal};

pub trait Destination {
    /// Where the truth is kept.
    fn folder(&self) -> &Path;
    fn attach(&mut self, card: VirtualCard);
    /// How many records have arrived, or why no more can.
    fn records(&self) -> Result<u64>;
    /// Once QEMU has ended. Adds to a failure what became of the data.
    fn close(self: Box<Self>, ending: Result<Ending>) -> Result<Ending>;
}

type Opened = (Box<dyn Destination>, Box<dyn EventSink>);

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

impl Destination for Local {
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

    fn close(self: Box<Self>, ending: Result<Ending>) -> Result<Ending> {
        let Self { receiver, folder } = *self;
        let stored = if ending.is_ok() { receiver.finish() } else { receiver.abandon() };
        let name = folder.display();
        let ending = ending.map_err(|e| anyhow!("{e:#}\nWhat was captured is kept in {name}"))?;
        let records = terminal::count(stored?.records);
        log::info!("captured {records} bus records; see `hmtt report {name}`");
        Ok(ending)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rehearsing a lab")]
pub struct LabOptions {
    /// Feed a simulated real card, whose settings are written here for `hmtt receive --card`
    #[arg(long, value_name = "FILE", requires = "to", conflicts_with_all = ["output", "repeat"])]
    pub ring: Option<PathBuf>,
    /// Ship the events to this receiver
    #[arg(long, value_name = "HOST:PORT", requires = "ring")]
    to: Option<String>,
    /// The daemon.pem that `hmtt keys` made [default: in ~/.config/hmtt]
    #[arg(long, value_name = "FILE", requires = "to")]
    keys: Option<PathBuf>,
}

pub struct Lab {
    folder: PathBuf,
    simulator: Option<Simulator>,
    feeder: Option<JoinHandle<Result<()>>>,
    records: Arc<AtomicU64>,
}

impl Lab {
    pub fn connect(
        ring: &Path,
        options: &LabOptions,
        manifest: Manifest,
        interrupts: &Interrupts,
    ) -> Result<Opened> {
        let Manifest { cycle_ns, share_seen, command, .. } = manifest;
        let config = Config { cycle_ns, share_seen, ..Simulator::config() };
        let simulator = Simulator::create(ring, &config)?;
        log::info!("waiting for `hmtt receive --card {}`", ring.display());
        while !simulator.await_receiver(Duration::from_millis(100)) {
            ensure!(!interrupts.pending(), "interrupted before a receiver came");
        }
        let keys = options.keys.clone().map_or_else(lab::config_folder, Ok)?;
        let to = options.to.as_deref().expect("clap requires it");
        let shipper = Shipper::connect(ship::Options { command, ..ship::Options::new(to, keys) })?;
        let (folder, records) = (ring.with_file_name(""), Arc::default());
        let lab = Self { folder, simulator: Some(simulator), feeder: None, records };
        Ok((Box::new(lab), Box::new(shipper)))
    }
}

impl Destination for Lab {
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

    fn close(self: Box<Self>, ending: Result<Ending>) -> Result<Ending> {
        let fed = self.feeder.map(|feeder| feeder.join().expect("the feeder does not panic"));
        ending.and_then(|ending| fed.transpose().map(|_| ending))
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
    ring.finish(hardware::Ending::TopBit);
    Ok(())
}
