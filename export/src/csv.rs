//! A header, then one row an access.

use hmtt_annotate::{Batch, Trace, Trust};

use crate::column::{Columns, EMPTY, Kind, Rows, Texts};
use crate::digits;
use crate::error::Result;
use crate::job::{Job, Stream};
use crate::pipeline::{self, Chunk};

/// So few that their cells stay in the first caches.
const ROWS_AT_ONCE: usize = 512;

enum Field {
    Number,
    Address,
    Text(Texts<String>),
}

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let (trace, columns) = (job.trace, &job.columns());
    writeln!(out, "{}", columns.names().join(","))?;
    let field = |kind| match kind {
        Kind::Number => Field::Number,
        Kind::Address => Field::Address,
        Kind::Text(namer) if job.is_shown => {
            Field::Text(Texts::new(namer, |name| as_text(hmtt_files::printable(&name))))
        }
        Kind::Text(namer) => Field::Text(Texts::new(namer, as_text)),
    };
    let new = || {
        let fields = columns.iter().map(|column| (field(column.kind), Vec::new())).collect();
        Lines { trace, columns, rows: Rows::default(), fields, text: Vec::new() }
    };
    pipeline::run(trace, columns.needs(), new, |lines| Ok(out.write_all(&lines.text)?))
}

struct Lines<'a> {
    trace: &'a Trace,
    columns: &'a Columns,
    rows: Rows,
    /// Each with its cells.
    fields: Vec<(Field, Vec<u64>)>,
    text: Vec<u8>,
}

impl Chunk for Lines<'_> {
    const SIZE: usize = 1 << 13;

    fn add(&mut self, batch: &Batch, positions: &[usize]) {
        self.rows.add(batch, positions, self.columns);
    }

    fn encode(&mut self) -> Result<()> {
        self.text.clear();
        for first in (0..self.rows.count()).step_by(ROWS_AT_ONCE) {
            let part = first..self.rows.count().min(first + ROWS_AT_ONCE);
            for (column, (_, cells)) in self.columns.iter().zip(&mut self.fields) {
                cells.clear();
                (column.cells)(self.trace, &self.rows, part.clone(), cells);
            }
            (0..part.len()).for_each(|row| self.encode_row(row));
        }
        self.rows.clear();
        Ok(())
    }
}

impl Lines<'_> {
    #[inline]
    fn encode_row(&mut self, row: usize) {
        let (start, text) = (self.text.len(), &mut self.text);
        for (field, cells) in &mut self.fields {
            match (field, cells[row]) {
                (_, EMPTY) => {}
                (Field::Number, number) => digits::decimal(text, number),
                (Field::Address, address) => digits::hexadecimal(text, address),
                (Field::Text(texts), key) => {
                    text.extend_from_slice(texts.get(self.trace.catalogue(), key).as_bytes());
                }
            }
            text.push(b',');
        }
        text.pop();
        // Readers skip an empty line, which would lose the row.
        if text.len() == start {
            text.extend_from_slice(b"\"\"");
        }
        text.push(b'\n');
    }
}

/// Quoted as in RFC 4180, after an apostrophe if a spreadsheet would take it for a formula. One
/// that starts with an apostrophe gets another, so that removing the first always gives the name.
fn as_text(mut name: String) -> String {
    if name.starts_with(['\'', '\t', '\r']) || name.trim_start().starts_with(['=', '+', '-', '@']) {
        name.insert(0, '\'');
    }
    if name.contains([',', ';', '"', '\t', '\r', '\n']) {
        name = format!("\"{}\"", name.replace('"', "\"\""));
    }
    name
}
