//! A power meter's log: a CSV with a column of times and one of watts, or of volts and amperes.

use std::ops::Range;
use std::path::Path;

use super::columns::{Column, Columns};
use super::stamps::Slashed;
use super::units::{DAY, Quantity, UNIX_TIME};
use super::values::{self, Decimal};
use crate::{Error, text};

const LARGEST_FILE: u64 = 256 << 20;
/// How far down the header may be.
const PREAMBLE_LINES: usize = 100;
/// The years 2000 to 2100, in the days that a spreadsheet counts.
const SPREADSHEET_DATES: Range<f64> = 36_526.0..73_051.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    /// Seconds since the first row, and watts. Each reading holds until the next.
    pub samples: Vec<(f64, f64)>,
    /// Seconds since 1970 at the first row, if the file says.
    pub unix_start: Option<f64>,
    /// Rows that lack their time or their reading.
    pub gaps: u64,
    /// What had to be assumed, a sentence each.
    pub assumptions: Vec<String>,
}

impl Log {
    pub fn read(path: &Path, column: Option<&str>) -> Result<Self, Error> {
        let text = text::read(path, LARGEST_FILE)?;
        Self::parse(&text, column).map_err(|reason| Error::File { path: path.into(), reason })
    }

    pub fn parse(text: &str, column: Option<&str>) -> Result<Self, String> {
        let (separator, header_row, mut columns) = find_header(text, column)?;
        let decimal = Decimal::of(records(text, separator).skip(header_row + 1), &columns);
        let times = records(text, separator).skip(header_row + 1);
        let slashed =
            Slashed::of(times.filter_map(|row| Some(row.get(columns.time.index)?.into())))?;
        let mut samples: Vec<(f64, f64)> = Vec::new();
        // Of every row that has a time: the log starts at its first, even without a reading.
        let (mut previous, mut start) = (None, f64::INFINITY);
        let (mut gaps, mut zoned, mut stamped) = (0, true, false);
        for record in records(text, separator).skip(header_row + 1) {
            let line = record.position().map_or(0, csv::Position::line);
            let at_line = |reason| format!("line {line}: {reason}");
            let cell = |column: &Column| record.get(column.index).unwrap_or_default();
            // A spreadsheet's `#DIV/0!` has a digit too.
            let has_time = cell(&columns.time).contains(char::is_numeric)
                && !cell(&columns.time).starts_with('#');
            if !has_time || is_comment(&record) {
                let is_number = |cell: &str| {
                    let digits = cell.trim_start_matches(|c: char| !c.is_alphanumeric());
                    digits.starts_with(|c: char| c.is_numeric())
                };
                // A row without numbers holds units, the header again, a rule or nothing.
                if record.iter().any(is_number) {
                    gaps += u64::from(!is_comment(&record) && !is_total(&record));
                } else if samples.is_empty() {
                    columns.take_units(&record);
                }
                continue;
            }
            if record.iter().skip(columns.width).any(|cell| !cell.is_empty()) {
                return Err(at_line("more cells than the header has; is a comma unquoted?".into()));
            }
            let mut time = values::time(cell(&columns.time), &columns.time, decimal, slashed)
                .map_err(at_line)?;
            zoned &= time.zoned;
            stamped |= cell(&columns.time).contains(':');
            if time.of_day
                && let Some(previous) = previous
            {
                time.seconds += f64::round((previous - time.seconds) / DAY) * DAY;
            }
            previous = Some(time.seconds);
            start = start.min(time.seconds);
            let readings = columns.readings.iter().map(|column| decimal.read(cell(column), column));
            match readings.product::<Result<Option<f64>, String>>().map_err(at_line)? {
                Some(reading) => samples.push((time.seconds, reading)),
                None => gaps += 1,
            }
        }
        samples.sort_by(|a, b| a.0.total_cmp(&b.0));
        samples.iter_mut().for_each(|sample| sample.0 -= start);
        // Clock times need no unit.
        let time = Some(&columns.time).filter(|_| !stamped && start <= UNIX_TIME);
        let checked = columns.readings.iter().chain(time).map(Column::check_unit);
        let dated = time.filter(|_| SPREADSHEET_DATES.contains(&start)).map(Column::check_dates);
        let assumptions =
            checked.chain(dated).filter_map(Result::transpose).collect::<Result<_, _>>()?;
        if columns.readings[0].quantity == Quantity::Energy {
            samples = differentiate(&samples)?;
        }
        if samples.last().is_none_or(|last| last.0 == samples[0].0) {
            return Err("fewer than two readings at different times follow the header".into());
        }
        Ok(Self {
            samples,
            unix_start: (zoned && start > UNIX_TIME).then_some(start),
            gaps,
            assumptions,
        })
    }
}

/// A spreadsheet's `#N/A`, `#VALUE!` and `####` are cells that have lost their value.
fn is_comment(record: &csv::StringRecord) -> bool {
    let Some(rest) = record.get(0).and_then(|cell| cell.strip_prefix('#')) else { return false };
    let is_error = rest.eq_ignore_ascii_case("n/a")
        || rest.ends_with(['!', '?']) && !rest.contains(' ')
        || rest.starts_with('#') && rest.chars().all(|c| c == '#');
    !is_error
}

fn is_total(record: &csv::StringRecord) -> bool {
    const LABELS: [&str; 8] = ["total", "sum", "average", "avg", "mean", "median", "min", "max"];
    let first = record.iter().find(|cell| !cell.is_empty()).unwrap_or_default().to_lowercase();
    LABELS.iter().any(|label| first.starts_with(label))
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::StringRecord> {
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Valid text in memory, with rows of any length, leaves the reader no way to fail.
    format.from_reader(text.as_bytes()).into_records().flatten()
}

fn find_header(text: &str, column: Option<&str>) -> Result<(u8, usize, Columns), String> {
    let mut refusal = None;
    for separator in *b",;\t|" {
        for (row, record) in records(text, separator).take(PREAMBLE_LINES).enumerate() {
            match Columns::find(&record, column) {
                Ok(Some(columns)) => return Ok((separator, row, columns)),
                Ok(None) => {}
                Err(reason) => refusal = refusal.or(Some(reason)),
            }
        }
    }
    Err(refusal.unwrap_or_else(|| match column {
        Some(name) => format!("no header row has both a time column and the column {name:?}"),
        None => "no header row names a time column and a power column (or voltage and current, \
                 or energy), as in `time (s),power (W)`; --meter-column names another"
            .into(),
    }))
}

/// From a counter of joules to watts.
fn differentiate(samples: &[(f64, f64)]) -> Result<Vec<(f64, f64)>, String> {
    let mut watts = Vec::with_capacity(samples.len());
    for pair in samples.windows(2) {
        let [(start, before), (end, after)] = [pair[0], pair[1]];
        if after < before {
            return Err(format!("the energy falls after {start} s, so it is not a running total"));
        }
        if end > start {
            watts.push((start, (after - before) / (end - start)));
        }
    }
    watts.extend(samples.last().zip(watts.last().copied()).map(|(end, last)| (end.0, last.1)));
    Ok(watts)
}
