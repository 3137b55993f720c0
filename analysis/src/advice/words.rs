//! Figures and names as sentences have them.

use hmtt_annotate::Catalogue;

use crate::Cell;
use crate::survey::Data;

pub fn count(number: u64) -> String {
    Cell::Count(number).to_string()
}

pub fn time(nanoseconds: u64) -> String {
    Cell::nanos(nanoseconds).to_string()
}

/// Never rounds a part to nothing or to everything.
pub fn share(part: u64, whole: u64) -> String {
    match (100.0 * part as f64 / whole.max(1) as f64).round() {
        0.0 if part > 0 => "under 1%".into(),
        100.0 if part < whole => "over 99%".into(),
        percent => format!("{percent}%"),
    }
}

/// An estimate, to two digits.
pub fn about(number: f64) -> String {
    let unit = 10_f64.powf((number.log10().floor() - 1.0).max(0.0));
    format!("about {}", count(((number / unit).round() * unit) as u64))
}

/// `a`, `a and b`, `a, b and c`.
pub fn list(names: &[String]) -> String {
    match names {
        [earlier @ .., last] if !earlier.is_empty() => format!("{} and {last}", earlier.join(", ")),
        _ => names.concat(),
    }
}

pub fn data(data: Data, catalogue: &Catalogue) -> String {
    match data {
        Data::Site(site) if !Catalogue::is_title(catalogue.site(site)) => {
            format!("the memory from {}", data.name(catalogue))
        }
        _ => data.name(catalogue),
    }
}
