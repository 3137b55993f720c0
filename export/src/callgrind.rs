//! Reads and writes by source line, for `callgrind_annotate` and KCachegrind.

use std::io;

use hmtt_annotate::{Key, Row, Trust};
use hmtt_files::printable;
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::job::{Job, Stream, trust_json};

/// Valgrind's word for a file that is not known.
const UNKNOWN: &str = "???";

/// A name is spelled once, after its number, so one that begins like a number is no trouble.
#[derive(Default)]
struct Names(FxHashMap<String, usize>);

impl Names {
    fn write(&mut self, out: &mut Stream, field: &str, name: &str) -> io::Result<()> {
        if let Some(number) = self.0.get(name) {
            return writeln!(out, "{field}=({number})");
        }
        self.0.insert(name.into(), self.0.len() + 1);
        writeln!(out, "{field}=({}) {}", self.0.len(), printable(name))
    }
}

fn costs(row: &Row) -> Vec<u64> {
    let weights = row.samples.iter().flat_map(|it| [it.weighted_reads, it.weighted_writes]);
    [row.reads, row.writes].into_iter().chain(weights).collect()
}

fn spaced(numbers: &[u64]) -> String {
    Vec::from_iter(numbers.iter().map(u64::to_string)).join(" ")
}

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let (trace, catalogue) = (job.trace, job.trace.catalogue());
    let is_sampled = trace.trust().sampled;
    let report =
        if is_sampled { trace.measured_report(Key::Line.into()) } else { trace.report(Key::Line) }?;
    catalogue.flaws_of_files().iter().for_each(|flaw| job.advise(flaw.clone()));
    let mut totals = vec![0_u64; if is_sampled { 4 } else { 2 }];
    for row in &report.rows {
        totals
            .iter_mut()
            .zip(costs(row))
            .for_each(|(total, own)| *total = total.saturating_add(own));
    }
    writeln!(out, "# callgrind format\nversion: 1\ncreator: hmtt")?;
    writeln!(out, "cmd: {}", printable(&trace.manifest().command.join(" ")))?;
    writeln!(out, "desc: Trust: {}\npositions: line", trust_json(&report.trust))?;
    let weighted = if is_sampled { " WeightedReads WeightedWrites" } else { "" };
    writeln!(out, "events: Reads Writes{weighted}\nsummary: {}\n", spaced(&totals))?;

    let [mut objects, mut files, mut functions] = <[Names; 3]>::default();
    for row in &report.rows {
        let place = catalogue.place(row.group);
        let (file, line) =
            place.as_ref().and_then(|it| it.source.clone()).unwrap_or((UNKNOWN.into(), 0));
        let object = place.as_ref().map_or(UNKNOWN, |it| &catalogue.file(it.file).key.path);
        objects.write(out, "ob", object)?;
        files.write(out, "fl", &file)?;
        functions.write(
            out,
            "fn",
            place.as_ref().map_or(&row.name, |it| it.function.as_ref().unwrap_or(&row.name)),
        )?;
        writeln!(out, "{line} {}", spaced(&costs(row)))?;
    }
    Ok(report.trust)
}
