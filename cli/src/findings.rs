//! The findings of a capture: on the terminal, and at the top of its page.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use hmtt_analysis::advice::Advice;
use hmtt_analysis::survey::Survey;
use hmtt_annotate::Trace;
use hmtt_files::Output;

use crate::terminal::printable;

pub struct Page<'a> {
    pub file: Output,
    pub capture: &'a Path,
    pub has_all_analyses: bool,
}

/// What one pass has found.
pub struct Found {
    advice: Advice,
    page: Option<(String, Output)>,
}

impl Found {
    pub fn of(trace: &Trace, page: Option<Page>) -> Result<Self> {
        let survey = Survey::of(trace, page.as_ref().map_or(0, |_| hmtt_report::SAMPLES))?;
        let advice = Advice::of(&survey)?;
        let page = page.map(|Page { file, capture, has_all_analyses }| {
            let name = capture.file_name().unwrap_or(capture.as_os_str()).to_string_lossy();
            hmtt_report::trace_page(&survey, &advice, &name, has_all_analyses)
                .map(|text| (text, file))
        });
        Ok(Self { page: page.transpose()?, advice })
    }

    /// Saves the page, and says so. The progress bar must be gone by then.
    pub fn finish(self) -> Result<Advice> {
        self.page.map_or(Ok(()), |(text, file)| save_page(&text, file))?;
        Ok(self.advice)
    }
}

pub fn save_page(text: &str, file: Output) -> Result<()> {
    let path = file.path().to_owned();
    file.holding(text)?.publish()?;
    log::info!("wrote {}", path.display());
    Ok(())
}

/// Findings that were not asked for by name go with the other messages.
pub fn are_wanted() -> bool {
    log::log_enabled!(log::Level::Info)
}

/// The first `most` findings, and so many sentences of the summary.
pub fn write(
    advice: &Advice,
    [most, sentences]: [usize; 2],
    out: &mut dyn Write,
) -> io::Result<()> {
    for (number, finding) in (1..).zip(advice.findings.iter().take(most)) {
        writeln!(out, "{number}. {}", printable(&finding.title))?;
        for sentence in [&finding.evidence, &finding.advice, &finding.gain] {
            writeln!(out, "   {}", printable(sentence))?;
        }
        writeln!(out)?;
    }
    advice
        .summary
        .iter()
        .take(sentences)
        .try_for_each(|sentence| writeln!(out, "{}", printable(sentence)))
}

/// Before a table, or after a run. Without findings, it says why.
pub fn show_first(advice: &Advice) -> io::Result<()> {
    const FIRST: usize = 3;
    let out = &mut io::stderr().lock();
    write(advice, [FIRST, usize::from(advice.findings.is_empty())], out)?;
    match advice.findings.len() {
        0 => writeln!(out),
        1..=FIRST => Ok(()),
        all => writeln!(out, "`hmtt findings` lists all {all}.\n"),
    }
}
