//! Dates and times of day in a meter's cells.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

const DATES: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d. %Y"];
const CLOCKS: [&str; 2] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p"];

pub(super) struct Time {
    pub seconds: f64,
    /// False for a date or a time of day that names no time zone.
    pub zoned: bool,
    /// Without a date, so that it returns to zero at midnight.
    pub of_day: bool,
}

/// How a file's dates such as `1/3/2026` are read, if it has any.
#[derive(Clone, Copy)]
pub(super) struct Slashed(Option<&'static str>);

impl Slashed {
    /// The order matters only where the date changes, and then some date must show it.
    pub fn of(cells: impl Iterator<Item = String>) -> Result<Self, String> {
        let (mut orders, mut first, mut changes) = (vec!["%m/%d/%Y", "%d/%m/%Y"], None, false);
        for cell in cells.filter(|cell| cell.starts_with(char::is_numeric)) {
            let date = cell.split(' ').next().unwrap_or_default();
            if date.find('/').is_none_or(|length| length > 2) {
                break;
            }
            orders.retain(|order| NaiveDate::parse_from_str(date, order).is_ok());
            changes |= *first.get_or_insert_with(|| date.to_owned()) != date;
        }
        match (first, &orders[..]) {
            (None, _) => Ok(Self(None)),
            (_, &[order]) => Ok(Self(Some(order))),
            (_, &[order, _]) if !changes => Ok(Self(Some(order))),
            (Some(date), _) => Err(format!(
                "dates such as {date} do not show whether the day or the month comes first: \
                 write them as 2026-03-01"
            )),
        }
    }
}

pub(super) fn read(cell: &str, slashed: Slashed) -> Option<Time> {
    let mut text = cell.to_uppercase().replace(" UTC", "Z").replace(',', ".");
    if text.get("2026-03-01".len()..).is_some_and(|rest| rest.starts_with('T')) {
        text = text.replacen('T', " ", 1);
    }
    if let Some(time) = CLOCKS.iter().find_map(|it| NaiveTime::parse_from_str(&text, it).ok()) {
        let whole = f64::from(time.num_seconds_from_midnight());
        let seconds = whole + f64::from(time.nanosecond()) / 1e9;
        return Some(Time { seconds, zoned: false, of_day: true });
    }
    let seconds = |time: NaiveDateTime| time.and_utc().timestamp_micros() as f64 / 1e6;
    let dates = if slashed.0.is_some() { slashed.0.as_slice() } else { &DATES };
    for format in dates.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date} {clock}"))) {
        if let Ok(time) = DateTime::parse_from_str(&text, &format!("{format} %#z")) {
            let zoned = slashed.0.is_none();
            return Some(Time { seconds: seconds(time.naive_utc()), zoned, of_day: false });
        }
        if let Ok(time) = NaiveDateTime::parse_from_str(&text, &format) {
            return Some(Time { seconds: seconds(time), zoned: false, of_day: false });
        }
    }
    None
}
