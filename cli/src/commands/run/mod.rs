//! `hmtt run`

mod args;
mod destination;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use hmtt_card::emulated::{Guest, Machine, VirtualCard};
use hmtt_protocol::event::{Event, EventSink};
use indicatif::ProgressBar;

pub use args::Args;

use crate::guest::{Ending, Interrupts, Job, Observer, supervise};
use crate::{terminal, truth};
use destination::{Destination, Lab, Local};

pub fn run(args: Args) -> Result<ExitCode> {
    let output = args.output.clone().unwrap_or_else(first_free_name);
    let outcome = Interrupts::catch().map_err(Into::into).and_then(|interrupts| {
        args.repeat
            .run(&output, |output| Ok(trace(&args, output, &interrupts)?.pass_on(&args.command[0])))
    });
    Ok(outcome.unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::from(Ending::OUR_FAILURE)
    }))
}

fn first_free_name() -> PathBuf {
    let mut names = (1..).map(|number: u64| PathBuf::from(format!("hmtt-{number}")));
    names.find(|name| name.symlink_metadata().is_err()).expect("the names never run out")
}

fn trace(args: &Args, output: &Path, interrupts: &Interrupts) -> Result<Ending> {
    let job = args.job()?;
    if let Err(cause) = job.find_program() {
        return Ok(Ending::CannotStart(cause));
    }
    let is_free = output.symlink_metadata().is_err();
    ensure!(is_free, "{} exists already: choose another name with -o", output.display());
    let machine = args.machine(interrupts)?;
    if !args.from_boot {
        Guest::prepare(&machine, &|| interrupts.pending())?;
    }

    let (mut destination, sink): (Box<dyn Destination>, _) = match &args.lab.ring {
        Some(ring) => Lab::connect(ring, &args.lab, args.manifest(), interrupts)?,
        None => Local::create(output, args.manifest())?,
    };
    let mut sink = args.detail.completing(sink);
    let ending = capture(args, &machine, job, &mut *destination, &mut sink, interrupts);
    let delivered = sink.finish().map_err(|error| anyhow!(error));
    let ending = ending.and_then(|ending| delivered.map(|()| ending));
    destination.close(ending)
}

fn capture(
    args: &Args,
    machine: &Machine,
    job: Job,
    destination: &mut dyn Destination,
    sink: &mut dyn EventSink,
    interrupts: &Interrupts,
) -> Result<Ending> {
    let truth_file = args.truth.then(|| truth::create(destination.folder())).transpose()?;
    let (card, plugin) = VirtualCard::new(args.model(), &args.flaws, truth_file)?;
    destination.attach(card);

    let progress = terminal::progress("starting the guest", None);
    let guest = Guest::start(machine, Some(plugin), &|| interrupts.pending())?;
    let shares_terminal = job.streams.output_is_terminal;
    let mut recording = Recording { destination, sink, progress, shares_terminal, started: false };
    supervise(guest, job, args.guest.patience, interrupts, &mut recording)
}

struct Recording<'a> {
    destination: &'a dyn Destination,
    sink: &'a mut dyn EventSink,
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
        let records = self.destination.records()?;
        if self.started && !self.progress.is_finished() {
            self.progress.set_message(format!("{} bus records", terminal::count(records)));
        }
        Ok(())
    }
}
