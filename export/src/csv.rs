//! A header, then one row an access.

use hmtt_annotate::Trust;

use crate::column::{EMPTY, Kind, Texts};
use crate::{Job, Result, Stream, digits};

/// So few that their cells stay in the first caches.
const ROWS_AT_ONCE: usize = 512;

enum Field {
    Number,
    Address,
    Text(Texts<String>),
}

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let columns = job.options.columns.clone().unwrap_or_default();
    writeln!(out, "{}", columns.names().join(","))?;
    let field = |kind| match kind {
        Kind::Number => Field::Number,
        Kind::Address => Field::Address,
        Kind::Text(namer) if job.is_shown => {
            Field::Text(Texts::new(namer, |name| as_text(hmtt_files::printable(&name))))
        }
        Kind::Text(namer) => Field::Text(Texts::new(namer, as_text)),
    };
    let mut fields: Vec<_> =
        columns.iter().map(|column| (field(column.kind), Vec::new())).collect();
    let (mut text, mut rows) = (Vec::new(), Vec::new());
    job.visit(columns.needs(), |batch| {
        for accesses in crate::spell(batch, &mut rows).chunks(ROWS_AT_ONCE) {
            for (column, (_, cells)) in columns.iter().zip(&mut fields) {
                cells.clear();
                (column.cells)(job.trace, accesses, cells);
            }
            text.clear();
            for row in 0..accesses.len() {
                let start = text.len();
                for (field, cells) in &mut fields {
                    match (field, cells[row]) {
                        (_, EMPTY) => {}
                        (Field::Number, number) => digits::decimal(&mut text, number),
                        (Field::Address, address) => digits::hexadecimal(&mut text, address),
                        (Field::Text(texts), key) => {
                            text.extend_from_slice(texts.get(batch.catalogue, key).as_bytes());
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
            out.write_all(&text)?;
        }
        Ok(())
    })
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
