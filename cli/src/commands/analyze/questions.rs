//! Each analysis's own arguments.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use hmtt_analysis::Question;
use hmtt_analysis::meter::Alignment;
use hmtt_analysis::questions::{
    self, cache, dma, locks, phases, placement, power, rows, sharing, tlb,
};
use hmtt_files::quantity;
use hmtt_machine::dram::PagePolicy;

#[derive(clap::Subcommand)]
pub enum Asked {
    /// Row-buffer hits and conflicts, and the objects that conflict most
    Rows {
        #[command(flatten)]
        memory: Memory,
        /// Let refresh close each rank's rows once every tREFI
        #[arg(long)]
        refresh: bool,
    },
    /// Last-level misses by page and set, their gaps and strides, and what a larger cache would save
    Cache {
        /// The size of the last-level cache [default: the virtual card's, or else 8M]
        #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
        llc: Option<u64>,
        /// Its associativity [default: the virtual card's, or else 16]
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1024))]
        ways: Option<u64>,
    },
    /// The pages that miss the TLB, and what huge pages would save
    Tlb {
        /// How many huge pages the TLB would hold
        #[arg(long, value_name = "N", default_value_t = 1536, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
        entries: u32,
        /// How many walks to list in order; --from moves the start
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(0..=10_000_000))]
        sequence: u32,
    },
    /// Lock contention by lock and site, who blocked whom, and inversions of the order
    Locks {
        /// How many acquisitions to list in order in the JSON; --from moves the start
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(0..=10_000_000))]
        sequence: u32,
    },
    /// Device traffic apart from the CPU's, its buffers, and when the CPU first touches their data
    Dma,
    /// DRAM energy over time from datasheet currents, beside a meter's log and RAPL
    Power {
        #[command(flatten)]
        memory: Memory,
        /// The timeline's step, which doubles whenever it would have over 131,072 rows
        #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = positive_time)]
        interval: u64,
        /// A power meter's CSV
        #[arg(long, value_name = "FILE")]
        meter: Option<PathBuf>,
        /// The meter's column to use, if it has several
        #[arg(long, value_name = "NAME", requires = "meter")]
        meter_column: Option<String>,
        /// When in the trace the meter's first row was taken (may be negative), or `fit` to find
        /// that by correlation [default: by its time stamps if they have a zone, or else 0]
        #[arg(long, value_name = "TIME|fit", requires = "meter", allow_hyphen_values = true)]
        meter_offset: Option<Alignment>,
    },
    /// Which objects belong in a fast tier beside NVM or CXL memory; policies, wear and prefetching
    Placement(Tiers),
    /// Where a run's behaviour changes, with each phase's working set, bandwidth and top objects
    Phases {
        /// Higher finds more and shorter phases
        #[arg(long, default_value_t = 1.0, value_parser = positive_number)]
        sensitivity: f64,
    },
    /// Which threads and processes communicate, on one machine or across several
    Sharing,
}

#[derive(clap::Args)]
pub struct Memory {
    /// The memory system: a TOML file, or ddr4-8gb-x8-3200, coffee-lake, haswell or ivy-bridge
    /// [default: the modelled machine's, or else ddr4-8gb-x8-3200]
    #[arg(long, value_name = "NAME|FILE")]
    dram: Option<String>,
    /// Whether a row stays open after an access [default: the file's, or else open]
    #[arg(long, ignore_case = true, value_parser = page_policy())]
    page_policy: Option<PagePolicy>,
}

#[derive(clap::Args)]
pub struct Tiers {
    /// The size of the fast tier
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = quantity::size)]
    fast: u64,
    /// The kind of slow tier, which sets its latencies
    #[arg(long, default_value = "cxl", ignore_case = true)]
    slow: Slow,
    /// The time of an access to the fast tier
    #[arg(long, value_name = "TIME", default_value = "90ns", value_parser = latency)]
    fast_latency: u64,
    /// The time of a read from the slow tier [default: 250ns for cxl, 300ns for nvm]
    #[arg(long, value_name = "TIME", value_parser = latency)]
    slow_read: Option<u64>,
    /// The time of a write to the slow tier [default: 250ns for cxl, 1us for nvm]
    #[arg(long, value_name = "TIME", value_parser = latency)]
    slow_write: Option<u64>,
    /// The time to move one page between the tiers
    #[arg(long, value_name = "TIME", default_value = "5us", value_parser = latency)]
    move_cost: u64,
    /// Migration considers a slow page after this many recent accesses
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    promote_after: u32,
    /// How many writes a line of the slow tier survives [default: 1e7 for nvm, no limit for cxl]
    #[arg(long, value_name = "N", value_parser = positive_number)]
    endurance: Option<f64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Slow {
    Cxl,
    Nvm,
}

impl From<Memory> for questions::Memory {
    fn from(Memory { dram, page_policy }: Memory) -> Self {
        Self { dram, page_policy }
    }
}

impl From<Tiers> for placement::Options {
    fn from(tiers: Tiers) -> Self {
        Self {
            fast: tiers.fast,
            slow: match tiers.slow {
                Slow::Cxl => placement::Slow::Cxl,
                Slow::Nvm => placement::Slow::Nvm,
            },
            fast_latency: tiers.fast_latency,
            slow_read: tiers.slow_read,
            slow_write: tiers.slow_write,
            move_cost: tiers.move_cost,
            promote_after: tiers.promote_after,
            endurance: tiers.endurance,
        }
    }
}

impl From<Asked> for Question {
    fn from(asked: Asked) -> Self {
        match asked {
            Asked::Rows { memory, refresh } => {
                rows::Options { memory: memory.into(), refresh }.into()
            }
            Asked::Cache { llc, ways } => cache::Options { llc, ways }.into(),
            Asked::Tlb { entries, sequence } => tlb::Options { entries, sequence }.into(),
            Asked::Locks { sequence } => locks::Options { sequence }.into(),
            Asked::Dma => dma::Options {}.into(),
            Asked::Power { memory, interval: interval_ns, meter, meter_column, meter_offset } => {
                let memory = memory.into();
                power::Options { memory, interval_ns, meter, meter_column, meter_offset }.into()
            }
            Asked::Placement(tiers) => placement::Options::from(tiers).into(),
            Asked::Phases { sensitivity } => phases::Options { sensitivity }.into(),
            Asked::Sharing => sharing::Options {}.into(),
        }
    }
}

fn page_policy() -> impl TypedValueParser<Value = PagePolicy> {
    let names = [
        PossibleValue::new("open").help("A row stays open until its bank needs another"),
        PossibleValue::new("closed").help("A row is closed after each access"),
    ];
    PossibleValuesParser::new(names)
        .map(|name| PagePolicy::from_name(&name).expect("clap lets no other through"))
}

fn positive_number(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok();
    number
        .filter(|n: &f64| n.is_finite() && *n > 0.0)
        .ok_or("expected a number above 0, such as 0.5")
}

/// In nanoseconds.
fn positive_time(text: &str) -> Result<u64, String> {
    match quantity::duration(text).map_err(|error| error.to_string())?.as_nanos() as u64 {
        0 => Err("the time must be at least 1ns".into()),
        nanoseconds => Ok(nanoseconds),
    }
}

/// In nanoseconds. A number alone would be seconds, which nobody means here.
fn latency(text: &str) -> Result<u64, String> {
    let nanoseconds = positive_time(text)?;
    if nanoseconds < 100_000_000 { Ok(nanoseconds) } else { Err("give a unit, as in 250ns".into()) }
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches, Subcommand};

    use super::*;

    #[test]
    fn the_command_and_the_page_have_the_same_defaults() {
        for question in Question::defaults() {
            let command = Asked::augment_subcommands(Command::new("analyze"));
            let matches = command.get_matches_from(["analyze", question.name()]);
            assert_eq!(Question::from(Asked::from_arg_matches(&matches).unwrap()), question);
        }
    }
}
