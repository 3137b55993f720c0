//! The page's heading: what was traced, and which part of it is shown.

use hmtt_analysis::Cell;
use hmtt_analysis::survey::Survey;
use hmtt_annotate::{Filter, Trace};

use crate::text::{LONGEST_NAME, clip, count};

const LONGEST_FACT: usize = 80;

/// The traced command, or else the capture's name.
pub fn title(trace: &Trace, capture: &str) -> String {
    let command = trace.manifest().command.join(" ");
    clip(if command.is_empty() { capture } else { &command }, LONGEST_NAME)
}

pub fn facts(Survey { trace, trust, counted, .. }: &Survey, capture: &str) -> Vec<String> {
    let time = |nanoseconds: u64| Cell::Nanos(nanoseconds as i64);
    let mut facts = vec![
        format!("capture {capture}"),
        format!("{} memory accesses", count(trust.accesses)),
        time(counted.total()).to_string(),
    ];
    facts.extend(
        (counted.total_paused() > 0).then(|| format!("{} paused", time(counted.total_paused()))),
    );
    if let Some(session) = trace.catalogue().session() {
        facts.extend(
            trace.cpus().map(|cpus| format!("{cpus} CPU{}", if cpus == 1 { "" } else { "s" })),
        );
        facts.extend((!session.kernel.is_empty()).then(|| format!("Linux {}", session.kernel)));
    }
    let Filter { from, to, pids, region, during, processes, site, object, shard } = trace.filter();
    if from.is_some() || to.is_some() || shard.is_some() {
        facts.push(format!("starting at {}", time(trace.nanos(trace.span().start))));
    }
    let processes = pids.iter().map(u32::to_string).chain(processes.iter().cloned());
    facts.extend(processes.map(|process| format!("only process {process}")));
    for (filter, text) in
        [("region", region), ("during", during), ("site", site), ("object", object)]
    {
        facts.extend(text.iter().map(|text| format!("only {filter} {text}")));
    }
    facts.iter().map(|fact| clip(fact, LONGEST_FACT)).collect()
}
