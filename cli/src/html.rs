//! `--html`: shows progress while a page is made, and saves it.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hmtt_analysis::compare::Comparison;
use hmtt_annotate::Trace;
use hmtt_files::Output;

use crate::terminal;

pub fn write_report(trace: &mut Trace, capture: &Path, file: Output) -> Result<()> {
    let bar = terminal::progress("Drawing", Some(1));
    let shown = bar.downgrade();
    trace.on_progress(Arc::new(move |more, blocks| {
        if let Some(bar) = shown.upgrade() {
            bar.set_length(hmtt_report::PASSES * blocks);
            bar.inc(more);
        }
    }));
    let title = capture.file_name().unwrap_or(capture.as_os_str()).to_string_lossy();
    let page = hmtt_report::trace_page(trace, &title)?;
    drop(bar);
    save(&page, file)
}

/// `measure` says what the comparison's numbers are.
pub fn write_comparison(comparison: &Comparison, measure: &str, file: Output) -> Result<()> {
    save(&hmtt_report::comparison_page(comparison, measure), file)
}

fn save(page: &str, file: Output) -> Result<()> {
    let path = file.path().to_owned();
    file.holding(page)?.publish()?;
    log::info!("wrote {}", path.display());
    Ok(())
}
