//! Tells other tools' files apart, and makes a capture of them.

use std::fs;
use std::path::Path;

use crate::classic::{self, InPlace, Options};
use crate::error::At;
use crate::{CardKind, Error, Manifest, Result, Writer};

/// Makes a capture of a classic trace, with its `.kt` named or beside it. `progress` is told how
/// many bytes of the trace each step has read. After a failure nothing is left in `output`.
pub fn import(
    files: &[impl AsRef<Path>],
    output: &Path,
    options: &Options,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    Inputs::sort(files.iter().map(AsRef::as_ref))?.convert(output, options, false, progress)?;
    Ok(())
}

pub(crate) enum Inputs {
    Classic(classic::Files),
}

impl Inputs {
    pub fn sort<'a>(files: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let (mut trace, mut log) = (None, None);
        for path in files {
            path.metadata().at(path)?;
            let slot = if classic::is_named(path, "trace") {
                &mut trace
            } else if classic::is_named(path, "kt") {
                &mut log
            } else {
                let problem = "is not a capture directory, a classic X.trace or a perf.data file";
                return Err(Error::invalid(path, problem));
            };
            if let Some(first) = slot.replace(path) {
                let problem =
                    format!("is of the same kind as {}; import one at a time", first.display());
                return Err(Error::invalid(path, problem));
            }
        }
        match (trace, log) {
            (Some(trace), None) => Ok(Self::Classic(classic::Files::beside(trace))),
            (Some(trace), Some(log)) => Ok(Self::Classic(classic::Files {
                trace: trace.into(),
                kernel_log: Some(log.into()),
            })),
            (None, log) => {
                let problem = "holds no accesses; name the .trace file that goes with it";
                Err(Error::invalid(log.unwrap_or(Path::new("")), problem))
            }
        }
    }

    pub fn convert(
        &self,
        output: &Path,
        options: &Options,
        may_stay: bool,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Option<InPlace>> {
        let writer = Writer::create(output, Manifest::new(CardKind::None))?;
        let converted = match self {
            Self::Classic(files) => files.convert(options, may_stay, &writer, progress),
        };
        converted.and_then(|in_place| writer.finish().map(|()| in_place)).inspect_err(|_| {
            if let Err(cause) = fs::remove_dir_all(output) {
                log::warn!("{}: cannot be removed: {cause}", output.display());
            }
        })
    }
}
