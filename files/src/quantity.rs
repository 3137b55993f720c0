//! Sizes, times and addresses, read as people type them.

use std::ops::Range;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct QuantityError(String);

/// Bytes: `4096`, `0x1000`, `4k`, `8 MiB`, `1.5GB`. Memory comes in powers of 1024, so all are.
pub fn size(text: &str) -> Result<u64, QuantityError> {
    let unit = |unit: &str| {
        let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
        let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
        Some(1 << (10 * power))
    };
    let plain = plain(text);
    hexadecimal(&plain)
        .or_else(|| scaled(&plain, unit))
        .ok_or_else(|| refuse(text, "a size, such as 4096, 512K or 8MiB"))
}

/// `1.5s`, `20 ms`, `3us`, `2min`. A number alone is seconds.
pub fn duration(text: &str) -> Result<Duration, QuantityError> {
    let unit = |unit: &str| match unit {
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(1_000),
        "ms" => Some(1_000_000),
        "" | "s" | "sec" => Some(1_000_000_000),
        "m" | "min" => Some(60_000_000_000),
        "h" => Some(3_600_000_000_000),
        _ => None,
    };
    let nanoseconds = scaled(&plain(text), unit);
    nanoseconds
        .map(Duration::from_nanos)
        .ok_or_else(|| refuse(text, "a time, such as 1.5s, 20ms or 300us"))
}

/// Hexadecimal after `0x`, and decimal without.
pub fn address(text: &str) -> Result<u64, QuantityError> {
    let plain = plain(text);
    hexadecimal(&plain)
        .or_else(|| plain.parse().ok())
        .ok_or_else(|| refuse(text, "an address, such as 0x1f000 or 126976"))
}

/// `START..END` or `START-END`, without the end. Each is a [`size`].
pub fn address_range(text: &str) -> Result<Range<u64>, QuantityError> {
    let refusal = |why: &str| QuantityError(why.into());
    let bounds = text.split_once("..").or(text.split_once('-'));
    let (start, end) =
        bounds.ok_or_else(|| refusal("a range is START..END, such as 0x100000000..8G"))?;
    let range = size(start)?..size(end)?;
    if range.is_empty() { Err(refusal("a range must start below its end")) } else { Ok(range) }
}

fn plain(text: &str) -> String {
    text.trim().replace('_', "").to_lowercase()
}

fn hexadecimal(plain: &str) -> Option<u64> {
    u64::from_str_radix(plain.strip_prefix("0x")?, 16).ok()
}

fn scaled(plain: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let number = plain.trim_end_matches(char::is_alphabetic);
    let scale = unit(&plain[number.len()..])?;
    let number = number.trim_end();
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(scale);
    }
    let value = number.parse::<f64>().ok()? * scale as f64;
    (0.0..u64::MAX as f64).contains(&value).then_some((value + 0.5) as u64)
}

fn refuse(text: &str, expected: &str) -> QuantityError {
    let comma = if text.contains(',') {
        " (a comma is ambiguous: use a point for decimals, and nothing for thousands)"
    } else {
        ""
    };
    QuantityError(format!("{text:?} is not {expected}{comma}"))
}
