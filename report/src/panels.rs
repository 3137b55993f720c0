//! The analyses that have data, with their default options.

use hmtt_analysis::{Cell, Error, Extent, Findings, Grouping, Question, Table, UnsureShare};
use hmtt_annotate::{Catalogue, Key, Thread, Trace};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::text::{clip, share};

const MOST_ROWS: usize = 100;
/// For the tables that are drawn as charts.
const MOST_DETAIL: usize = 1024;
const MOST_BANKS: usize = 256;
const LONGEST_SENTENCE: usize = 600;

/// The models take three times as long as the rest of the page. Up to here, that is a few seconds.
const SHORT_TRACE: u64 = 10_000_000;

pub struct Panels {
    answers: Vec<(Question, Findings)>,
    /// The names of those that a long trace has only on request.
    pub skipped: Vec<&'static str>,
}

impl Panels {
    /// Takes one pass over the trace.
    pub fn of(trace: &Trace, has_all: bool) -> Result<Self, Error> {
        let blocks = trace
            .capture()
            .bus_blocks()
            .iter()
            .take_while(|block| block.start < trace.span().end.0);
        let has_all = has_all || blocks.last().is_none_or(|last| last.first <= SHORT_TRACE);
        let questions = Question::defaults();
        if !has_all {
            return Ok(Self {
                answers: Vec::new(),
                skipped: questions.iter().map(Question::name).collect(),
            });
        }
        let (answers, _) =
            hmtt_analysis::answer(trace, &questions, Grouping::ByAndObjects(Key::Site.into()))?;
        let mut panels = Vec::new();
        for (question, answer) in questions.into_iter().zip(answers) {
            match answer {
                Ok(mut findings) => {
                    if let Some(UnsureShare { key, part, whole: whole @ 1.. }) = findings.unsure {
                        findings.notes.push(format!("Unsure by {key}: {}.", share(part, whole)));
                    }
                    panels.push((question, findings));
                }
                Err(Error::Lacks { .. }) => {}
                Err(error) => log::warn!("the page has no panel for {}: {error}", question.name()),
            }
        }
        Ok(Self { answers: panels, skipped: Vec::new() })
    }

    /// For the lane above the bandwidth chart. A single phase says nothing.
    pub fn phases(&self) -> Value {
        let tables = self.answers.iter().flat_map(|(_, findings)| &findings.tables);
        let spans = tables.filter(|table| table.key == "phases" && table.rows.len() > 1).flat_map(
            |table| {
                table.rows.iter().map(|row| {
                    let number =
                        |key| row[table.columns.iter().position(|own| own == key)?].number();
                    let name = format!("phase {}", row[0]);
                    json!({"name": name, "from_ns": number("start_ns"), "to_ns": number("end_ns")})
                })
            },
        );
        spans.collect()
    }

    pub fn to_json(
        &self,
        coarsening: u32,
        catalogue: &Catalogue,
        name: &dyn Fn(&str) -> String,
    ) -> Value {
        let sentences = |all: &[String]| {
            Value::from_iter(all.iter().take(MOST_ROWS).map(|text| clip(text, LONGEST_SENTENCE)))
        };
        let parties = lone_threads(catalogue);
        let cell = |cell: &Cell| {
            let text = cell.to_string();
            json!({"party": parties.get(&text).map(|it| name(it)), "text": name(&text), "number": cell.number()})
        };
        let table = |table: &Table| {
            let (rows, joined) = match table.key {
                "timeline" => peaks(table),
                "banks" => (table.rows.iter().take(MOST_BANKS).collect(), 1),
                _ if table.extent == Extent::Top => {
                    (table.rows.iter().take(MOST_ROWS >> (coarsening / 2)).collect(), 1)
                }
                _ => (table.rows.iter().take(MOST_DETAIL).collect(), 1),
            };
            json!({
                "key": table.key,
                "title": table.title,
                "columns": table.columns,
                "headers": table.headers(),
                "rows": Value::from_iter(rows.iter().map(|row| Value::from_iter(row.iter().map(cell)))),
                "left_out": table.rows.len() - rows.len(),
                "joined": joined,
            })
        };
        let panel = |(question, findings): &(Question, Findings)| {
            let tables = findings.tables.iter().filter(|table| !table.rows.is_empty());
            json!({
                "name": question.name(),
                "title": question.title(),
                "summary": sentences(&findings.summary),
                "notes": sentences(&findings.notes),
                "tables": Value::from_iter(tables.map(table)),
            })
        };
        self.answers.iter().map(panel).collect()
    }
}

/// Of each so many rows in turn, the one with the most power. Returns how many that is too.
fn peaks(table: &Table) -> (Vec<&Vec<Cell>>, usize) {
    let (column, joined) = (
        table.columns.iter().position(|key| key == "total_mw"),
        table.rows.len().div_ceil(MOST_DETAIL).max(1),
    );
    let power = |row: &Vec<Cell>| column.and_then(|it| row[it].number()).unwrap_or(-1.0);
    let peaks = table
        .rows
        .chunks(joined)
        .filter_map(|some| some.iter().max_by(|a, b| power(a).total_cmp(&power(b))));
    (peaks.collect(), joined)
}

/// The sharing graph names a process where it knows no thread. If it has only one, the two are one party.
fn lone_threads(catalogue: &Catalogue) -> FxHashMap<String, String> {
    let mut threads = FxHashMap::<_, Vec<_>>::default();
    catalogue
        .threads()
        .iter()
        .for_each(|thread| threads.entry(thread.process).or_default().push(thread));
    let names = |(process, threads): (_, Vec<_>)| {
        let (process, [thread]): (_, [&Thread; 1]) =
            (catalogue.process(process), threads.try_into().ok()?);
        Some((
            format!("{} (pid {})", process.name, process.pid),
            format!("{} ({})", thread.name, thread.tid),
        ))
    };
    threads.into_iter().filter_map(names).collect()
}
