//! Names and numbers as the page spells them.

use hmtt_analysis::Cell;
pub use hmtt_analysis::advice::share;
use hmtt_files::printable;

pub const LONGEST_NAME: usize = 256;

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
