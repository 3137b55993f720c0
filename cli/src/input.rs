//! The capture argument and the filters that every reading command shares.
#![allow(dead_code)] // NOT BUILT YET: some callers

use std::path::{Path, PathBuf};
use std::time::Duration;

use hmtt_annotate::{Filter, Options, Shard, Trace, Trust};
use hmtt_protocol::quantity;

use crate::terminal::{self, count, percent};

#[derive(clap::Args, Clone, Debug)]
pub struct Input {
    /// A capture directory, or a classic X.trace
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
    /// Skip what comes before this time from the start, such as 1.5s or 20ms
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    pub from: Option<Duration>,
    /// Stop at this time from the start
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    pub to: Option<Duration>,
    /// Only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Only the reads made inside this region
    #[arg(long, value_name = "NAME")]
    pub region: Option<String>,
    /// Only the Kth of N consecutive time ranges
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    /// Threads to annotate with [default: one a core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
}

impl Input {
    pub fn open(&self) -> anyhow::Result<Trace> {
        self.selection.open(&self.capture)
    }
}

impl Selection {
    pub fn open(&self, capture: &Path) -> anyhow::Result<Trace> {
        let filter = Filter {
            from: self.from,
            to: self.to,
            pids: self.pid.clone(),
            region: self.region.clone(),
            shard: self.shard,
        };
        let options =
            Options { layout: self.layout.clone(), filter, threads: self.threads.unwrap_or(0) };
        let _spinner = terminal::progress("Aligning", None);
        Ok(Trace::open(capture, &options)?)
    }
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
    ))
}
