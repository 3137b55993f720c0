//! `hmtt record`

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::builder::ArgPredicate::{Equals, IsPresent};
use hmtt_capture::{CardKind, Manifest};
use hmtt_files::{Folder, quantity};
use hmtt_protocol::event::EventSink;
use hmtt_receiver::CaptureSink;
use hmtt_sync_user::{Error, Heap, Recorder, Sampler, Setup, Summary, Target, Tier};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::detail::DetailOptions;
use crate::lab::Shipping;
use crate::repeat::Repeat;
use crate::signals::Relay;
use crate::{exit, terminal};

/// Record the page tables, threads and objects of processes on this machine; needs root
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true).args(["output", "to"]))]
#[command(group = clap::ArgGroup::new("target").required(true).args(["pid", "all", "cgroup", "command"]))]
#[command(mut_arg("heap", |heap| heap
    .default_value_ifs([("pid", IsPresent, "off"), ("cgroup", IsPresent, "off")])
    .default_value_if("all", Equals("true".into()), "off")
    .hide_default_value(true)
    .help("How to follow heap objects [default: shim for a command, else off]")))]
#[command(mut_arg("repeat", |repeat| repeat.conflicts_with_all(["to", "pid", "all", "cgroup"])))]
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
    #[command(flatten)]
    detail: DetailOptions,
    #[command(flatten)]
    repeat: Repeat,
    /// Have perf sample the command's loads and stores, or this event, and store them as accesses
    #[arg(long, value_name = "EVENT", num_args = 0..=1, require_equals = true)]
    #[arg(conflicts_with_all = ["to", "pid", "all", "cgroup"])]
    sample: Option<Option<String>>,
    /// Record the whole machine's DMA [default: with --all or markers]
    #[arg(long)]
    dma: bool,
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
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    shipping: Shipping,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TierName {
    Fentry,
    Tracepoints,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.command.is_empty() {
        anyhow::ensure!(
            args.detail.detail().heap != Heap::Shim,
            "the shim cannot enter a running process: use --heap uprobes"
        );
        return args.record_running().map(|()| ExitCode::SUCCESS);
    }
    // A handler would keep the command from inheriting what `nohup` or the shell has ignored.
    let mut signals = Relay::new()?;
    let status = match &args.output {
        Some(output) => args.repeat.run(output, |output| match &args.sample {
            Some(event) => args.sample_command(event.as_deref(), output, &mut signals),
            None => args.record_command(Some(output), &mut signals),
        }),
        None => args.record_command(None, &mut signals),
    };
    Ok(status.unwrap_or_else(exit::by_our_failure))
}

impl Args {
    fn record_running(&self) -> Result<()> {
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
        let (recorder, _) = self.attach(self.output.as_deref())?;
        log::info!("recording; stop with Ctrl-C");
        recorder.wait(self.duration, self.pid.is_some(), || signals.pending().next().is_some());
        report(recorder.finish()?);
        Ok(())
    }

    fn record_command(&self, output: Option<&Path>, signals: &mut Relay) -> Result<ExitCode> {
        Ok(match self.follow(&mut self.command(), output, signals)? {
            Ok(status) => exit::like(status),
            Err(cause) => exit::unstarted(&self.command[0], &cause),
        })
    }

    /// Records the events and the samples beside `output`, and joins them there.
    fn sample_command(
        &self,
        event: Option<&str>,
        output: &Path,
        signals: &mut Relay,
    ) -> Result<ExitCode> {
        let capture = Folder::create(output, 0o700)?;
        let parts = Folder::temporary(&output.join("..").canonicalize()?, ".unfinished-", 0o700)?;
        let (samples, events) = (parts.path().join("perf.data"), parts.path().join("events"));
        let (sampler, mut command) = (Sampler::start(event, &samples)?, self.command());
        sampler.watch(&mut command);
        let status = match self.follow(&mut command, Some(&events), signals)? {
            Ok(status) => status,
            Err(cause) if Sampler::has_refused(&cause) => {
                sampler.finish()?;
                anyhow::bail!("perf has ended before the command could start");
            }
            Err(cause) => return Ok(exit::unstarted(&self.command[0], &cause)),
        };
        let join =
            || hmtt_capture::import(&[&samples, &events], output, &Default::default(), &|_| ());
        if let Err(cause) = sampler.finish().map_err(anyhow::Error::from).and_then(|()| Ok(join()?))
        {
            let kept = format!(
                "the samples were not joined; what was recorded is kept in {}",
                parts.path().display()
            );
            parts.keep();
            return Err(cause).context(kept);
        }
        capture.keep();
        drop(parts);
        log::info!("see `hmtt report {0} --by site,line` and `hmtt source {0}`", output.display());
        Ok(exit::like(status))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        command
    }

    /// The inner error is the command's failure to start.
    fn follow(
        &self,
        command: &mut Command,
        output: Option<&Path>,
        signals: &mut Relay,
    ) -> Result<io::Result<ExitStatus>> {
        let (recorder, discard) = self.attach(output)?;
        match recorder.spawn(command) {
            Ok(child) => {
                let status = signals.wait_for(child)?;
                report(recorder.finish()?);
                Ok(Ok(status))
            }
            Err(error) => {
                recorder.finish()?;
                discard();
                let Error::Spawn { source, .. } = error else { return Err(error.into()) };
                Ok(Err(source))
            }
        }
    }

    /// Also returns a way to remove the capture: one of nothing would only block the next try.
    fn attach(&self, output: Option<&Path>) -> Result<(Recorder, impl Fn() + use<>)> {
        let setup = self.setup();
        let options = setup.options()?;
        let created = output.filter(|output| !output.exists()).map(Path::to_owned);
        let discard = move || created.iter().for_each(|output| _ = fs::remove_dir_all(output));
        let sink = Box::new(setup.detail.completing(self.sink(output)?));
        Ok((Recorder::attach(options, sink).inspect_err(|_| discard())?, discard))
    }

    fn setup(&self) -> Setup {
        Setup {
            target: match (self.pid, &self.cgroup) {
                (Some(pid), _) => Target::Process(pid),
                (_, Some(path)) => Target::Cgroup(path.clone()),
                _ if self.all => Target::System,
                _ => Target::Spawned,
            },
            command: self.command.clone(),
            detail: self.detail.detail(),
            dma: self.dma,
            tier: self.tier.map(|tier| match tier {
                TierName::Fentry => Tier::Fentry,
                TierName::Tracepoints => Tier::Tracepoints,
            }),
            ring_size: self.ring,
            channel_mask: self.channel_mask,
            expects_card: self.to.is_some(),
        }
    }

    fn sink(&self, output: Option<&Path>) -> Result<Box<dyn EventSink>> {
        let command = self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Ok(match (output, &self.to) {
            (Some(output), _) => {
                let manifest = Manifest { command, ..Manifest::new(CardKind::None) };
                Box::new(CaptureSink::create(output, manifest)?)
            }
            (_, to) => Box::new(self.shipping.connect(to.as_deref().unwrap_or_default(), command)?),
        })
    }
}

fn report(Summary { events, lost_events, skipped_hooks }: Summary) {
    log::info!("recorded {} events", terminal::count(events));
    if lost_events != skipped_hooks {
        let lost = terminal::count(lost_events - skipped_hooks);
        log::warn!("{lost} records were lost, so some stretches are unknown: try a larger --ring");
    }
    if skipped_hooks != 0 {
        let runs = terminal::count(skipped_hooks);
        log::warn!("{runs} runs of hooks were lost, as the kernel skips one that it has preempted");
    }
}
