//! `hmtt record`

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use hmtt_capture::{CardKind, Manifest};
use hmtt_protocol::counter::CounterSet;
use hmtt_protocol::event::EventSink;
use hmtt_protocol::{MarkerWindow, quantity};
use hmtt_receiver::CaptureSink;
use hmtt_sync_user::program::{self, Programs, Symbolizer, ThreadMarkers};
use hmtt_sync_user::{Options, Rapl, Recorder, Summary, Target, Tier, Window, module};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::lab::Shipping;
use crate::terminal;

/// Readable by all, since a traced command may change its user.
const SHIM_FOLDER: &str = "/var/cache/hmtt";
/// How often to check on what no signal announces.
const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// How long a command that was interrupted with us is recorded while it ends.
const GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true).args(["output", "to"]))]
#[command(group = clap::ArgGroup::new("target").required(true).args(["pid", "all", "cgroup", "command"]))]
pub struct Args {
    /// The capture to create
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Send the events to `hmtt receive` instead
    #[arg(long, value_name = "HOST:PORT")]
    to: Option<String>,
    /// Follow a running process and its children, until they end
    #[arg(short, long)]
    pid: Option<u32>,
    /// Follow every process
    #[arg(short, long)]
    all: bool,
    /// Follow the processes of a cgroup, such as /sys/fs/cgroup/system.slice
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// How to see heap objects [default: shim for a command, else off]
    #[arg(long, value_enum, ignore_case = true)]
    heap: Option<Heap>,
    /// Give these events markers of their own
    #[arg(long, value_name = "KINDS", value_enum, value_delimiter = ',', ignore_case = true)]
    exact: Vec<Exact>,
    /// Record the whole machine's DMA [default: with --all or markers]
    #[arg(long)]
    dma: bool,
    /// Read these counters around each region
    #[arg(long, value_name = "LIST")]
    counters: Option<CounterSet>,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = quantity::duration, conflicts_with = "command")]
    duration: Option<Duration>,
    /// The family of hooks [default: the best that the kernel allows]
    #[arg(long, value_enum, ignore_case = true)]
    tier: Option<TierName>,
    /// The ring between the hooks and the daemon; raise it if events are lost [default: 16M]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    ring: Option<u64>,
    /// The card sees the addresses in which these bits have even parity
    #[arg(long, value_name = "MASK", value_parser = quantity::address, default_value = "0")]
    channel_mask: u64,
    /// The command to run and follow, with its children
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    shipping: Shipping,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Heap {
    /// Preload a library into the command
    Shim,
    /// Probe the allocator, also in running and static programs
    Uprobes,
    Off,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Exact {
    #[value(alias = "alloc")]
    Heap,
    #[value(alias = "futexes")]
    Futex,
    #[value(alias = "lock")]
    Locks,
    #[value(alias = "function")]
    Functions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TierName {
    Fentry,
    Tracepoints,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGCHLD])?;
    let options = args.options()?;
    let created = args.output.as_ref().filter(|output| !output.exists());
    let sink = Box::new(Symbolizer::new(args.sink()?));
    // A capture of nothing would only stand in the way of the next try.
    let discard = |_: &_| created.into_iter().for_each(|output| _ = fs::remove_dir_all(output));
    let recorder = Recorder::attach(options, sink).inspect_err(discard)?;

    let Some((program, arguments)) = args.command.split_first() else {
        log::info!("recording; stop with Ctrl-C");
        args.wait(&recorder, &mut signals);
        report(recorder.finish()?);
        return Ok(ExitCode::SUCCESS);
    };
    let mut child = match recorder.spawn(Command::new(program).args(arguments)) {
        Ok(child) => child,
        Err(error) => {
            recorder.finish()?;
            discard(&error);
            log::error!("{:#}", anyhow::Error::from(error));
            return Ok(ExitCode::from(127));
        }
    };
    wait_for(&mut child, &mut signals)?;
    let summary = recorder.finish();
    if child.try_wait()?.is_none() {
        kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM)?;
    }
    report(summary?);
    let status = child.wait()?;
    Ok(ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8))
}

impl Args {
    fn options(&self) -> Result<Options> {
        let mut options = Options::new(match (self.pid, &self.cgroup) {
            (Some(pid), _) => Target::Process(pid),
            (_, Some(path)) => Target::Cgroup(path.clone()),
            _ if self.all => Target::System,
            _ => Target::Spawned,
        });
        let is_exact = |kind| self.exact.contains(&kind);
        let exact = program::Exact {
            heap: is_exact(Exact::Heap),
            locks: is_exact(Exact::Locks),
            functions: is_exact(Exact::Functions),
        };
        let mut settings = program::Settings {
            shim: self.shim()?,
            exact,
            by_hand: self.command.is_empty(),
            counters: self.counters.unwrap_or(CounterSet(0)),
            ..Default::default()
        };
        match module::open() {
            Ok(module) => {
                let layout = MarkerWindow::new(module.base, module.size, self.channel_mask)?;
                options.window = Some(Window { layout, kernel_address: Some(module.kernel_address) });
                // The daemon holds the device open, which keeps the module loaded.
                settings.markers = Some(ThreadMarkers { window: layout, file: module.device, offset: 0 });
            }
            Err(cause) if self.to.is_some() || !self.exact.is_empty() => {
                log::warn!("no markers, so a card's trace cannot be aligned: {cause}");
            }
            Err(cause) => log::info!("recording events without markers: {cause}"),
        }
        options.tier = self.tier.map(|tier| match tier {
            TierName::Fentry => Tier::Fentry,
            TierName::Tracepoints => Tier::Tracepoints,
        });
        options.ring_size = self.ring.unwrap_or(options.ring_size);
        options.dma = self.dma || self.all || options.window.is_some();
        options.program = self.command.first().cloned();
        options.heap_uprobes = self.heap == Some(Heap::Uprobes);
        (options.exact_heap, options.exact_futexes) = (exact.heap, is_exact(Exact::Futex));
        options.sources.push(Box::new(Programs::listen(settings).context("cannot serve programs")?));
        options.sources.extend(Rapl::of_this_machine().map(|rapl| Box::new(rapl) as _));
        Ok(options)
    }

    fn shim(&self) -> Result<Option<PathBuf>> {
        let program = match (self.heap, self.command.first()) {
            (None | Some(Heap::Shim), Some(program)) => program,
            (Some(Heap::Shim), None) => {
                anyhow::bail!("the shim cannot enter a running process: use --heap uprobes")
            }
            _ => return Ok(None),
        };
        if let Some(reason) = program::why_no_shim(program) {
            log::warn!("{reason}");
        }
        program::install_shim(SHIM_FOLDER.as_ref()).context("cannot write the shim").map(Some)
    }

    fn sink(&self) -> Result<Box<dyn EventSink>> {
        let command = self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Ok(match (&self.output, &self.to) {
            (Some(output), _) => {
                let manifest = Manifest { command, ..Manifest::new(CardKind::None) };
                Box::new(CaptureSink::create(output, manifest)?)
            }
            (_, to) => Box::new(self.shipping.connect(to.as_deref().unwrap_or_default(), command)?),
        })
    }

    fn wait(&self, recorder: &Recorder, signals: &mut Signals) {
        let began = Instant::now();
        while !recorder.has_failed()
            && (self.pid.is_none() || !recorder.is_idle())
            && self.duration.is_none_or(|duration| began.elapsed() < duration)
            && signals.pending().all(|signal| signal == SIGCHLD)
        {
            thread::sleep(LOOK_PERIOD);
        }
    }
}

/// Returns when the command has ended, or has had time to after a signal.
fn wait_for(child: &mut Child, signals: &mut Signals) -> Result<()> {
    while child.try_wait()?.is_none() {
        let Some(signal) = signals.wait().find(|signal| *signal != SIGCHLD) else { continue };
        // The terminal sends an interrupt to the command too.
        if signal != SIGINT {
            kill(Pid::from_raw(child.id() as i32), Signal::try_from(signal)?)?;
        }
        let began = Instant::now();
        while child.try_wait()?.is_none() && began.elapsed() < GRACE {
            thread::sleep(LOOK_PERIOD);
        }
        break;
    }
    Ok(())
}

fn report(Summary { events, lost_events }: Summary) {
    log::info!("recorded {} events", terminal::count(events));
    if lost_events != 0 {
        let lost = terminal::count(lost_events);
        log::warn!("{lost} records were lost, so some stretches are unknown: try a larger --ring");
    }
}
