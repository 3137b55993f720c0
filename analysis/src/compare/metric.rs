//! What is measured in each run, in rows whose names mean the same in every run.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use hmtt_annotate::{Catalogue, Group, Key, Keys, Label, Report, Row, Trace};
use hmtt_protocol::event::{Body, MeasurementEvent};

use super::run::{Run, Site};
use crate::counters::{Counters, Figures};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Metric {
    Accesses,
    Reads,
    Writes,
    /// Nanoseconds, both.
    Stall,
    Time,
    /// Microjoules, by RAPL domain.
    Energy,
    Counter(String),
}

#[derive(Debug, thiserror::Error)]
pub enum MeasureError {
    #[error(
        "it has no bus trace, so no {0} to compare: use --metric time, or record with `hmtt run`"
    )]
    NoBus(Metric),
    #[error("{0} is not measured by {1}: leave out --by{hint}", hint = if *.0 == Metric::Energy { "" } else { ", or use --by region" })]
    Key(Metric, Keys),
    #[error("this {0} is the whole machine's: leave out the filters of processes and regions")]
    WholeMachine(Metric),
    #[error("{0} belongs to no object: leave out --site and --object")]
    NoObject(Metric),
    #[error(
        "it has no regions: mark them in the program with hmtt_region_begin and hmtt_region_end"
    )]
    NoRegions,
    #[error(
        "it has no stalls: `hmtt run` stores them, unless it is blind or its machine is the simple one"
    )]
    NoStalls,
    #[error("it has no RAPL readings: `hmtt record` takes them on machines that have the counters")]
    NoEnergy,
    #[error(
        "it has no counter {0:?}; the metrics are {1}, and the counters recorded with --counters LIST"
    )]
    NoCounter(String, String),
    #[error("the machine did not count {0} in every region: see `hmtt counters`")]
    NotCounted(String),
    #[error(transparent)]
    Trace(#[from] hmtt_annotate::Error),
}

impl Metric {
    const FIXED: [Self; 6] =
        [Self::Accesses, Self::Reads, Self::Writes, Self::Stall, Self::Time, Self::Energy];

    pub fn is_traffic(&self) -> bool {
        matches!(self, Self::Accesses | Self::Reads | Self::Writes | Self::Stall)
    }

    pub fn measure(&self, trace: &Trace, key: Option<Keys>) -> Result<Run, MeasureError> {
        let filter = trace.filter();
        let by_region = key == Some(Key::Region.into()) || key.is_none() && filter.region.is_some();
        let run = match (self, key) {
            (Self::Stall, _) if !trace.manifest().has_stalls() => {
                return Err(MeasureError::NoStalls);
            }
            (Self::Accesses | Self::Reads | Self::Writes | Self::Stall, _) => {
                return self.traffic(trace, key.unwrap_or(Key::Process.into()));
            }
            _ if filter.has_objects() => return Err(MeasureError::NoObject(self.clone())),
            (Self::Time, _) if by_region => {
                regions(&Counters::of(trace)?, |figures| Ok(figures.time_ns as f64))?
            }
            (Self::Time | Self::Energy, None) if by_region || filter.has_processes() => {
                return Err(MeasureError::WholeMachine(self.clone()));
            }
            (Self::Energy, None) if filter.during.is_some() => {
                return Err(MeasureError::WholeMachine(self.clone()));
            }
            (Self::Energy, None) => energy(trace)?,
            (Self::Time, None) => {
                // The program runs on while the card is paused.
                let timing = trace.timing()?;
                Run { total: (timing.counted_ns + timing.paused_ns) as f64, ..Run::default() }
            }
            (Self::Counter(name), None) => counter(&Counters::of(trace)?, name)?,
            (Self::Counter(name), _) if by_region => counter(&Counters::of(trace)?, name)?,
            (_, Some(key)) => return Err(MeasureError::Key(self.clone(), key)),
        };
        Ok(Run { trust: trace.trust(), ..run })
    }

    fn traffic(&self, trace: &Trace, key: Keys) -> Result<Run, MeasureError> {
        if !trace.has_bus() {
            return Err(MeasureError::NoBus(self.clone()));
        }
        let report =
            if *self == Self::Stall { trace.measured_report(key) } else { trace.report(key) };
        let (Report { rows, trust, .. }, catalogue) = (report?, trace.catalogue());
        let threads = thread_numbers(catalogue);
        let count = |row: &Row| match self {
            Self::Reads => row.reads,
            Self::Writes => row.writes,
            Self::Stall => row.stall_ns.unwrap_or(0),
            _ => row.reads + row.writes,
        };
        let unsure = Some(rows.iter().filter(|row| row.group.is_unsure()).map(count).sum());
        let value = |row: Row| {
            let count = count(&row) as f64;
            let parts = catalogue.parts(row.group).into_iter();
            (Label::join(parts.map(|part| lasting_name(part, catalogue, &threads))), count)
        };
        let run: Run = rows
            .into_iter()
            .filter(|row| !catalogue.parts(row.group).contains(&Group::Tracer))
            .map(value)
            .collect();
        let sites = catalogue.sites().iter().filter_map(Site::of).collect();
        Ok(Run { trust, unsure, sites, ..run })
    }
}

/// Each thread's place among those of its process, from 1, in the order in which they appeared.
fn thread_numbers(catalogue: &Catalogue) -> Vec<u32> {
    let mut counts = vec![0; catalogue.processes().len()];
    let threads = catalogue.threads().iter().map(|thread| {
        counts[thread.process.index()] += 1;
        counts[thread.process.index()]
    });
    threads.collect()
}

/// Thread ids and addresses differ from run to run, and an object's size may be what was changed.
fn lasting_name(group: Group, catalogue: &Catalogue, threads: &[u32]) -> String {
    match group {
        Group::Thread(id) => format!("{} #{}", catalogue.thread(id).name, threads[id.index()]),
        Group::SomeObject(_, site) => catalogue.site_name(site),
        Group::Object(id)
            if catalogue.object(id).name.is_none() || catalogue.is_a_threads_own(id) =>
        {
            let stack = catalogue.object(id).stack;
            stack.map_or("[no stack]".into(), |stack| catalogue.stack_name(stack))
        }
        _ => catalogue.label(group).name,
    }
}

fn energy(trace: &Trace) -> Result<Run, MeasureError> {
    let readings =
        trace.events().filter_map(|placed| match placed.map(|placed| placed.event.body) {
            Ok(Body::Measurement(MeasurementEvent::Energy { domain, microjoules })) => {
                Some(Ok((domain, microjoules as f64)))
            }
            other => other.err().map(Err),
        });
    let Run { rows, .. } = readings.collect::<Result<_, _>>()?;
    // A package includes its cores and graphics, but not its DRAM; `psys` includes everything.
    let adds =
        |name: &str| name.ends_with("/dram") || name.starts_with("package") && !name.contains('/');
    let total = rows.iter().filter(|(name, _)| adds(name)).map(|(_, used)| used).sum();
    if rows.is_empty() {
        Err(MeasureError::NoEnergy)
    } else {
        Ok(Run { total, rows, ..Run::default() })
    }
}

fn counter(counters: &Counters, name: &str) -> Result<Run, MeasureError> {
    let not_counted = || MeasureError::NotCounted(name.into());
    if counters.missing.contains(name) {
        return Err(not_counted());
    }
    if !counters.names().contains(name) {
        let fixed = Metric::FIXED.map(|metric| metric.to_string());
        let valid: Vec<_> = fixed.iter().map(String::as_str).chain(counters.names()).collect();
        return Err(MeasureError::NoCounter(name.into(), valid.join(", ")));
    }
    regions(counters, |figures| {
        let whole = figures.counters.get(name).filter(|count| count.entries >= figures.entries);
        whole.and_then(|count| count.value).ok_or_else(not_counted)
    })
}

fn regions(
    counters: &Counters,
    value: impl Fn(&Figures) -> Result<f64, MeasureError>,
) -> Result<Run, MeasureError> {
    if counters.regions.is_empty() {
        return Err(MeasureError::NoRegions);
    }
    let rows = counters.regions.iter().map(|(name, figures)| Ok((name.clone(), value(figures)?)));
    let rows = rows.collect::<Result<_, MeasureError>>()?;
    Ok(Run { total: value(&counters.total)?, rows, ..Run::default() })
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Accesses => "accesses",
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Stall => "stall",
            Self::Time => "time",
            Self::Energy => "energy",
            Self::Counter(name) => name,
        })
    }
}

/// Which counters there are, only a capture can tell.
impl FromStr for Metric {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let name = text.trim().to_lowercase().replace('_', "-");
        let fixed = Self::FIXED.into_iter().find(|metric| metric.to_string() == name);
        Ok(fixed.unwrap_or(Self::Counter(name)))
    }
}
