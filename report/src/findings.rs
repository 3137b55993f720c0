//! The sentences at the top of the page.

use hmtt_analysis::Cell;
use hmtt_annotate::Group;
use hmtt_protocol::LINE_SIZE;
use serde::Serialize;

use crate::holders::{Holder, largest};
use crate::summary::Summary;
use crate::tally::Total;
use crate::text::{clip, count, share};

const MOST_CULPRITS: usize = 3;
/// Less than this share of the traffic is not worth a sentence of its own.
const NOTABLE: f64 = 0.05;
const NAME: usize = 120;

/// With a subject, the text goes on after its name, which the reader can choose as a filter.
#[derive(Serialize)]
pub struct Finding {
    subject: Option<Subject>,
    text: String,
}

#[derive(Serialize)]
struct Subject {
    by: &'static str,
    /// Of the region, or of a holder in the group.
    index: u16,
    name: String,
}

pub fn of(summary: &Summary) -> Vec<Finding> {
    let all = Total::of(summary.tally.lanes.values());
    let plain = |text| Finding { subject: None, text };
    if all.accesses() == 0 {
        let why = if summary.trace.has_bus() {
            "No access passes the filters"
        } else {
            "This capture has no bus trace"
        };
        return vec![plain(format!("{why}, so there is no traffic to show."))];
    }
    let totals: Vec<_> = (0..summary.holders.list.len() as u16)
        .map(|holder| Total::of(summary.lanes_of(holder)))
        .collect();
    let mut findings = culprits(summary, &totals, &all);
    findings.extend(busiest_process(summary, &totals, &all));
    findings.extend(regions(summary, &all));
    if !summary.holders.trust.sampled {
        let bytes = all.accesses() * LINE_SIZE;
        findings.push(plain(format!(
            "In all, {} crossed the memory bus, at {} MB/s on average; {} of it was written.",
            Cell::Bytes(bytes),
            count((bytes as f64 * 1e3 / summary.counted.total().max(1) as f64).round() as u64),
            share(all.writes, all.accesses()),
        )));
    }
    findings
}

/// The busiest objects and mappings. A site's objects count together, unless one dominates them.
fn culprits(summary: &Summary, totals: &[Total], all: &Total) -> Vec<Finding> {
    let (catalogue, list) = (summary.trace.catalogue(), &summary.holders.list);
    let family = |holder: usize| list[holder].site(catalogue).ok_or(holder);
    let members = |key| (0..list.len()).filter(move |holder| family(*holder) == key);
    let is_culprit = |holder: Holder| {
        holder.process(catalogue).is_some() && !matches!(holder, Holder::RestOf(_))
    };
    let owned = (0..list.len()).filter(|holder| is_culprit(list[*holder]));
    let families =
        largest(owned.map(|holder| (family(holder), totals[holder].accesses())), MOST_CULPRITS);
    let notable = families.enumerate().filter(|(rank, (_, accesses))| {
        *accesses > 0 && (*rank == 0 || *accesses as f64 >= NOTABLE * all.accesses() as f64)
    });
    let finding = |(_, (key, accesses)): (_, (_, u64))| {
        let first = members(key).max_by_key(|holder| totals[*holder].accesses())?;
        let (holder, index) = (list[first], first as u16);
        let alone = matches!(holder, Holder::Object(_)) && 2 * totals[first].accesses() > accesses;
        let (by, name, what) = match (key, holder) {
            (Ok(site), _) if !alone => {
                let whole = Total::of(members(key).flat_map(|one| summary.lanes_of(one as u16)));
                let objects = summary
                    .happenings
                    .allocations
                    .get(&site)
                    .map_or(String::new(), |n| count(*n) + " ");
                let text = format!(
                    " allocates {objects}objects, which together cause {}",
                    effect(&whole, all)
                );
                let name = clip(&catalogue.site_name(site), NAME);
                return Some(Finding { subject: Some(Subject { by: "site", index, name }), text });
            }
            (Ok(site), Holder::Object(id)) => {
                let (object, site) = (catalogue.object(id), clip(&catalogue.site_name(site), NAME));
                let size = Cell::Bytes(object.size);
                match object.name {
                    Some(_) => {
                        ("object", holder.name(catalogue), format!(", allocated at {site},"))
                    }
                    None => {
                        ("object", format!("The object of {size}"), format!(" allocated at {site}"))
                    }
                }
            }
            (_, Holder::Group(Group::Preparation(_))) => (
                "object",
                holder.name(catalogue),
                ", the kernel's zeroing and copying of new pages,".into(),
            ),
            _ => ("object", holder.name(catalogue), String::new()),
        };
        let text = format!("{what} causes {}", effect(&totals[first], all));
        Some(Finding { subject: Some(Subject { by, index, name: clip(&name, NAME) }), text })
    };
    notable.filter_map(finding).collect()
}

fn busiest_process(summary: &Summary, totals: &[Total], all: &Total) -> Option<Finding> {
    let (catalogue, list) = (summary.trace.catalogue(), &summary.holders.list);
    let owned = list
        .iter()
        .zip(totals)
        .filter_map(|(holder, total)| Some((holder.process(catalogue)?, total.accesses())));
    let (busiest, accesses) = largest(owned, 1).next()?;
    let index = list.iter().position(|holder| holder.process(catalogue) == Some(busiest))? as u16;
    let process = catalogue.process(busiest);
    let text = format!(
        " (process {}) causes {} of all traffic.",
        process.pid,
        share(accesses, all.accesses())
    );
    Some(Finding {
        subject: Some(Subject { by: "process", index, name: clip(&process.name, NAME) }),
        text,
    })
}

fn regions(summary: &Summary, all: &Total) -> impl Iterator<Item = Finding> {
    let (catalogue, kept) = (summary.trace.catalogue(), &summary.holders.regions);
    let lanes = || {
        summary
            .tally
            .lanes
            .iter()
            .filter(|((_, region), _)| (1..=kept.len()).contains(&(*region).into()))
    };
    let reads = lanes().map(|((_, region), lane)| (*region, Total::of([lane]).reads));
    let notable =
        largest(reads, 2).filter(|(_, reads)| *reads as f64 >= NOTABLE * all.reads as f64);
    notable.map(move |(region, reads)| {
        let inside = lanes().filter(|(key, _)| key.1 == region).map(|(_, lane)| Total::of([lane]));
        let main = inside.filter(|total| 2 * total.reads > reads).map(|total| manner(&total));
        let text = format!(
            ", a region, makes {} of reads{}.",
            share(reads, all.reads),
            String::from_iter(main)
        );
        let name = clip(catalogue.region(kept[usize::from(region) - 1]), NAME);
        Finding { subject: Some(Subject { by: "region", index: region.into(), name }), text }
    })
}

fn effect(part: &Total, all: &Total) -> String {
    let reads = format!("{} of reads{}", share(part.reads, all.reads), manner(part));
    let writes = format!("{} of writes", share(part.writes, all.writes));
    match (part.reads, part.writes) {
        (_, 0) => format!("{reads}."),
        (0, _) => format!("{writes}."),
        _ if part.strides.usual_bytes().is_some() => format!("{reads}, and {writes}."),
        _ => format!("{reads} and {writes}."),
    }
}

fn manner(total: &Total) -> String {
    match total.strides.usual_bytes() {
        None => String::new(),
        Some(bytes) if bytes == LINE_SIZE as i64 => ", line after line".into(),
        Some(bytes @ 0..) => format!(", with a stride of {} bytes", count(bytes.unsigned_abs())),
        Some(bytes) => {
            format!(", backwards with a stride of {} bytes", count(bytes.unsigned_abs()))
        }
    }
}
