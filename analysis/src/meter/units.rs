//! The units that meters write, in any letter case.

/// A time in seconds beyond this (the year 2001) is since 1970, not since the log began.
pub(super) const UNIX_TIME: f64 = 1e9;
pub(super) const DAY: f64 = 86_400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quantity {
    Time,
    Power,
    Voltage,
    Current,
    Energy,
}

impl Quantity {
    pub fn base_unit(self) -> &'static str {
        match self {
            Self::Time => "seconds",
            Self::Power => "watts",
            Self::Voltage => "volts",
            Self::Current => "amperes",
            Self::Energy => "joules",
        }
    }
}

/// The way to a quantity's base unit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    Times(f64),
    /// Decibels above this many watts.
    Decibels(f64),
}

impl Scale {
    pub fn apply(self, number: f64) -> f64 {
        match self {
            Self::Times(factor) => number * factor,
            Self::Decibels(watts) => watts * 10_f64.powf(number / 10.0),
        }
    }
}

/// Nothing here is measured in mega-units, so `MW` is a milliwatt in capitals.
pub(super) fn unit(word: &str) -> Option<(Quantity, Scale)> {
    use Quantity::*;
    let base = |word: &str| match word.strip_suffix('s').filter(|w| w.len() > 1).unwrap_or(word) {
        "s" | "sec" | "second" => Some((Time, 1.0)),
        "min" | "minute" => Some((Time, 60.0)),
        "hour" => Some((Time, 3600.0)),
        "w" | "watt" => Some((Power, 1.0)),
        "v" | "volt" => Some((Voltage, 1.0)),
        "a" | "amp" | "ampere" => Some((Current, 1.0)),
        "j" | "joule" => Some((Energy, 1.0)),
        "wh" => Some((Energy, 3600.0)),
        _ => None,
    };
    let prefixes = [
        ("", 1.0),
        ("k", 1e3),
        ("kilo", 1e3),
        ("m", 1e-3),
        ("milli", 1e-3),
        ("u", 1e-6),
        ("µ", 1e-6),
        ("μ", 1e-6),
        ("micro", 1e-6),
        ("n", 1e-9),
        ("nano", 1e-9),
    ];
    match word.to_lowercase().as_str() {
        "dbm" | "dbmw" => Some((Power, Scale::Decibels(1e-3))),
        "dbw" => Some((Power, Scale::Decibels(1.0))),
        word => prefixes.into_iter().find_map(|(prefix, factor)| {
            let (quantity, scale) = base(word.strip_prefix(prefix)?)?;
            Some((quantity, Scale::Times(scale * factor)))
        }),
    }
}

/// Also takes the words that alone would not show a column to hold times.
pub(super) fn unit_of(quantity: Quantity, word: &str) -> Option<Scale> {
    match (quantity, word.to_lowercase().as_str()) {
        (Quantity::Time, "h" | "hr" | "hrs") => Some(Scale::Times(3600.0)),
        (Quantity::Time, "d" | "day" | "days") => Some(Scale::Times(DAY)),
        _ => unit(word).filter(|unit| unit.0 == quantity).map(|unit| unit.1),
    }
}

/// Units that a meter may write, and that are not converted.
pub(super) fn is_foreign(word: &str) -> bool {
    const FOREIGN: &str = "db dbc dbfs dbu dbv dbmv dbuv dbµv va kva var kvar hp btu cal kcal \
                           ah mah percent ticks cycles counts samples";
    FOREIGN.split_whitespace().any(|foreign| foreign == word.to_lowercase())
}
