//! The TOML file that describes a memory system. Keys may be in any letter case.

use std::ops::Range;

use hmtt_files::{quantity, spelling};
use hmtt_protocol::LINE_SHIFT;
use toml::Value;

use super::map::{ADDRESS_BITS, AddressMap, Functions};
use super::{Currents, Dram, PagePolicy, Timing};
use crate::settings::Section;

/// A line is eight beats of a 64-bit bus, at two beats a clock.
const BURST_CLOCKS: f64 = 4.0;

const WANTED_FORM: &str = "there is no [map] section. --dram takes a preset, or a TOML file in \
    HMTT's own form, which docs/analyses.md describes; it does not read the configuration of \
    DRAMsim3, Ramulator or another simulator. The least is:\n\
    [map]\ncolumn = \"6-12\"\nbank = \"13-16\"\nrow = \"17-32\"";

pub(super) fn parse(name: &str, text: &str) -> Result<Dram, String> {
    // To correct the syntax of another program's file would lead nowhere.
    let starts_map = |line: &str| {
        let mut words = line.split(|c: char| !c.is_alphanumeric() && !matches!(c, '#' | '_'));
        words.find(|word| !word.is_empty()).is_some_and(|word| word.eq_ignore_ascii_case("map"))
    };
    if !text.split(['\n', '\r']).any(starts_map) {
        return Err(WANTED_FORM.into());
    }
    let table = hmtt_files::parse_toml(text)?;
    let mut root = Section::new("", table, &["page_policy", "map", "timing", "power"])?;
    let page_policy = match root.take("page_policy") {
        None => PagePolicy::Open,
        Some(value) => (value.as_str().and_then(|text| PagePolicy::from_name(text.trim())))
            .ok_or_else(|| format!("page_policy is {value}, and must be \"open\" or \"closed\""))?,
    };
    let map = root.take("map").ok_or(WANTED_FORM)?;
    Ok(Dram {
        name: name.to_owned(),
        map: address_map(map)?,
        page_policy,
        timing: root.take("timing").map(timing).transpose()?,
        currents: root.take("power").map(currents).transpose()?,
    })
}

fn address_map(value: Value) -> Result<AddressMap, String> {
    let keys = ["channel", "rank", "bank_group", "bank", "row", "column", "hole"];
    let mut section = Section::of("map", value, &keys)?;
    let functions = Functions {
        channel: section.bits("channel")?,
        rank: section.bits("rank")?,
        bank_group: section.bits("bank_group")?,
        bank: section.bits("bank")?,
        row: section.bits("row")?,
        column: section.bits("column")?,
        hole: section.take("hole").map_or(Ok(0..0), |value| hole(&value))?,
    };
    if functions.row.is_empty() || functions.column.is_empty() {
        return Err("[map] needs both row and column, such as row = \"18-33\"".into());
    }
    functions.try_into()
}

fn hole(value: &Value) -> Result<Range<u64>, String> {
    let bound = |value: &Value| quantity::size(&spelling(value)).ok();
    let range = match value.as_array().map(Vec::as_slice) {
        Some([start, end]) => bound(start).zip(bound(end)).map(|(start, end)| start..end),
        _ => None,
    };
    range.filter(|range| range.start <= range.end && range.end < 1 << ADDRESS_BITS).ok_or_else(
        || format!("hole is {value}, and must be a start and an end, such as [\"2G\", \"4G\"]"),
    )
}

fn timing(value: Value) -> Result<Timing, String> {
    let keys = ["tCK", "tRCD", "tRP", "tRAS", "tRFC", "tREFI"];
    let [clock, rcd, rp, ras, rfc, refi] = Section::of("timing", value, &keys)?.numbers(keys)?;
    if clock > 100.0 {
        return Err(format!("tCK is {clock}, and must be in nanoseconds, such as 0.63"));
    }
    if refi <= rfc || refi * clock < 100.0 {
        return Err(format!("tREFI is {refi}, which is too short: it is in clocks, such as 12480"));
    }
    let [burst, rcd, rp, ras, rfc, refi] =
        [BURST_CLOCKS, rcd, rp, ras, rfc, refi].map(|n| n * clock);
    Ok(Timing { burst, rcd, rp, ras, rfc, refi })
}

fn currents(value: Value) -> Result<Currents, String> {
    let keys = ["chips", "VDD", "IDD0", "IDD2N", "IDD3N", "IDD4R", "IDD4W", "IDD5B"];
    let [chips_per_rank, vdd, idd0, idd2n, idd3n, idd4r, idd4w, idd5b] =
        Section::of("power", value, &keys)?.numbers(keys)?;
    if vdd > 5.0 {
        return Err(format!("VDD is {vdd}, and must be in volts, such as 1.2"));
    }
    if idd4r.min(idd4w).min(idd5b) < idd3n || idd0 < idd2n {
        return Err("IDD4R, IDD4W and IDD5B include the standby current IDD3N, and IDD0 includes \
                    IDD2N, so they cannot be smaller; all are in milliamperes"
            .into());
    }
    Ok(Currents { chips_per_rank, vdd, idd0, idd2n, idd3n, idd4r, idd4w, idd5b })
}

impl Section {
    fn numbers<const N: usize>(mut self, keys: [&str; N]) -> Result<[f64; N], String> {
        let mut numbers = [0.0; N];
        for (number, key) in numbers.iter_mut().zip(keys) {
            let value = self.take(key).ok_or_else(|| format!("[{}] lacks {key}", self.name))?;
            let parsed = spelling(&value).trim().replace('_', "").parse::<f64>().ok();
            *number = parsed.filter(|number| *number > 0.0 && *number < 1e9).ok_or_else(|| {
                format!("{key} is {value}, and must be a positive number with no unit or comma")
            })?;
        }
        Ok(numbers)
    }

    fn bits(&mut self, key: &str) -> Result<Vec<u64>, String> {
        let items = match self.take(key) {
            None => Vec::new(),
            Some(Value::Array(items)) => items,
            Some(item) => vec![item],
        };
        let mut masks = Vec::new();
        for item in items {
            let text = spelling(&item);
            for term in text.split([',', ';']).map(str::trim).filter(|term| !term.is_empty()) {
                masks.extend(term_masks(term).ok_or_else(|| {
                    format!(
                        "{key} has {term:?}, which is not a bit (17), a range (\"18-33\"), an XOR \
                         (\"14^18\") or a mask (\"0x44000\") of bits from {LINE_SHIFT} to {}",
                        ADDRESS_BITS - 1
                    )
                })?);
            }
        }
        Ok(masks)
    }
}

fn term_masks(term: &str) -> Option<Vec<u64>> {
    let bit = |text: &str| {
        let number: f64 = text.trim().parse().ok()?;
        (LINE_SHIFT..ADDRESS_BITS).find(|&bit| f64::from(bit) == number)
    };
    let term = term.to_lowercase().replace("..=", "-").replace("xor", "^");
    if term.starts_with("0x") {
        let mask = quantity::address(&term).ok()?;
        let fits = mask.trailing_zeros() >= LINE_SHIFT && (1..1 << ADDRESS_BITS).contains(&mask);
        return fits.then(|| vec![mask]);
    }
    if let Some((first, last)) = term.split_once(['-', ':', '–']) {
        let (first, last) = (bit(first)?, bit(last)?);
        return Some((first.min(last)..=first.max(last)).map(|bit| 1 << bit).collect());
    }
    let mask = term.split(['^', '⊕']).try_fold(0, |mask, text| Some(mask ^ 1 << bit(text)?))?;
    (mask != 0).then(|| vec![mask])
}
