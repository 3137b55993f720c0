//! What a meter's header says: which column holds what, and in which unit.

use csv::StringRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quantity {
    Time,
    Power,
    Voltage,
    Current,
    Energy,
}

#[derive(Clone, Copy)]
pub(super) struct Column {
    pub index: usize,
    pub quantity: Quantity,
    /// To seconds, watts, volts, amperes or joules, if the header gives a unit.
    pub scale: Option<f64>,
}

pub(super) struct Columns {
    pub time: Column,
    /// Their product is the reading.
    pub readings: Vec<Column>,
    pub width: usize,
}

/// Nothing here is measured in mega-units, so `MW` is a milliwatt in capitals.
pub(super) fn unit(word: &str) -> Option<(Quantity, f64)> {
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
    let word = word.to_lowercase();
    prefixes.into_iter().find_map(|(prefix, factor)| {
        base(word.strip_prefix(prefix)?).map(|(quantity, scale)| (quantity, scale * factor))
    })
}

/// Splits at punctuation, and where a small letter meets a capital that is not part of a unit.
fn words(cell: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        let mut rest = word;
        while unit(rest).is_none()
            && let Some(at) =
                (rest.char_indices().skip(1).zip(rest.chars())).find_map(|((at, c), before)| {
                    (c.is_uppercase() && before.is_lowercase()).then_some(at)
                })
        {
            words.push(rest[..at].to_lowercase());
            rest = &rest[at..];
        }
        words.push(rest.to_lowercase());
    }
    words
}

fn column(index: usize, cell: &str) -> Option<Column> {
    let words = words(cell);
    let named = words.iter().find_map(|word| match word.as_str() {
        "time" | "timestamp" | "datetime" | "elapsed" | "epoch" | "t" => Some(Quantity::Time),
        "power" | "wattage" | "p" => Some(Quantity::Power),
        "voltage" => Some(Quantity::Voltage),
        "current" => Some(Quantity::Current),
        "energy" => Some(Quantity::Energy),
        _ => None,
    });
    let unit = words.last().and_then(|word| unit(word));
    let quantity = unit.map(|unit| unit.0).or(named)?;
    // "Power A" is a channel's name, and "current power (W)" is no current.
    let (quantity, scale) = match named {
        Some(named) if named != quantity && named != Quantity::Current => (named, None),
        _ => (quantity, unit.map(|unit| unit.1)),
    };
    Some(Column { index, quantity, scale })
}

impl Columns {
    /// `None` if this row is not the header.
    pub fn find(row: &StringRecord, chosen: Option<&str>) -> Result<Option<Self>, String> {
        if row.iter().any(|cell| cell.parse::<f64>().is_ok()) {
            return Ok(None);
        }
        let all: Vec<Column> = row.iter().enumerate().filter_map(|(i, c)| column(i, c)).collect();
        let of = |quantity| all.iter().copied().filter(move |column| column.quantity == quantity);
        let Some(time) = of(Quantity::Time).next() else { return Ok(None) };
        let readings = match chosen {
            Some(name) => {
                let Some(index) = row.iter().position(|cell| words(cell) == words(name)) else {
                    return Ok(None);
                };
                let watts = Column { index, quantity: Quantity::Power, scale: None };
                let found = column(index, &row[index]).unwrap_or(watts);
                if !matches!(found.quantity, Quantity::Power | Quantity::Energy) {
                    return Err(format!("the column {name:?} holds neither power nor energy"));
                }
                vec![found]
            }
            None => {
                let ways: [&[Quantity]; 3] = [
                    &[Quantity::Power],
                    &[Quantity::Voltage, Quantity::Current],
                    &[Quantity::Energy],
                ];
                let present = |way: &&[Quantity]| way.iter().all(|&q| of(q).next().is_some());
                let Some(way) = ways.into_iter().find(present) else { return Ok(None) };
                let found: Vec<Column> = way.iter().flat_map(|&quantity| of(quantity)).collect();
                if found.len() > way.len() {
                    let names: Vec<&str> = found.iter().map(|column| &row[column.index]).collect();
                    return Err(format!("choose one of the columns {names:?} with --meter-column"));
                }
                found
            }
        };
        Ok(Some(Self { time, readings, width: row.len() }))
    }

    /// Some meters put the units in a row of their own.
    pub fn take_units(&mut self, row: &StringRecord) {
        for column in self.readings.iter_mut().chain([&mut self.time]) {
            let word = words(row.get(column.index).unwrap_or_default()).pop();
            if let Some((quantity, scale)) = word.and_then(|word| unit(&word))
                && quantity == column.quantity
            {
                column.scale = Some(scale);
            }
        }
    }
}
