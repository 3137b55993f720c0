//! The capture argument and the filters that every reading command shares.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hmtt_annotate::{Catalogue, Filter, Key, Keys, LeftOut, Options, Shard, Trace, Trust};
use hmtt_files::quantity;

use crate::terminal::{self, count, percent};

const MOST_WARNINGS: usize = 5;

#[derive(clap::Args, Clone, Debug)]
pub struct Input {
    /// A capture directory, a classic X.trace or a perf.data
    pub capture: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading a capture")]
pub struct Selection {
    /// Address layout of a classic trace [default: ddr3]
    #[arg(long, value_name = "ddr3|ddr4|FILE")]
    pub layout: Option<String>,
    /// Length of a classic trace's bus cycle, such as 2.5ns [default: the layout's]
    #[arg(long, value_name = "NS", value_parser = hmtt_capture::classic::parse_cycle_ns)]
    pub cycle_ns: Option<f64>,
    /// Skip what comes before this time from the start, such as 1.5s or 20ms
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    pub from: Option<Duration>,
    /// Stop at this time from the start
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    pub to: Option<Duration>,
    /// Only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Only the processes of this name; may be repeated
    #[arg(long, value_name = "NAME")]
    pub process: Vec<String>,
    /// Only the reads that a thread made inside this region
    #[arg(long, value_name = "NAME")]
    pub region: Option<String>,
    /// Every access, of any thread and writes too, while any thread is in this region
    #[arg(long, value_name = "REGION")]
    pub during: Option<String>,
    /// Only the allocation sites whose name holds this text
    #[arg(long, value_name = "TEXT")]
    pub site: Option<String>,
    /// Only the objects whose name holds this text
    #[arg(long, value_name = "TEXT")]
    pub object: Option<String>,
    /// Only the Kth of N consecutive time ranges
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    /// Threads to index and annotate with [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub threads: Option<u8>,
}

/// The files that a command reads for `capture`, and so must not write.
pub fn files(capture: &Path, layout: Option<&str>) -> Vec<PathBuf> {
    let log = capture.is_file().then(|| capture.with_extension("kt"));
    [Some(capture.into()), log, layout.map(PathBuf::from)].into_iter().flatten().collect()
}

impl Input {
    pub fn files(&self) -> Vec<PathBuf> {
        self.selection.files(&self.capture)
    }

    pub fn open(&self) -> anyhow::Result<Trace> {
        self.selection.open(&self.capture)
    }

    /// For a command that shows the capture's notes and damage itself.
    pub fn open_quietly(&self) -> anyhow::Result<Trace> {
        self.selection.open_quietly(&self.capture)
    }
}

impl Selection {
    pub fn files(&self, capture: &Path) -> Vec<PathBuf> {
        files(capture, self.layout.as_deref())
    }

    pub fn open(&self, capture: &Path) -> anyhow::Result<Trace> {
        let trace = self.open_quietly(capture)?;
        let (notes, damage) = (&trace.manifest().notes, trace.damage());
        let unfollowed = trace.catalogue().unfollowed().iter().map(ToString::to_string);
        let mut warnings = notes.iter().cloned().chain(damage).chain(unfollowed);
        warnings.by_ref().take(MOST_WARNINGS).for_each(|text| log::warn!("{text}"));
        if warnings.next().is_some() {
            log::warn!("there is more, which `hmtt info` lists");
        }
        Ok(trace)
    }

    pub fn filter(&self) -> Filter {
        Filter {
            from: self.from,
            to: self.to,
            pids: self.pid.clone(),
            region: self.region.clone(),
            during: self.during.clone(),
            processes: self.process.clone(),
            site: self.site.clone(),
            object: self.object.clone(),
            shard: self.shard,
        }
    }

    pub fn open_quietly(&self, capture: &Path) -> anyhow::Result<Trace> {
        let options = Options {
            layout: self.layout.clone(),
            cycle_ns: self.cycle_ns,
            filter: self.filter(),
            threads: self.threads.map_or(0, usize::from),
            ..Options::default()
        };
        // Only a command's first capture makes the pool.
        _ = rayon::ThreadPoolBuilder::new().num_threads(options.threads).build_global();
        let spinner = terminal::progress("Aligning", None);
        let trace = Trace::open(capture, &options)?;
        drop(spinner);
        // What making the index has freed is of no use to the threads of a pass, which have heaps
        // of their own.
        #[cfg(target_env = "gnu")]
        // SAFETY: it touches only memory that is free.
        unsafe {
            libc::malloc_trim(0)
        };
        let own = trace.ns_per_cycle();
        if self.cycle_ns.is_some_and(|given| given != own) {
            log::warn!("--cycle-ns is for a classic X.trace; this capture has its own: {own} ns");
        }
        Ok(trace)
    }
}

/// Shows a bar while `pass` goes through the trace.
pub fn with_progress<T>(trace: &mut Trace, pass: impl FnOnce(&Trace) -> T) -> T {
    let bar = terminal::progress("Annotating", Some(1));
    let shown = bar.downgrade();
    trace.on_progress(Arc::new(move |more, total| {
        if let Some(bar) = shown.upgrade() {
            // Some commands make several passes.
            bar.set_length(total);
            bar.set_position((bar.position() + more - 1) % total.max(1) + 1);
        }
    }));
    pass(trace)
}

/// For a command that shows lines, symbols or fields.
pub fn warn_of_missing_names(catalogue: &Catalogue) {
    let (shown, rest) =
        catalogue.flaws_of_files().split_at(catalogue.flaws_of_files().len().min(MOST_WARNINGS));
    shown.iter().for_each(|flaw| log::warn!("{flaw}"));
    if !rest.is_empty() {
        log::warn!("there are more such files, which `hmtt info` lists");
    }
}

/// What the capture lacks, for a command that prints no table of its own.
pub fn incompleteness(trust: &Trust) -> Option<String> {
    let [events, records] = [trust.lost_events, trust.lost_records].map(count);
    let end = if trust.finished { "" } else { ", and the capture is unfinished" };
    let is_whole = trust.finished && trust.lost_events == 0 && trust.lost_records == 0;
    (!is_whole).then(|| format!("{events} events and {records} records were lost{end}"))
}

/// What `--region` did not keep of the time that the region lasted.
pub fn left_out(trust: &Trust) -> Option<String> {
    let LeftOut { reads, writes, events } = trust.left_out?;
    let parts = [(reads, "other reads"), (writes, "writes"), (events, "other events")];
    let parts = parts.into_iter().filter(|&(number, _)| number > 0);
    let parts: Vec<_> = parts.map(|(number, what)| format!("{} {what}", count(number))).collect();
    (!parts.is_empty()).then(|| {
        format!(
            "--region keeps only the reads and events of a thread that is known to be in the region. Of its time, it left out {}, which --during keeps.",
            parts.join(" and ")
        )
    })
}

/// How much of a table by `key` is in rows that stand for several answers, or for none.
pub fn print_unsure(key: Keys, unsure: u64, accesses: u64) -> std::io::Result<()> {
    let several_objects = if key.contains(&Key::Object) { "[objects from …], " } else { "" };
    terminal::print_line(&format!(
        "Unsure by {key}: {} ({several_objects}[one of several], [ambiguous] and [unknown]).",
        percent(unsure, accesses)
    ))
}

/// The lines that end every table of results.
pub fn print_trust(trust: &Trust) -> std::io::Result<()> {
    let share = |part| percent(part, trust.accesses);
    terminal::print_line(&format!(
        "{} accesses: {} attributed, {} ambiguous, {} kernel, {} tracer, {} unknown",
        count(trust.accesses),
        share(trust.attributed),
        share(trust.ambiguous),
        share(trust.kernel),
        share(trust.tracer),
        share(trust.unknown),
    ))?;
    left_out(trust).as_deref().map_or(Ok(()), terminal::print_line)?;
    print_completeness(trust)
}

/// The part of [`print_trust`] that holds for a result that was made from events alone.
pub fn print_completeness(trust: &Trust) -> std::io::Result<()> {
    let [events, records] = [trust.lost_events, trust.lost_records].map(count);
    let end = if trust.finished { "finished" } else { "unfinished, so its end is missing" };
    terminal::print_line(&format!(
        "Lost: {events} events, {records} records. The capture is {end}."
    ))?;
    if trust.unfollowed_processes > 0 {
        let processes = count(trust.unfollowed_processes);
        terminal::print_line(&format!("Processes with missing objects or locks: {processes}."))?;
    }
    if trust.paused_ns > 0 {
        let paused = Duration::from_nanos(trust.paused_ns);
        terminal::print_line(&format!(
            "The card was paused for {paused:.3?}, which rates leave out."
        ))?;
    }
    if trust.memory_seen < 1.0 {
        terminal::print_line(&format!(
            "The card saw {:.0}% of memory.",
            100.0 * trust.memory_seen
        ))?;
    }
    if trust.sampled {
        terminal::print_line("These are samples of loads and stores, not every DRAM access.")?;
    }
    if trust.modelled {
        terminal::print_line("The cache and bus time are the virtual card's model.")?;
    }
    Ok(())
}
