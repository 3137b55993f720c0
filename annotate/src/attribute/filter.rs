//! Which part of a trace to look at.

use std::str::FromStr;
use std::time::Duration;

use crate::error::Error;
use crate::names::{Catalogue, Process};

/// The kernel keeps this many bytes of a process's name.
const NAME_LENGTH: usize = 15;

/// Times count from the start of the trace; `from` is included and `to` is not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    /// Empty for all. A process id covers the programs before and after an `exec`.
    pub pids: Vec<u32>,
    /// Keeps the reads that a thread made inside this region, or in one nested in it.
    pub region: Option<String>,
    /// Keeps every access, writes too, while any thread is in this region.
    pub during: Option<String>,
    /// Names of processes; empty for all.
    pub processes: Vec<String>,
    /// Keep what a report by site, or by object, has in rows whose name holds the text.
    pub site: Option<String>,
    pub object: Option<String>,
    pub shard: Option<Shard>,
}

/// The `number`th of `count` consecutive time ranges, which together are the whole trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub number: u32,
    pub count: u32,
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

fn is_named(process: &Process, name: &str) -> bool {
    process.name == name || process.name.len() == NAME_LENGTH && name.starts_with(&process.name)
}

impl Filter {
    pub fn has_processes(&self) -> bool {
        !(self.pids.is_empty() && self.processes.is_empty())
    }

    pub fn has_objects(&self) -> bool {
        self.site.is_some() || self.object.is_some()
    }

    pub fn regions(&self) -> impl Iterator<Item = &str> {
        self.region.iter().chain(&self.during).map(String::as_str)
    }

    /// Whether more than time decides what passes.
    pub(crate) fn is_selective(&self) -> bool {
        self.has_processes() || self.has_objects() || self.regions().next().is_some()
    }

    pub fn selects_process(&self, process: &Process) -> bool {
        (self.pids.is_empty() || self.pids.contains(&process.pid))
            && (self.processes.is_empty() || self.processes.iter().any(|it| is_named(process, it)))
    }

    /// Refuses a process or region that the capture does not have, and lists those that it has.
    pub fn check(&self, catalogue: &Catalogue) -> Result<(), Error> {
        let all = catalogue.processes();
        let known = || some_of(all.iter().rev().map(|it| format!("{} ({})", it.pid, it.name)));
        if let Some(&pid) = self.pids.iter().find(|&&pid| all.iter().all(|it| it.pid != pid)) {
            return Err(Error::NoProcess { pid, known: known() });
        }
        if let Some(name) =
            self.processes.iter().find(|name| !all.iter().any(|it| is_named(it, name)))
        {
            return Err(Error::NoProcessNamed { name: name.clone(), known: known() });
        }
        let regions = catalogue.regions();
        match self.regions().find(|name| regions.iter().all(|known| known != name)) {
            Some(name) => {
                let known = some_of(regions.iter().map(|name| format!("{name:?}")));
                Err(Error::NoRegion { name: name.into(), known })
            }
            None => Ok(()),
        }
    }
}

fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 20;
    let (count, shown) = (names.len(), names.take(SHOWN).collect::<Vec<_>>().join(", "));
    match count {
        0 => "none".into(),
        1..=SHOWN => shown,
        _ => format!("{shown} and {} more", count - SHOWN),
    }
}
