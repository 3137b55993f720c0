//! The rules on pages: their clearing, and their translation.

use std::cmp::Reverse;

use hmtt_annotate::{Group, SiteId};
use hmtt_capture::Manifest;
use hmtt_protocol::{LINE_SIZE, PAGE_SIZE};
use rustc_hash::FxHashMap;

use super::finding::{Finding, Pattern};
use super::scale::{Scale, USUAL_STALL_NS};
use super::words::{self, about, count, share};
use crate::questions::tlb;
use crate::survey::{Clearing, Data, Survey};
use crate::{Cell, Error};

/// Memory that is cleared this often has been given back in between.
const OFTEN_CLEARED: f64 = 3.0;
/// No stall shows what a new page costs, so this is allowed for a fault, and for each of its lines.
const FAULT_NS: u64 = 400;
const CLEARING_NS: u64 = 3;
/// Walks overlap with each other and with misses, so about so many times less is lost than they take.
const WALKS_AT_ONCE: u64 = 3;

pub(super) fn clearing(survey: &Survey, scale: &Scale) -> Vec<Finding> {
    let catalogue = survey.trace.catalogue();
    let writes: u64 = survey.lanes.iter().map(|(_, sums)| sums.writes).sum();
    let finding = |(&site, clearing): (&SiteId, &Clearing)| {
        let times = clearing.bytes as f64 / (clearing.pages.estimate().max(1) * PAGE_SIZE) as f64;
        let lines = clearing.bytes / LINE_SIZE;
        let (fault_ns, accesses) = (
            (clearing.faults * FAULT_NS + lines * CLEARING_NS).min(scale.run_ns),
            lines.min(writes),
        );
        // Clearing takes time even where it stays in the cache.
        let evidence = if scale.machine.is_some() { lines } else { accesses };
        (times >= OFTEN_CLEARED && scale.is_notable(fault_ns, evidence)).then_some(())?;
        let data = words::data(Data::Site(site), catalogue);
        let allocations = survey
            .allocations
            .iter()
            .filter(|((row, _), _)| matches!(row, Group::Site(_, own) if *own == site));
        Some(Finding {
            line: Some(catalogue.site_name(site)),
            title: format!("The kernel clears {data} again and again"),
            evidence: format!(
                "It has cleared {} for {} allocations there, which is each page {} times.",
                Cell::Bytes(clearing.bytes),
                count(allocations.map(|(_, count)| count).sum()),
                about(times)
            ),
            advice: "Reuse this memory: allocate it once, outside the loop, or keep freed blocks in a pool.".into(),
            ..Finding::new(Pattern::PageClearing, (Data::Site(site), catalogue), [fault_ns, accesses], scale)
        })
    };
    survey.clearings.iter().filter_map(finding).collect()
}

/// It takes a pass of its own, but only if there are enough walks in all.
pub(super) fn walks(survey: &Survey, scale: &Scale) -> Result<Vec<Finding>, Error> {
    let (trace, catalogue) = (survey.trace, survey.trace.catalogue());
    let Manifest { machine, notes, .. } = trace.manifest();
    let has_tlb = !survey.trust.modelled
        || machine.is_some()
        || notes.iter().any(|it| it == Manifest::MODELLED_TLB);
    let cached_ns = scale
        .machine
        .as_ref()
        .map_or(USUAL_STALL_NS as f64, |it| it.tlb.walk_ns + it.llc.latency_ns);
    let latency_ns = scale.machine.as_ref().map_or(0.0, |it| it.memory.latency_ns);
    let most_ns = (survey.walks as f64 * (cached_ns + latency_ns)) as u64;
    if !has_tlb || !scale.is_notable(most_ns / WALKS_AT_ONCE, survey.walks) {
        return Ok(Vec::new());
    }
    let (sites, on_bus) = match tlb::walks_by_site(trace) {
        Err(Error::Lacks { .. }) => return Ok(Vec::new()),
        found => found?,
    };
    let mut by_data = FxHashMap::<Data, [u64; 2]>::default();
    for (data, [walks, left]) in
        sites.into_iter().filter_map(|(site, counts)| Some((Data::of(site, catalogue)?, counts)))
    {
        let sums = by_data.entry(data).or_default();
        *sums = [sums[0] + walks, sums[1] + walks - left];
    }
    let finding = |(data, [walks, saved]): (Data, [u64; 2])| {
        let gain_ns = (saved as f64 * (cached_ns + on_bus * latency_ns)) as u64;
        (2 * saved > walks && scale.is_notable(gain_ns / WALKS_AT_ONCE, saved)).then_some(())?;
        let gain_ns = gain_ns.min(survey.active_ns(|own| own.data == data));
        let line = busiest_line(survey, data);
        let reader =
            line.as_ref().map(|line| format!(", which {line} reads most")).unwrap_or_default();
        Some(Finding {
            title: format!("The TLB cannot cover {}{reader}", words::data(data, catalogue)),
            line,
            evidence: format!(
                "Its pages of 4 KiB caused {} page walks, of which huge pages would save {}.",
                count(walks),
                share(saved, walks)
            ),
            advice: "Give it huge pages: align it to 2 MiB, and call madvise(MADV_HUGEPAGE) before its first use.".into(),
            ..Finding::new(Pattern::TlbWalks, (data, catalogue), [gain_ns, (saved as f64 * on_bus) as u64], scale)
        })
    };
    Ok(by_data.into_iter().filter_map(finding).collect())
}

fn busiest_line(survey: &Survey, data: Data) -> Option<String> {
    let (catalogue, mut reads) = (survey.trace.catalogue(), FxHashMap::default());
    for (lane, sums) in &survey.lanes {
        if let Some(line) = survey.use_of(lane).filter(|it| it.data == data).and_then(|it| it.line)
        {
            *reads.entry(line).or_insert(0) += sums.reads;
        }
    }
    reads
        .into_iter()
        .map(|(line, reads)| (Reverse(reads), catalogue.term_name(line)))
        .min()
        .map(|(_, name)| name)
}
