//! Names and numbers as the page spells them.

use hmtt_analysis::Cell;
use hmtt_files::printable;

/// At most `most` characters of `text`, with the controls spelled out.
pub fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// `1234567` as `1,234,567`.
pub fn count(number: u64) -> String {
    Cell::Count(number).to_string()
}

/// Never rounds a part to nothing or to everything.
pub fn share(part: u64, whole: u64) -> String {
    match (100.0 * part as f64 / whole.max(1) as f64).round() {
        0.0 if part > 0 => "under 1%".into(),
        100.0 if part < whole => "over 99%".into(),
        percent => format!("{percent}%"),
    }
}
