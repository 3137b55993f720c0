//! The analyses. Each has `Options`, whose comment is its help, and `Options::start`.

mod cache;
mod dma;
mod locks;
mod phases;
mod placement;
mod power;
mod rows;
mod sharing;
mod tlb;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{FromArgMatches, Subcommand};
use hmtt_annotate::Trace;
use hmtt_files::quantity;

pub use self::sharing::sharing_across;
use crate::Error;
use crate::stream::Analysis;
use hmtt_machine::dram::{DEFAULT_PRESET, Dram, PagePolicy};

mod prelude {
    pub(super) use std::cmp::Reverse;
    pub(super) use std::ops::Range;

    pub(super) use hmtt_annotate::Trace;
    pub(super) use hmtt_files::quantity;
    pub(super) use hmtt_protocol::event::{Body, KernelEvent, MeasurementEvent, ProgramEvent};
    pub(super) use hmtt_protocol::{
        Frame, LINE_SHIFT, LINE_SIZE, Op, PAGE_SHIFT, PAGE_SIZE, PhysAddr,
    };
    pub(super) use rustc_hash::FxHashMap;

    pub(super) use crate::breakdown::{Breakdown, ByOwner, Counts};
    pub(super) use crate::findings::row;
    pub(super) use crate::stream::{
        Access, Analysis, Burst, Bursts, Common, Happening, Input, Origin, Owner, Process, Run,
        Touch, has_event, span_of,
    };
    pub(super) use crate::tally::{FrameTable, Histogram, Merge, Ranking, Timeline, frames_of};
    pub(super) use crate::{Cell, Error, Extent, Findings};

    /// How many rows a ranking of pages, pairs or the like keeps.
    pub(super) const LISTED: usize = 1000;
}

macro_rules! questions {
    ($($variant:ident => $module:ident, $title:literal;)*) => {
        #[derive(Subcommand)]
        pub enum Question {
            $($variant($module::Options),)*
        }

        impl Question {
            const NAMES: &[&str] = &[$(stringify!($module)),*];

            /// As in `hmtt analyze NAME`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($module),)*
                }
            }

            pub fn title(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $title,)*
                }
            }

            pub(crate) fn start(&self, trace: &Trace) -> Result<Box<dyn Analysis>, Error> {
                match self {
                    $(Self::$variant(options) => options.start(trace),)*
                }
            }
        }
    };
}

questions! {
    Rows => rows, "Row buffers";
    Cache => cache, "Last-level cache";
    Tlb => tlb, "Page walks";
    Locks => locks, "Locks";
    Dma => dma, "DMA";
    Power => power, "Power";
    Placement => placement, "Placement";
    Phases => phases, "Phases";
    Sharing => sharing, "Sharing";
}

impl Question {
    /// From the words that follow `hmtt analyze`, less the capture and the filters.
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self, clap::Error> {
        let command = Self::augment_subcommands(clap::Command::new("analyze").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(words)?)
    }

    /// Every question, with no option given.
    pub fn defaults() -> Vec<Self> {
        let parse = |name: &&str| Self::parse([*name]).expect("no option is required");
        Self::NAMES.iter().map(parse).collect()
    }
}

#[derive(clap::Args)]
struct Memory {
    /// The memory system: a TOML file, or ddr4-8gb-x8-3200, coffee-lake, haswell or ivy-bridge
    #[arg(long, value_name = "NAME|FILE", default_value = DEFAULT_PRESET)]
    dram: String,
    /// Whether a row stays open after an access [default: the file's, or else open]
    #[arg(long, ignore_case = true, value_parser = page_policy())]
    page_policy: Option<PagePolicy>,
}

impl Memory {
    fn load(&self) -> Result<Dram, Error> {
        let dram = Dram::load(&self.dram)?;
        Ok(Dram { page_policy: self.page_policy.unwrap_or(dram.page_policy), ..dram })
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
