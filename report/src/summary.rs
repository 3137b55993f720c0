//! All that the page knows of a trace, in the shape that `script/trace.js` reads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hmtt_analysis::Error;
use hmtt_analysis::advice::Advice;
use hmtt_analysis::survey::{BINS, Survey};
use hmtt_annotate::{Catalogue, Crossings, Group};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cubes::{Cube, Lanes, Samples, busy_bins};
use crate::page::assemble;
use crate::panels::Panels;
use crate::rows::{COLUMNS, FIELD, Row, Rows};
use crate::spans::Spans;
use crate::text::{LONGEST_NAME, clip};
use crate::{facts, sources, structures, trust};

/// How many the survey should keep.
pub const SAMPLES: usize = 100_000;
const LARGEST_PAGE: usize = 5_000_000;
/// Each step halves the samples, the cells, the rows, and the length of names and stacks.
const MOST_COARSENING: u32 = 6;
const MOST_CELLS: usize = 100_000;
const MOST_PAUSES: usize = 500;
const DEEPEST_STACK: usize = 48;
const LONGEST_SENTENCE: usize = 1000;

#[derive(Serialize)]
struct Page {
    title: String,
    facts: Vec<String>,
    trace: Data,
}

#[derive(Serialize)]
struct Data {
    /// The first tells more times apart, and the second lines and fields.
    cubes: [Cube; 2],
    samples: Samples,
    #[serde(flatten)]
    rest: Value,
}

struct Summary<'a> {
    survey: &'a Survey<'a>,
    advice: &'a Advice,
    catalogue: &'a Catalogue,
    spans: &'a Spans,
    panels: &'a Panels,
    rows: Rows,
    coarsening: u32,
}

/// A long trace gets the panels of the slow analyses only if `has_all_analyses`.
pub fn trace_page(
    survey: &Survey,
    advice: &Advice,
    capture: &str,
    has_all_analyses: bool,
) -> Result<String, Error> {
    let (trace, catalogue) = (survey.trace, survey.trace.catalogue());
    let (spans, panels) = (&Spans::read(trace)?, &Panels::of(trace, has_all_analyses)?);
    let mut page = String::new();
    for coarsening in 0..=MOST_COARSENING {
        let rows = Rows::choose(survey, coarsening);
        let trace = Summary { survey, advice, catalogue, spans, panels, rows, coarsening }.data();
        page = assemble(&Page {
            title: facts::title(survey.trace, capture),
            facts: facts::facts(survey, capture),
            trace,
        });
        if page.len() <= LARGEST_PAGE {
            break;
        }
    }
    Ok(page)
}

impl Summary<'_> {
    fn name(&self, text: &str) -> String {
        clip(text, (LONGEST_NAME >> self.coarsening).max(32))
    }

    fn data(&self) -> Data {
        let Self { survey, rows, catalogue, .. } = self;
        let all = Vec::from_iter(0..COLUMNS.len());
        let of_owners =
            Vec::from_iter(all.iter().copied().filter(|it| ![Crossings::LINE, FIELD].contains(it)));
        let cubes = [of_owners, all]
            .map(|it| Cube::of(survey, Lanes::of(rows, &it), MOST_CELLS >> self.coarsening));
        let start_of = |bin| survey.trace.nanos(survey.bins.start_of(bin));
        let unsure =
            survey.lanes.iter().filter(|(lane, _)| survey.group(lane, Crossings::SITE).is_unsure());
        let places = rows.lists[Crossings::LINE]
            .iter()
            .filter_map(|row| self.group(*row).and_then(|it| catalogue.place(it)));
        let fields = rows.lists[FIELD].iter().filter_map(|row| match row {
            Row::Field(place) => Some(&survey.fields[*place as usize]),
            _ => None,
        });
        let (name, busy) = (|text: &str| self.name(text), busy_bins(survey));
        let list = |(column, list): (&str, &Vec<Row>)| {
            (column.to_owned(), Value::from_iter(list.iter().map(|it| self.row(*it))))
        };
        let rest = json!({
            "findings": self.findings(),
            "summary": Value::from_iter(self.advice.summary.iter().map(|text| clip(text, LONGEST_SENTENCE))),
            "trust": trust::describe(&survey.trust, unsure.map(|(_, sums)| sums.accesses()).sum(), survey.trace),
            "sampled": survey.trust.sampled,
            "edges_ns": Value::from_iter((0..=BINS).map(start_of)),
            "counted_ns": Value::from_iter((0..BINS).map(|bin| survey.counted.within(&(start_of(bin)..start_of(bin + 1))))),
            "busy_bins": [busy.start, busy.end],
            "rows": Value::from_iter(COLUMNS.into_iter().zip(&rows.lists).map(list)),
            "allocations": self.allocations(),
            "files": sources::files(places, catalogue, self.coarsening),
            "structures": structures::of(fields, catalogue, &name),
            "pauses": self.pauses(),
            "spans": self.spans.to_json(catalogue, &name),
            "phases": self.panels.phases(),
            "panels": self.panels.to_json(self.coarsening, catalogue, &name),
            "skipped_panels": self.panels.skipped,
        });
        Data { samples: Samples::of(survey, &cubes[1].lanes, self.coarsening), cubes, rest }
    }

    fn group(&self, row: Row) -> Option<Group> {
        if let Row::Group(group) | Row::Pool(group) = row { Some(group) } else { None }
    }

    fn row(&self, row: Row) -> Value {
        let (catalogue, label) = (self.catalogue, row.label(self.survey));
        let process = self.group(row).and_then(|group| catalogue.group_process(group));
        let mut json = match row {
            Row::Group(Group::Object(id)) => {
                let object = catalogue.object(id);
                json!({"bytes": object.size, "site": object.stack.map(|it| self.name(&catalogue.stack_name(it)))})
            }
            Row::Group(group) => {
                json!({"source": catalogue.place(group).and_then(sources::position)})
            }
            Row::Pool(_) => json!({}),
            Row::Stack(id) => {
                let frames = catalogue
                    .stack(id)
                    .and_then(|stack| stack.frames.get(stack.skip..))
                    .unwrap_or_default();
                let frames = frames.iter().take(DEEPEST_STACK >> self.coarsening).rev();
                json!({"frames": Value::from_iter(frames.map(|frame| self.name(&Catalogue::frame_name(frame))))})
            }
            Row::Field(place) => {
                let field = &self.survey.fields[place as usize];
                json!({"structure": field.structure, "member": field.member})
            }
        };
        json["name"] = self.name(&label.name).into();
        json["pid"] = label.pid.into();
        json["process"] = process.map(|id| self.name(&catalogue.process(id).name)).into();
        json
    }

    /// Each with the busiest row by site that has its data.
    fn findings(&self) -> Value {
        let sites = || self.rows.lists[Crossings::SITE].iter().map(|row| self.group(*row));
        let finding = |it: &hmtt_analysis::advice::Finding| {
            let site =
                sites().position(|site| site.is_some_and(|site| it.is_about(site, self.catalogue)));
            let [title, evidence, advice, gain] = [&it.title, &it.evidence, &it.advice, &it.gain]
                .map(|text| clip(text, LONGEST_SENTENCE));
            json!({"title": title, "evidence": evidence, "advice": advice, "gain": gain, "site": site.map(|place| place + 1)})
        };
        self.advice.findings.iter().map(finding).collect()
    }

    /// By the number of a row by site: each bin, and its count.
    fn allocations(&self) -> Value {
        let numbers = BTreeMap::from_iter(
            self.rows.lists[Crossings::SITE].iter().filter_map(|row| self.group(*row)).zip(1_u16..),
        );
        let (mut all, joined) = (BTreeMap::<u16, BTreeMap<u16, u64>>::new(), 1 << self.coarsening);
        for (&(site, bin), count) in &self.survey.allocations {
            if let Some(number) = numbers.get(&site) {
                *all.entry(*number).or_default().entry(bin - bin % joined).or_default() += count;
            }
        }
        all.into_iter()
            .map(|(number, bins)| (number.to_string(), json!(Vec::from_iter(bins))))
            .collect()
    }

    fn pauses(&self) -> Value {
        let mut pauses = self.survey.counted.paused.to_vec();
        pauses.sort_by_key(|pause| Reverse(pause.end - pause.start));
        let span = |pause: &std::ops::Range<u64>| json!({"name": "paused", "from_ns": pause.start, "to_ns": pause.end});
        pauses.iter().take(MOST_PAUSES).map(span).collect()
    }
}
