//! `hmtt run`

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::TypedValueParser;
use hmtt_capture::{CacheModel, CardKind, Manifest};
use hmtt_card::emulated::{self, Clock, Flaw, Guest, Machine, Model, VirtualCard};
use hmtt_protocol::event::{Event, EventSink};
use hmtt_protocol::plugin::CacheShape;
use hmtt_protocol::quantity;
use hmtt_receiver::Receiver;
use indicatif::ProgressBar;

use crate::guest::{Ending, GuestOptions, Interrupts, Job, Observer, Tracing, supervise};
use crate::{terminal, truth};

const FLAWS: [(&str, Flaw); 5] = [
    ("reorder", Flaw::Reorder),
    ("prefetch", Flaw::Prefetch),
    ("drop", Flaw::Drop),
    ("outage", Flaw::Outage),
    ("channel", Flaw::Channel),
];

/// Trace a program under the virtual card, and exit with its status
#[derive(clap::Args)]
pub struct Args {
    /// The new capture [default: the first free one of hmtt-1, hmtt-2, …]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Also store what really caused each access, so that `hmtt info` can give the accuracy
    #[arg(long)]
    truth: bool,
    /// The size of the modelled last-level cache
    #[arg(long, value_name = "SIZE", default_value = "8M", value_parser = cache_shape)]
    llc: CacheShape,
    /// Model a TLB, each of whose misses reads a page table from memory
    #[arg(long)]
    tlb: bool,
    /// Trace the firmware and the kernel's start too
    #[arg(long)]
    from_boot: bool,
    /// Attach an image as /dev/nvme0n1, and trace the device's accesses; the image stays unchanged
    #[arg(long, value_name = "FILE")]
    disk: Option<PathBuf>,
    /// Add flaws of a real bus and card
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true, value_parser = flaw())]
    flaws: Vec<Flaw>,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    guest: GuestOptions,
}

fn cache_shape(text: &str) -> Result<CacheShape> {
    let size = quantity::size(text)?;
    ensure!((4 << 10..=1 << 30).contains(&size), "the cache can hold from 4 KiB to 1 GiB");
    Ok(CacheShape::within(size))
}

fn flaw() -> impl TypedValueParser<Value = Flaw> {
    clap::builder::PossibleValuesParser::new(FLAWS.map(|(name, _)| name)).map(|text| {
        let known = FLAWS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        known.expect("clap lets no other through").1
    })
}

pub fn run(args: Args) -> Result<ExitCode> {
    Ok(match trace(&args) {
        Ok(ending) => ending.pass_on(&args.command[0]),
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::from(Ending::OUR_FAILURE)
        }
    })
}

fn trace(args: &Args) -> Result<Ending> {
    let mut job = Job::new(&args.command, &args.guest.writable)?;
    if let Err(cause) = job.find_program() {
        return Ok(Ending::CannotStart(cause));
    }
    let output = args.output.clone().unwrap_or_else(first_free_name);
    let name = output.display();
    ensure!(output.symlink_metadata().is_err(), "{name} exists already: choose another name with -o");
    let one_channel = args.flaws.contains(&Flaw::Channel);
    job.tracing = Some(Tracing { channel_mask: if one_channel { emulated::CHANNEL_MASK } else { 0 } });
    let machine = machine(args)?;

    let interrupts = Interrupts::catch()?;
    if !args.from_boot {
        Guest::prepare(&machine, &|| interrupts.pending())?;
    }
    let mut receiver = Receiver::create(&output, manifest(args))?;
    let outcome = capture(args, &machine, job, &output, &mut receiver, &interrupts);
    let stored = if outcome.is_ok() { receiver.finish() } else { receiver.abandon() };
    let ending = outcome.map_err(|e| anyhow!("{e:#}\nWhat was captured is kept in {name}"))?;
    let records = terminal::count(stored?.records);
    log::info!("captured {records} bus records; see `hmtt report {name}`");
    Ok(ending)
}

fn first_free_name() -> PathBuf {
    let mut names = (1..).map(|number: u64| PathBuf::from(format!("hmtt-{number}")));
    names.find(|name| name.symlink_metadata().is_err()).expect("the names never run out")
}

fn machine(args: &Args) -> Result<Machine> {
    let mut machine = args.guest.machine(Clock::Instructions)?;
    if let Some(disk) = &args.disk {
        let cannot = || format!("cannot use {} as a disk", disk.display());
        machine.disk = Some(disk.canonicalize().with_context(cannot)?);
    }
    Ok(machine)
}

fn manifest(args: &Args) -> Manifest {
    let cache = CacheModel { size: args.llc.size(), ways: args.llc.ways as u32 };
    let flaws = FLAWS.iter().filter(|(_, flaw)| args.flaws.contains(flaw));
    Manifest {
        command: args.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        share_seen: if args.flaws.contains(&Flaw::Channel) { 0.5 } else { 1.0 },
        notes: flaws.map(|(name, _)| format!("The flaw \"{name}\" was added on purpose.")).collect(),
        ..Manifest::new(CardKind::Virtual { cache })
    }
}

fn capture(
    args: &Args,
    machine: &Machine,
    job: Job,
    output: &Path,
    receiver: &mut Receiver,
    interrupts: &Interrupts,
) -> Result<Ending> {
    let Args { llc: cache, truth, tlb, from_boot, .. } = *args;
    let truth_file = truth.then(|| truth::create(output)).transpose()?;
    let (card, plugin) =
        VirtualCard::new(Model { cache, truth, tlb, from_boot }, &args.flaws, truth_file)?;
    receiver.attach(Box::new(card));

    let progress = terminal::progress("starting the guest", None);
    let guest = Guest::start(machine, Some(plugin), &|| interrupts.pending())?;
    let shares_terminal = job.streams.output_is_terminal;
    let sink = Box::new(receiver.sink());
    let mut recording = Recording { receiver, sink, progress, shares_terminal, started: false };
    let ending = supervise(guest, job, args.guest.patience, interrupts, &mut recording);
    let stored = recording.sink.finish().map_err(|error| anyhow!(error));
    ending.and_then(|ending| stored.map(|()| ending))
}

struct Recording<'a> {
    receiver: &'a Receiver,
    sink: Box<dyn EventSink>,
    progress: ProgressBar,
    /// The program's output would be mixed up with a line of progress.
    shares_terminal: bool,
    started: bool,
}

impl Observer for Recording<'_> {
    fn started(&mut self) {
        self.started = true;
        if self.shares_terminal {
            self.progress.finish_and_clear();
        }
    }

    fn events(&mut self, mut events: Vec<Event>) -> Result<()> {
        self.sink.send(&mut events).map_err(|error| anyhow!(error))
    }

    fn check(&mut self) -> Result<()> {
        if self.started && !self.progress.is_finished() {
            let records = terminal::count(self.receiver.progress().records);
            self.progress.set_message(format!("{records} bus records"));
        }
        Ok(self.receiver.check()?)
    }
}
