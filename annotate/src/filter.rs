//! Which part of a trace to look at.

use std::str::FromStr;
use std::time::Duration;

use crate::{Access, Candidate, Catalogue, Error, ProcessId};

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

/// The pid and region filters, by id.
pub(crate) struct Selector {
    processes: Option<Vec<bool>>,
    nests: Option<Vec<bool>>,
}

impl Selector {
    /// `None` if every access passes.
    pub fn new(filter: &Filter, catalogue: &Catalogue) -> Result<Option<Self>, Error> {
        let all = catalogue.processes();
        if let Some(&pid) =
            filter.pids.iter().find(|&&pid| all.iter().all(|known| known.pid != pid))
        {
            let known = all.iter().rev().map(|known| format!("{} ({})", known.pid, known.name));
            return Err(Error::NoProcess { pid, known: some_of(known) });
        }
        let processes = (!filter.pids.is_empty())
            .then(|| all.iter().map(|process| filter.pids.contains(&process.pid)).collect());
        let mut nests = None;
        if let Some(name) = &filter.region {
            if !catalogue.regions.contains(name) {
                let known = some_of(catalogue.regions.iter().map(|name| format!("{name:?}")));
                return Err(Error::NoRegion { name: name.clone(), known });
            }
            let inside: &mut Vec<bool> = nests.insert(Vec::new());
            for &(region, outer) in &catalogue.nests {
                inside.push(
                    catalogue.region(region) == name || outer.is_some_and(|id| inside[id.index()]),
                );
            }
        }
        Ok((processes.is_some() || nests.is_some()).then_some(Self { processes, nests }))
    }

    pub fn selects_process(&self, process: ProcessId) -> bool {
        self.processes.as_ref().is_none_or(|chosen| chosen[process.index()])
    }

    /// An ambiguous access passes a pid filter if any of its candidates does.
    pub fn selects(&self, access: &Access, candidates: &[Candidate]) -> bool {
        let candidates = access.candidates_in(candidates).iter().map(|candidate| candidate.process);
        let mut processes = access.process.into_iter().chain(candidates);
        (self.processes.is_none() || processes.any(|process| self.selects_process(process)))
            && self
                .nests
                .as_ref()
                .is_none_or(|inside| access.nest.is_some_and(|id| inside[id.index()]))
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
