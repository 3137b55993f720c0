//! Numbers and times in a meter's cells.

use super::columns::{Column, Columns};
use super::stamps::{self, Slashed, Time};
use super::units::{DAY, Scale, UNIX_TIME, unit_of};

/// The file's decimal sign, where some cell shows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decimal {
    Point,
    Comma,
    Unknown,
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

    /// In the quantity's base unit; `None` for a missing reading, or a spreadsheet's error.
    pub fn read(self, cell: &str, column: &Column) -> Result<Option<f64>, String> {
        if ["", "-", "na", "n/a", "nan", "null"].contains(&cell.to_lowercase().as_str())
            || cell.starts_with('#')
        {
            return Ok(None);
        }
        let refuse = || format!("{cell:?} is not a number that fits its column");
        let (number, suffix) = split_unit(cell);
        let scale = match suffix {
            "" => column.scale.unwrap_or(Scale::Times(1.0)),
            _ => unit_of(column.quantity, suffix).ok_or_else(refuse)?,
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
            .map(|value| scale.apply(value))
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

pub(super) fn time(
    cell: &str,
    column: &Column,
    decimal: Decimal,
    slashed: Slashed,
) -> Result<Time, String> {
    if cell.contains(':') {
        return stamps::read(cell, slashed).ok_or_else(|| {
            format!("{cell:?} is not a time such as 12.5, 14:03:20.5 or 2026-03-01T14:03:20.5Z")
        });
    }
    let mut seconds = decimal.read(cell, column)?.ok_or("the time is missing")?;
    // Times since 1970 show their unit by their size.
    while column.scale.is_none() && seconds > 1000.0 * UNIX_TIME {
        seconds /= 1000.0;
    }
    // Days are a spreadsheet's, which do not count from 1970.
    Ok(Time { seconds, zoned: column.scale != Some(Scale::Times(DAY)), of_day: false })
}
