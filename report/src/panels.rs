//! The analyses that have data, with their default options.

use hmtt_analysis::{Cell, Error, Extent, Findings, Grouping, Question, Table, UnsureShare};
use hmtt_annotate::{Key, Trace};
use serde_json::{Value, json};

use crate::text::{clip, share};

const MOST_ROWS: usize = 100;
/// For the tables that are drawn as charts.
const MOST_DETAIL: usize = 1024;
const LONGEST_SENTENCE: usize = 600;

pub struct Panels(Vec<(Question, Findings)>);

impl Panels {
    /// Takes one pass over the trace.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let questions = Question::defaults();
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
        Ok(Self(panels))
    }

    /// For the lane above the bandwidth chart. A single phase says nothing.
    pub fn phases(&self) -> Value {
        let tables = self.0.iter().flat_map(|(_, findings)| &findings.tables);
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

    pub fn to_json(&self, coarsening: u32, name: &dyn Fn(&str) -> String) -> Value {
        let sentences = |all: &[String]| {
            Value::from_iter(all.iter().take(MOST_ROWS).map(|text| clip(text, LONGEST_SENTENCE)))
        };
        let cell = |cell: &Cell| json!({"text": name(&cell.to_string()), "number": cell.number()});
        let table = |table: &Table| {
            let most = if table.extent == Extent::Top {
                MOST_ROWS >> (coarsening / 2)
            } else {
                MOST_DETAIL
            };
            let rows =
                table.rows.iter().take(most).map(|row| Value::from_iter(row.iter().map(cell)));
            json!({
                "key": table.key,
                "title": table.title,
                "columns": table.columns,
                "headers": table.headers(),
                "rows": Value::from_iter(rows),
                "left_out": table.rows.len().saturating_sub(most),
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
        self.0.iter().map(panel).collect()
    }
}
