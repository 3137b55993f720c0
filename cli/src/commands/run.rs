//! `hmtt run`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use hmtt_files::{Output, quantity};
use hmtt_sync_user::Heap;
use hmtt_vm::{
    Destination, Flaw, Hardware, Interrupts, Model, Outcome, Part, Rehearsal, TracedRun,
};

use crate::detail::DetailOptions;
use crate::findings::{self, Page};
use crate::guest::GuestOptions;
use crate::hardware::HardwareOptions;
use crate::input::{self, Selection};
use crate::repeat::Repeat;
use crate::running::Meter;
use crate::{exit, lab, signals, terminal};

/// Trace a program under the virtual card, and exit with its status
#[derive(clap::Args)]
pub struct Args {
    /// The new capture [default: the first free one of hmtt-1, hmtt-2, …]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Also write a page of findings and charts, as `hmtt report --html` does
    #[arg(long, value_name = "FILE", conflicts_with_all = ["repeat", "ring"])]
    html: Option<PathBuf>,
    /// Also store what really caused each access, so that `hmtt info` can give the accuracy
    #[arg(long)]
    truth: bool,
    /// Store only what a real card would see: the tracer's own traffic too, and no CPU, instruction or byte
    #[arg(long)]
    blind: bool,
    /// Show a first run: the kernel's work of reading files into the page cache is traced too
    #[arg(long)]
    cold: bool,
    #[command(flatten)]
    detail: DetailOptions,
    #[command(flatten)]
    repeat: Repeat,
    /// Keep the host's timing out, so that two runs give the same trace; one CPU only
    #[arg(long, conflicts_with_all = ["disk", "from_boot"])]
    deterministic: bool,
    #[command(flatten)]
    hardware: HardwareOptions,
    /// Let each miss of the TLB read a page table from memory, as if those were uncached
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
    /// Write each request to the memory controller here: picoseconds of arrival and service, address, kind
    #[arg(long, value_name = "FILE", hide = true, conflicts_with = "repeat")]
    request_log: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    part: PartOptions,
    #[command(flatten)]
    guest: GuestOptions,
    #[command(flatten)]
    lab: LabOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tracing a part")]
#[group(multiple = true, conflicts_with = "from_boot")]
struct PartOptions {
    /// Trace only while some thread is in this region; see `hmtt region`
    #[arg(long, value_name = "REGION", value_parser = NonEmptyStringValueParser::new())]
    only: Option<String>,
    /// Begin so much of the guest's time after the program starts, or after the region first begins
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    skip: Option<Duration>,
    /// Stop tracing after so much of the guest's time. The program runs on
    #[arg(long = "for", value_name = "TIME", value_parser = length)]
    length: Option<Duration>,
}

fn length(text: &str) -> Result<Duration> {
    let length = quantity::duration(text)?;
    anyhow::ensure!(!length.is_zero(), "nothing would be traced");
    Ok(length)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rehearsing a lab")]
struct LabOptions {
    /// Whom the hooks follow; `command` is what `hmtt record -- CMD` does
    #[arg(long, value_name = "WHOM", value_enum, ignore_case = true, default_value_t = Followed::All)]
    follow: Followed,
    /// Write markers through this hmtt_shim.ko, which must be built for the guest's kernel
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// Feed a simulated real card, whose settings are written here for `hmtt receive --card`
    #[arg(long, value_name = "FILE", requires = "to", conflicts_with_all = ["output", "repeat"])]
    ring: Option<PathBuf>,
    /// Ship the events to this receiver
    #[arg(long, value_name = "HOST:PORT", requires = "ring")]
    to: Option<String>,
    /// The daemon.pem that `hmtt keys` made [default: in ~/.config/hmtt]
    #[arg(long, value_name = "FILE", requires = "to")]
    keys: Option<PathBuf>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Followed {
    All,
    Command,
}

fn flaw() -> impl TypedValueParser<Value = Flaw> {
    PossibleValuesParser::new(Flaw::NAMES.map(|(name, _)| name)).map(|text| {
        let known = Flaw::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        known.expect("clap lets no other through").1
    })
}

pub fn run(args: Args) -> Result<ExitCode> {
    let output = args.output.clone().unwrap_or_else(first_free_name);
    let status = args.hardware.hardware().and_then(|hardware| {
        // Only a trial: the program must not find an unfinished file.
        args.html
            .as_ref()
            .map(|path| Output::replace(path, std::slice::from_ref(&output)))
            .transpose()?;
        let interrupts = signals::catch_interrupts()?;
        args.repeat.run(&output, |output| trace(&args, &hardware, output, &interrupts))
    });
    Ok(status.unwrap_or_else(exit::by_our_failure))
}

fn first_free_name() -> PathBuf {
    let mut names = (1..).map(|number: u64| PathBuf::from(format!("hmtt-{number}")));
    names.find(|name| name.symlink_metadata().is_err()).expect("the names never run out")
}

fn trace(
    args: &Args,
    hardware: &Hardware,
    output: &Path,
    interrupts: &Interrupts,
) -> Result<ExitCode> {
    let is_blind = args.blind || args.lab.ring.is_some();
    let PartOptions { ref only, skip, length } = args.part;
    let detail = if is_blind { args.detail.detail() } else { args.detail.hidden_detail() };
    let run = TracedRun {
        model: Model {
            hardware: hardware.clone(),
            request_log: args.request_log.clone(),
            details: !is_blind,
            keeps_order: !is_blind && !args.from_boot && args.flaws.is_empty(),
            truth: args.truth,
            has_objects: detail.heap != Heap::Off,
            tlb: args.tlb,
            from_boot: args.from_boot,
            part: Part { region: only.clone(), skip: skip.unwrap_or_default(), length },
            // The tracer's code is known only once it has been loaded, long after the boot has begun.
            hides_tracer: !is_blind && !args.from_boot,
            // The same functions of the kernel read a disk, which is there to be traced.
            hides_files: !args.cold && !args.from_boot && args.disk.is_none(),
        },
        flaws: args.flaws.clone(),
        detail,
        follows_all: args.lab.follow == Followed::All,
        marker_module: args.lab.module.clone(),
        disk: args.disk.clone(),
        is_repeatable: args.deterministic,
        patience: args.guest.patience,
    };
    let destination = match args.lab.ring.clone().zip(args.lab.to.clone()) {
        Some((card_file, receiver)) => {
            let keys = args.lab.keys.clone().map_or_else(lab::config_folder, Ok)?;
            Destination::Lab(Rehearsal { card_file, receiver, keys })
        }
        None => Destination::Capture(output),
    };
    let job = args.guest.job(&args.command)?;
    let machine = |clock| args.guest.machine(clock, interrupts);
    let mut meter = Meter::new();
    let Outcome { ending, stored_records } =
        run.trace(job, machine, &destination, interrupts, &mut |now| meter.show(now))?;
    if let Some(records) = stored_records.map(terminal::count) {
        log::info!("captured {records} bus records; see `hmtt report {}`", output.display());
        drop(meter);
        if !interrupts.pending() {
            conclude(args, output)?;
        }
    }
    Ok(exit::as_in_guest(ending, &args.command[0]))
}

/// Writes the page, and on a terminal shows the first findings.
fn conclude(args: &Args, capture: &Path) -> Result<()> {
    let is_shown = io::stderr().is_terminal()
        && findings::are_wanted()
        && !args.repeat.is_set()
        && args.lab.ring.is_none();
    if !is_shown && args.html.is_none() {
        return Ok(());
    }
    let find = || {
        signals::tidy_up_on_interrupt()?;
        let file =
            args.html.as_ref().map(|path| Output::replace(path, &[capture.into()])).transpose()?;
        let page = file.map(|file| Page { file, capture, has_all_analyses: false });
        let mut trace = Selection::default().open_quietly(capture)?;
        let advice =
            input::with_progress(&mut trace, |trace| findings::Found::of(trace, page))?.finish()?;
        anyhow::Ok(if is_shown { findings::show_first(&advice) } else { Ok(()) }?)
    };
    match find() {
        // The status stays the program's.
        Err(error) if args.html.is_none() => log::warn!("there are no findings: {error:#}"),
        outcome => outcome?,
    }
    Ok(())
}
