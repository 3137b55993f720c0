//! The run as a whole, in a few sentences.

use std::cmp::Reverse;

use hmtt_annotate::{Crossings, Group};
use hmtt_protocol::LINE_SIZE;
use rustc_hash::FxHashMap;

use super::scale::{NOTABLE, Scale};
use super::words::{self, share, time};
use crate::Cell;
use crate::survey::{Data, Survey};

pub(super) fn sentences(survey: &Survey, scale: &Scale, is_without_findings: bool) -> Vec<String> {
    let (trace, trust) = (survey.trace, &survey.trust);
    if trust.accesses == 0 {
        let why = if trace.has_bus() {
            "No access passes the filters"
        } else {
            "This capture has no bus trace"
        };
        return vec![format!("{why}, so there is no traffic to show.")];
    }
    let verdict = match () {
        () if trust.sampled => {
            Some("Samples are too far apart to show a pattern: `hmtt run` gives findings.".into())
        }
        () if !is_without_findings => None,
        () if (trust.ambiguous + trust.unknown) * 2 > trust.accesses => {
            Some("Too few accesses have a known owner for any finding.".into())
        }
        () => Some(format!(
            "Nothing to fix was found: no pattern that HMTT knows costs {}% of the run.",
            100 / NOTABLE
        )),
    };
    let stall_ns = survey.lanes.iter().map(|(_, sums)| sums.stall_ns).sum();
    let totals = (!trust.sampled).then(|| {
        let (bytes, length_ns) = (trust.accesses * LINE_SIZE, survey.counted.total());
        let rate = words::count((bytes as f64 * 1e3 / length_ns.max(1) as f64).round() as u64);
        let waits = scale
            .machine
            .as_ref()
            .map(|_| format!(" Modelled cores waited {} for it.", time(stall_ns)));
        let (bytes, run) = (Cell::Bytes(bytes), time(length_ns));
        format!(
            "{bytes} crossed the memory bus in {run}, at {rate} MB/s on average.{}",
            waits.unwrap_or_default()
        )
    });
    let caveat = (!trust.sampled && scale.machine.is_none())
        .then(|| "The capture has no stalls, so findings go by traffic, and dependent misses cannot be seen.".into());
    [verdict, totals, owners(survey), caveat].into_iter().flatten().collect()
}

/// The busiest data, beside the kernel's share.
fn owners(survey: &Survey) -> Option<String> {
    let (catalogue, all) = (survey.trace.catalogue(), survey.trust.accesses);
    let (mut by_data, mut prepared) = (FxHashMap::<Data, u64>::default(), 0);
    for (lane, sums) in &survey.lanes {
        let site = survey.group(lane, Crossings::SITE);
        prepared += if matches!(site, Group::Preparation(_)) { sums.accesses() } else { 0 };
        if let Some(data) = Data::of(site, catalogue) {
            *by_data.entry(data).or_default() += sums.accesses();
        }
    }
    let busiest = by_data.into_iter().min_by_key(|&(data, accesses)| (Reverse(accesses), data));
    let mut parts =
        Vec::from_iter(busiest.map(|(data, accesses)| (accesses, words::data(data, catalogue))));
    parts.extend([
        (survey.trust.kernel, "the kernel's own memory".into()),
        (prepared, "new pages that the kernel prepares".into()),
    ]);
    parts.retain(|(accesses, _)| accesses * NOTABLE >= all);
    parts.sort_by_key(|(accesses, _)| Reverse(*accesses));
    let phrase = |(verb, (accesses, what)): (&str, (u64, String))| {
        format!("{}{verb} to {what}", share(accesses, all))
    };
    let parts = Vec::from_iter([" go", "", ""].into_iter().zip(parts).map(phrase));
    (!parts.is_empty()).then(|| format!("Of all accesses, {}.", words::list(&parts)))
}
