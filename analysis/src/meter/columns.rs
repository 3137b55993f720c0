//! What a meter's header says: which column holds what, and in which unit.

use csv::StringRecord;

use super::units::{Quantity, Scale, is_foreign, unit, unit_of};

#[derive(Clone)]
pub(super) struct Column {
    pub index: usize,
    pub quantity: Quantity,
    /// If the header gives a unit.
    pub scale: Option<Scale>,
    /// With what a row of units adds.
    title: String,
}

pub(super) struct Columns {
    pub time: Column,
    /// Their product is the reading.
    pub readings: Vec<Column>,
    pub width: usize,
}

/// Splits at punctuation, and where a small letter meets a capital that is not part of a unit.
fn words(cell: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        let mut rest = word;
        while unit(rest).is_none()
            && !is_foreign(rest)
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

/// What stands in brackets, where a title has its unit if it has one there at all.
fn bracketed(title: &str) -> impl Iterator<Item = &str> {
    title.split(['(', '[']).skip(1).filter_map(|rest| rest.split([')', ']']).next()).map(str::trim)
}

impl Column {
    fn new(index: usize, title: &str) -> Option<Self> {
        use Quantity::*;
        let words = words(title);
        let named = words.iter().find_map(|word| match word.as_str() {
            "time" | "timestamp" | "datetime" | "elapsed" | "epoch" | "t" => Some(Time),
            "power" | "wattage" | "p" => Some(Power),
            "voltage" => Some(Voltage),
            "current" => Some(Current),
            "energy" => Some(Energy),
            _ => None,
        });
        let in_brackets = bracketed(title).find_map(unit).map(|unit| unit.0);
        let by_unit = in_brackets.or_else(|| Some(unit(words.last()?)?.0));
        let quantity = match (named, by_unit) {
            (Some(Power), _) if words.iter().any(|word| word == "factor") => return None,
            // "Current power (W)" is no current, and "Power used (kWh)" no power.
            (None | Some(Current), Some(quantity))
            | (Some(Power | Energy), Some(quantity @ (Power | Energy))) => quantity,
            // "Power A" is a channel's name.
            _ => named?,
        };
        Some(Self { index, quantity, scale: scale_in(title, quantity), title: title.into() })
    }

    /// For times whose numbers could be a spreadsheet's dates. Refuses them if the title speaks of
    /// dates too.
    pub fn check_dates(&self) -> Result<Option<String>, String> {
        let title = &self.title;
        let doubt = format!(
            "the times in the column {title:?} may be seconds or a spreadsheet's days: add (s) or \
             (days) to its title"
        );
        match self.scale {
            Some(_) => Ok(None),
            None if ["date", "stamp"].iter().any(|it| title.to_lowercase().contains(it)) => {
                Err(doubt)
            }
            None => Ok(Some(format!("Seconds are assumed, but {doubt}."))),
        }
    }

    /// Refuses a unit that is known not to fit, and gives a sentence if the title may hold one that
    /// is not known at all.
    pub fn check_unit(&self) -> Result<Option<String>, String> {
        let (title, base, words) = (&self.title, self.quantity.base_unit(), words(&self.title));
        if self.scale.is_some() {
            Ok(None)
        } else if title.contains('%') || words.iter().skip(1).any(|word| is_foreign(word)) {
            Err(format!("the unit of the column {title:?} cannot be turned into {base}"))
        } else {
            Ok((words.len() > 1).then(|| {
                format!(
                    "The meter's column {title:?} names no known unit; bare numbers are {base}."
                )
            }))
        }
    }
}

fn scale_in(title: &str, quantity: Quantity) -> Option<Scale> {
    let words = words(title);
    // "Time of day" and "Min time" have no unit, but "power_mW_avg" has.
    let words = words.iter().rev().take(if quantity == Quantity::Time { 1 } else { usize::MAX });
    let words = words.map(String::as_str).filter(|word| *word != "day");
    bracketed(title).chain(words).find_map(|word| unit_of(quantity, word))
}

impl Columns {
    /// `None` if this row is not the header.
    pub fn find(row: &StringRecord, chosen: Option<&str>) -> Result<Option<Self>, String> {
        if row.iter().any(|cell| cell.parse::<f64>().is_ok()) {
            return Ok(None);
        }
        let all: Vec<Column> =
            row.iter().enumerate().filter_map(|(i, c)| Column::new(i, c)).collect();
        let of = |quantity| all.iter().filter(move |column| column.quantity == quantity).cloned();
        let Some(time) = of(Quantity::Time).next() else { return Ok(None) };
        let readings = match chosen {
            Some(name) => {
                let Some(index) = row.iter().position(|cell| words(cell) == words(name)) else {
                    return Ok(None);
                };
                let (quantity, title) = (Quantity::Power, &row[index]);
                let power = Column {
                    index,
                    quantity,
                    scale: scale_in(title, quantity),
                    title: title.into(),
                };
                let found = Column::new(index, title).unwrap_or(power);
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

    /// Some meters put the units in a row of their own, below the header.
    pub fn take_units(&mut self, row: &StringRecord) {
        for column in self.readings.iter_mut().chain([&mut self.time]) {
            let cell = row.get(column.index).unwrap_or_default();
            column.scale = scale_in(cell, column.quantity).or(column.scale);
            if column.scale.is_none() && cell.contains(|c: char| c.is_alphabetic() || c == '%') {
                column.title = format!("{} {cell}", column.title);
            }
        }
    }
}
