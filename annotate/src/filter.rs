//! Which part of a trace to look at.

use std::str::FromStr;
use std::time::Duration;

/// Times count from the start of the trace; `from` is included and `to` is not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    /// Empty for all. A process id covers the programs before and after an `exec`.
    pub pids: Vec<u32>,
    /// Keeps the reads that a thread made inside this region, or in one nested in it.
    pub region: Option<String>,
    pub shard: Option<Shard>,
}

/// The `number`th of `count` consecutive time ranges, which together are the whole trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(crate) number: u32,
    pub(crate) count: u32,
}

impl Shard {
    /// `number` runs from 1 to `count`.
    pub fn new(number: u32, count: u32) -> Option<Self> {
        (1..=count).contains(&number).then_some(Self { number, count })
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, count): (&str, &str)| {
            Self::new(number.trim().parse().ok()?, count.trim().parse().ok()?)
        };
        text.split_once('/').and_then(parse).ok_or("a shard is K/N with K from 1 to N, such as 2/8")
    }
}
