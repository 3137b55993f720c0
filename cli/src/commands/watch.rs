//! `hmtt watch`

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::ensure;
use hmtt_annotate::{Filter, Options};
use hmtt_capture::Capture;
use hmtt_files::Output;
use hmtt_files::quantity;
use hmtt_machine::dram::{DEFAULT_PRESET, Dram};
use hmtt_vm::Hardware;
use hmtt_watch::{News, Rules, Settings};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::live::{self, Log, Runner, View};
use crate::{input, terminal};

/// News that may wait for a slow reader, before the watcher does.
const QUEUED_NEWS: usize = 4096;

/// Raise alerts as a capture grows, when an access breaks a rule or fits a pattern
#[derive(clap::Args)]
pub struct Args {
    /// A capture that is being written, a finished one, or a classic X.trace
    #[arg(required_unless_present = "check")]
    capture: Option<PathBuf>,
    /// Who may read and write what, and the detectors' limits
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Say how the rules were understood, and exit
    #[arg(long, conflicts_with = "capture")]
    check: bool,
    /// Print alerts as JSON lines, even on a terminal
    #[arg(long)]
    json: bool,
    /// Also append the alerts to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Run this shell command for each alert, with the alert on its standard input
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// Wait for the capture to appear
    #[arg(long)]
    wait: bool,
    /// Replay a finished capture at this many times its own pace [default: at once]
    #[arg(long, value_name = "FACTOR", value_parser = speed)]
    speed: Option<f64>,
    /// The memory system, for the hammer detector [default: the modelled machine's, or else
    /// ddr4-8gb-x8-3200]
    #[arg(long, value_name = "NAME|FILE")]
    dram: Option<String>,
    /// Address layout of a classic trace [default: ddr3]
    #[arg(long, value_name = "ddr3|ddr4|FILE")]
    layout: Option<String>,
    /// Length of a classic trace's bus cycle, such as 2.5ns [default: the layout's]
    #[arg(long, value_name = "NS", value_parser = hmtt_capture::classic::parse_cycle_ns)]
    cycle_ns: Option<f64>,
    /// Report nothing before this time from the start, such as 1.5s or 20ms
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    from: Option<Duration>,
    /// Stop at this time from the start
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    to: Option<Duration>,
    /// Only the accesses that these processes could have made
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only the accesses that a process of this name could have made; may be repeated
    #[arg(long, value_name = "NAME")]
    process: Vec<String>,
    /// Only the reads whose innermost region could be this one
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// Every access, of any thread and writes too, while any thread is in this region
    #[arg(long, value_name = "REGION")]
    during: Option<String>,
    /// Only the accesses to objects from the allocation sites whose name holds this text
    #[arg(long, value_name = "TEXT")]
    site: Option<String>,
    /// Only the accesses to objects whose name holds this text
    #[arg(long, value_name = "TEXT")]
    object: Option<String>,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    let factor = text.trim().trim_end_matches(['x', 'X']).parse().ok();
    factor.filter(|factor| *factor > 0.0).ok_or("expected a number above 0, such as 0.1 or 2")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let rules = args.rules.as_deref().map(Rules::load).transpose()?.unwrap_or_default();
    let Some(capture) = &args.capture else {
        rules.describe().iter().try_for_each(|line| terminal::print_line(line))?;
        return Ok(ExitCode::SUCCESS);
    };
    let Args { from, to, pid: pids, process: processes, region, during, site, object, .. } = args;
    ensure!(to.is_none_or(|to| to > from.unwrap_or_default()), "--to must be later than --from");
    let filter = Filter { from, to, pids, processes, region, during, site, object, shard: None };
    let shows_view = !args.json && io::stdout().is_terminal();
    let mut inputs = input::files(capture, args.layout.as_deref());
    inputs.extend(args.rules.into_iter().chain(args.dram.as_ref().map(PathBuf::from)));
    inputs.extend(rules.files().map(PathBuf::from));
    let mut settings = Settings {
        rules,
        dram: Dram::load(args.dram.as_deref().unwrap_or(DEFAULT_PRESET))?,
        tally: shows_view,
        options: Options {
            layout: args.layout,
            cycle_ns: args.cycle_ns,
            filter,
            ..Options::default()
        },
        speed: args.speed,
    };
    let mut outputs: Vec<Box<dyn Write>> = Vec::new();
    if let Some(path) = &args.log {
        outputs.push(Box::new(Output::append(path, &inputs)?));
    }
    if !shows_view {
        outputs.push(Box::new(io::stdout()));
    }
    if args.wait {
        wait_for(capture);
    }
    let stored = args.dram.is_none().then(|| hmtt_capture::Capture::open(capture).ok()).flatten();
    if let Some(Hardware::Timed(spec)) =
        stored.and_then(|it| crate::hardware::of_capture(it.manifest()))
    {
        settings.dram = spec.memory.dram;
    }

    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let mut log = Log::new(outputs, args.exec.map(|command| Runner::new(command, shows_view)));
    let (sender, news) = mpsc::sync_channel(QUEUED_NEWS);
    let (shown, watched) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let sender = sender;
            hmtt_watch::watch(capture, &settings, &stop, &mut |news: News| drop(sender.send(news)))
        });
        let shown = match shows_view {
            true => View::new(capture).show(&news, &mut log, &stop),
            false => live::print(&news, &mut log),
        };
        stop.store(true, Ordering::Relaxed);
        // What is still on its way counts, and the watcher must not be left waiting to send it.
        let rest: Vec<_> = news.iter().map(|news| log.take(&news)).collect();
        (shown.and(rest.into_iter().collect::<io::Result<()>>()), watcher.join())
    });
    watched.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    shown?;
    log.finish();
    Ok(ExitCode::SUCCESS)
}

fn wait_for(capture: &Path) {
    let _spinner = terminal::progress("Waiting for the capture", None);
    let is_absent = || match capture.is_dir() {
        true => matches!(Capture::open(capture), Err(hmtt_capture::Error::NotACapture(_))),
        false => capture.try_exists().is_ok_and(|exists| !exists),
    };
    while is_absent() {
        std::thread::sleep(Duration::from_millis(20));
    }
}
