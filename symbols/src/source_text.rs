//! The source file of a program's lines, as it is now.

use std::io::Read;
use std::path::Path;

use crate::{Version, open_regular};

/// A larger file is no source code.
const LARGEST: u64 = 64 << 20;

pub struct SourceText {
    pub lines: Vec<String>,
    /// Why the lines are absent or doubtful, as the rest of a sentence that begins with the path.
    pub flaw: Option<&'static str>,
}

impl SourceText {
    /// `built_ns` is when the program was written, in nanoseconds since 1970.
    pub fn read(path: &Path, built_ns: Option<i64>) -> Self {
        let read = || {
            let (file, mut bytes) = (open_regular(path, |it| it.len() <= LARGEST)?, Vec::new());
            let modified_ns = Version::from(&file.metadata().ok()?).stored().modified_ns;
            file.take(LARGEST).read_to_end(&mut bytes).ok()?;
            let text = String::from_utf8_lossy(&bytes);
            let lines = text
                .trim_start_matches('\u{feff}')
                .lines()
                .map(|line| line.replace('\t', "    "))
                .collect();
            let is_newer = built_ns.is_some_and(|built| modified_ns > built);
            Some(Self {
                lines,
                flaw: is_newer.then_some("is newer than the program, so its lines may have moved."),
            })
        };
        let flaw = match path.exists() {
            true => "cannot be read as source code, so only its line numbers are shown.",
            false => "is missing, so only its line numbers are shown.",
        };
        read().unwrap_or(Self { lines: Vec::new(), flaw: Some(flaw) })
    }
}
