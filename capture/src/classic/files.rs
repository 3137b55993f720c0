//! Finds a trace's files, and makes a capture of them.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::trace::{self, InPlace};
use super::{archive, compressed, kernel_log, output};
use crate::error::{At, Error, Result};
use crate::manifest::{CardKind, Manifest};
use crate::signature::is_perf_data;
use crate::writer::Writer;

/// What a classic trace does not say about itself.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub layout: Layout,
    /// Overrides the layout's length of a cycle.
    pub cycle_ns: Option<f64>,
}

/// A trace, and the kernel's log if there is one.
pub(crate) struct Files {
    pub trace: PathBuf,
    pub kernel_log: Option<PathBuf>,
}

impl Files {
    pub fn beside(trace: &Path) -> Self {
        let stem = compressed::plain_name(trace);
        let logs = ["kt", "KT"].map(|extension| stem.with_extension(extension));
        let kernel_log =
            logs.iter().flat_map(|log| compressed::names(log)).find(|log| log.exists());
        Self { trace: trace.into(), kernel_log }
    }

    /// Writes the events, and the accesses too unless they can and may be read where they are.
    pub fn convert(
        &self,
        options: &Options,
        may_stay: bool,
        writer: &Writer,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Option<InPlace>> {
        let layout = &options.layout;
        let cycle_ns = options.cycle_ns.unwrap_or(layout.cycle_ns);
        self.kernel_log
            .iter()
            .filter(|log| log.is_file())
            .try_for_each(|log| archive::refuse(log))?;
        let (trace, log) = rayon::join(
            || trace::read(&self.trace, layout, may_stay, writer, progress),
            || self.kernel_log.as_deref().map(kernel_log::read).transpose(),
        );
        let (trace::Trace { tags, in_place, mut notes }, log) = (trace?, log?);
        match &self.kernel_log {
            Some(_) if !tags.is_plausible() => return Err(self.wrong_layout(layout)),
            Some(_) => {}
            None => notes.push(self.missing_log()),
        }
        notes.extend(output::write_events(tags, log, layout, cycle_ns, writer)?);
        writer.amend(|manifest| {
            *manifest = Manifest { cycle_ns, notes, ..Manifest::new(CardKind::Classic) };
        })?;
        Ok(in_place)
    }

    fn missing_log(&self) -> String {
        let remedy =
            archive::of_log(&self.trace).map(|it| format!(" Unpack {} first.", it.display()));
        let remedy = remedy.unwrap_or_default();
        format!("There is no .kt file beside the trace, so no access has an owner.{remedy}")
    }

    fn wrong_layout(&self, layout: &Layout) -> Error {
        let problem = format!(
            "no kernel tags at {}, so the .kt file cannot be matched with it; \
             name the machine's layout with --layout ddr3, --layout ddr4 or --layout FILE",
            layout.kernel_tags
        );
        Error::invalid(&self.trace, problem)
    }
}

/// Opens a trace whose bytes are taken as the card's own. Any bytes would pass for records, so
/// what is known to be something else is refused.
pub fn open_plain(path: &Path) -> Result<File> {
    if !path.metadata().at(path)?.is_file() || is_perf_data(path) {
        let problem = "is not a classic trace; `hmtt export --format classic` writes one";
        return Err(Error::invalid(path, problem));
    }
    archive::refuse(path)?;
    if compressed::open(path, &|_| ()).at(path)?.is_compressed {
        return Err(Error::invalid(path, "is compressed: unpack it first"));
    }
    File::open(path).at(path)
}

/// Whether the name ends in `extension`, once a compressor's is taken off.
pub(crate) fn is_named(path: &Path, extension: &str) -> bool {
    compressed::plain_name(path).extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
