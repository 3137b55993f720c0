//! Numbers and times in a meter's cells.

use chrono::{DateTime, NaiveDateTime, NaiveTime, Timelike};

use super::UNIX_TIME;
use super::columns::{Column, Columns, unit};

/// The file's decimal sign, where some cell shows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decimal {
    Point,
    Comma,
    Unknown,
}

pub(super) struct Time {
    pub seconds: f64,
    /// False for a date or a time of day that names no time zone.
    pub zoned: bool,
    /// Without a date, so that it returns to zero at midnight.
    pub of_day: bool,
}

impl Decimal {
    pub fn of(mut rows: impl Iterator<Item = csv::StringRecord>, columns: &Columns) -> Self {
        let shown = |row: csv::StringRecord| {
            let all = columns.readings.iter().chain([&columns.time]);
            all.filter_map(|column| row.get(column.index)).find_map(Self::shown_by)
        };
        rows.find_map(shown).unwrap_or(Self::Unknown)
    }

    fn shown_by(cell: &str) -> Option<Self> {
        let number = split_unit(cell).0;
        let at = number.rfind(['.', ','])?;
        let (whole, fraction) = (number[..at].trim_start_matches(['-', '+']), &number[at + 1..]);
        let (sign, other) = match &number[at..=at] {
            "." => (Self::Point, Self::Comma),
            _ => (Self::Comma, Self::Point),
        };
        if !whole.chars().all(|c| c.is_ascii_digit() || matches!(c, '.' | ',')) {
            return None;
        }
        if whole.contains(&number[at..=at]) {
            return (fraction.len() == 3).then_some(other);
        }
        let may_be_thousands = fraction.len() == 3 && (1..=3).contains(&whole.len());
        (!may_be_thousands || whole.starts_with('0')).then_some(sign)
    }

    /// In the quantity's base unit; `None` for a missing reading.
    pub fn read(self, cell: &str, column: &Column) -> Result<Option<f64>, String> {
        if ["", "-", "na", "n/a", "#n/a", "nan", "null"].contains(&cell.to_lowercase().as_str()) {
            return Ok(None);
        }
        let refuse = || format!("{cell:?} is not a number that fits its column");
        let (number, suffix) = split_unit(cell);
        let scale = match unit(suffix) {
            Some((quantity, scale)) if quantity == column.quantity => scale,
            _ if suffix.is_empty() => column.scale.unwrap_or(1.0),
            _ => return Err(refuse()),
        };
        let (point, thousands) = if self == Self::Comma { (',', '.') } else { ('.', ',') };
        let whole = number.split(point).next().unwrap_or_default();
        let grouped = whole.split(thousands).skip(1).all(|group| group.len() == 3);
        if number.contains(thousands)
            && (self == Self::Unknown
                || !grouped
                || !whole.contains(thousands)
                || whole.starts_with('0'))
        {
            return Err(format!(
                "{cell:?} is ambiguous: write decimals with a point, and nothing between thousands"
            ));
        }
        let value = number.replace(thousands, "").replace(point, ".").parse::<f64>();
        value
            .ok()
            .map(|value| value * scale)
            .filter(|v| v.abs() < 1e20)
            .map(Some)
            .ok_or_else(refuse)
    }
}

fn split_unit(cell: &str) -> (String, &str) {
    let cell = cell.trim_matches('"');
    let number = cell.trim_end_matches(char::is_alphabetic);
    let plain = number.replace(|c: char| c.is_whitespace() || c == '\'', "").replace('−', "-");
    (plain, &cell[number.len()..])
}

pub(super) fn time(cell: &str, column: &Column, decimal: Decimal) -> Result<Time, String> {
    if cell.contains(':') {
        return stamp(cell).ok_or_else(|| {
            format!("{cell:?} is not a time such as 12.5, 14:03:20.5 or 2026-03-01T14:03:20.5Z")
        });
    }
    let mut seconds = decimal.read(cell, column)?.ok_or("the time is missing")?;
    // Times since 1970 show their unit by their size.
    while column.scale.is_none() && seconds > 1000.0 * UNIX_TIME {
        seconds /= 1000.0;
    }
    Ok(Time { seconds, zoned: true, of_day: false })
}

fn stamp(cell: &str) -> Option<Time> {
    let text = cell.to_uppercase().replace(" UTC", "Z").replace('T', " ").replace(',', ".");
    let seconds = |time: NaiveDateTime| time.and_utc().timestamp_micros() as f64 / 1e6;
    for date in ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y"] {
        if let Ok(time) = DateTime::parse_from_str(&text, &format!("{date} %H:%M:%S%.f %#z")) {
            return Some(Time { seconds: seconds(time.naive_utc()), zoned: true, of_day: false });
        }
        if let Ok(time) = NaiveDateTime::parse_from_str(&text, &format!("{date} %H:%M:%S%.f")) {
            return Some(Time { seconds: seconds(time), zoned: false, of_day: false });
        }
    }
    let time = NaiveTime::parse_from_str(&text, "%H:%M:%S%.f").ok()?;
    let seconds = f64::from(time.num_seconds_from_midnight()) + f64::from(time.nanosecond()) / 1e9;
    Some(Time { seconds, zoned: false, of_day: true })
}
