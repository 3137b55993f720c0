//! Text that users type or save, and users' text that is shown.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::{Table, Value};

const LARGEST_SETTINGS: u64 = 1 << 20;

/// UTF-8, or UTF-16 with a byte-order mark. Refuses a file of more than `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let file = File::open(path).map_err(|cause| crate::explain(path, cause))?;
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        let (count, unit) = match limit >> 20 {
            0 => (limit >> 10, "KiB"),
            mebibytes => (mebibytes, "MiB"),
        };
        let text = format!("larger than the limit of {count} {unit} for such a file");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, text));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// A TOML file without sections. Its keys come in lower case, and with `_` for `-`.
pub fn read_settings(path: &Path) -> io::Result<Table> {
    let invalid = |problem: &str| io::Error::new(io::ErrorKind::InvalidData, problem.trim_end());
    let typed = parse_toml(&read_text(path, LARGEST_SETTINGS)?);
    let mut settings = Table::new();
    for (key, value) in typed.map_err(|cause| invalid(&cause))? {
        let key = key.to_lowercase().replace('-', "_");
        if settings.insert(key.clone(), value).is_some() {
            return Err(invalid(&format!("`{key}` is spelled in two ways; use one")));
        }
    }
    Ok(settings)
}

/// The error shows the line that is wrong.
pub fn parse_toml(text: &str) -> Result<Table, String> {
    text.parse().map_err(|error: toml::de::Error| {
        format!("{}{}", error.to_string().trim_end(), typographic_hint(text, &error))
    })
}

/// As text, so that a number is read alike with and without quotes.
pub fn spelling(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// What to append to a syntax error whose line looks right, as text from a web page or a word
/// processor does. Empty for any other.
pub fn typographic_hint(text: &str, error: &toml::de::Error) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next();
    let hint = |character: char| {
        let plain = match character {
            '“' | '”' | '„' | '‘' | '’' => "a straight quote",
            _ if character.is_whitespace() && !character.is_ascii() => "an ordinary space",
            _ => return None,
        };
        Some(format!("; the line has U+{:04X}: type {plain} in its place", u32::from(character)))
    };
    line.and_then(|line| line.chars().find_map(hint)).unwrap_or_default()
}

/// Whether it would move the cursor, break the line or reverse the text.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

/// With such characters spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
