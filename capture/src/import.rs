//! Tells other tools' files apart, and makes a capture of them.

use std::fs::File;
use std::path::{Path, PathBuf};

use hmtt_files::Folder;

use crate::classic::{self, InPlace, Options};
use crate::error::{At, Error, Result};
use crate::manifest::{CardKind, Lifetime, Manifest};
use crate::perf;
use crate::signature::is_perf_data;
use crate::writer::Writer;

/// Makes a capture of a classic trace, with its `.kt` named or beside it; or of `perf.data`, with
/// or without a capture of the same run. `progress` is told how many bytes of a trace each step has
/// read. After a failure nothing is left in `output`.
pub fn import(
    files: &[impl AsRef<Path>],
    output: &Path,
    options: &Options,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    let inputs = Inputs::sort(files.iter().map(AsRef::as_ref))?;
    let folder = Folder::create(output, 0o700)?;
    inputs.convert(output, options, false, progress)?;
    folder.keep();
    Ok(())
}

pub(crate) enum Inputs {
    Classic(classic::Files),
    Perf(perf::Files),
}

impl Inputs {
    pub fn sort<'a>(files: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let [mut trace, mut log, mut samples, mut capture] = <[Option<PathBuf>; 4]>::default();
        for path in files {
            let kind = path.metadata().at(path)?.file_type();
            // What cannot be read must not pass for something else. A pipe can be read only once.
            if kind.is_file() {
                File::open(path).at(path)?;
                classic::refuse_archive(path)?;
            }
            let slot = if kind.is_dir() {
                perf::refuse_directory(path)?;
                &mut capture
            } else if is_perf_data(path) {
                &mut samples
            } else if classic::is_named(path, "trace") {
                &mut trace
            } else if classic::is_named(path, "kt") {
                &mut log
            } else {
                let problem = "is not a capture directory, a classic X.trace or a perf.data file";
                return Err(Error::invalid(path, problem));
            };
            if let Some(first) = slot.replace(path.into()) {
                let problem =
                    format!("is of the same kind as {}; import one at a time", first.display());
                return Err(Error::invalid(path, problem));
            }
        }
        match (trace, log, samples, capture) {
            (Some(trace), None, None, None) => Ok(Self::Classic(classic::Files::beside(&trace))),
            (Some(trace), kernel_log, None, None) => {
                Ok(Self::Classic(classic::Files { trace, kernel_log }))
            }
            (None, None, Some(samples), capture) => {
                Ok(Self::Perf(perf::Files { samples, capture }))
            }
            (None, Some(log), ..) => Err(Error::invalid(
                &log,
                "holds no accesses; name the .trace file that goes with it",
            )),
            (_, _, samples, capture) => {
                let problem = "cannot be imported like this: a capture joins only perf.data, \
                               and a classic trace only its .kt file";
                Err(Error::invalid(&samples.or(capture).unwrap_or_default(), problem))
            }
        }
    }

    pub fn convert(
        &self,
        output: &Path,
        options: &Options,
        is_scratch: bool,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Option<InPlace>> {
        let lifetime = if is_scratch { Lifetime::Scratch } else { Lifetime::Kept };
        let writer = Writer::with_lifetime(output, Manifest::new(CardKind::None), lifetime)?;
        let in_place = match self {
            Self::Classic(files) => files.convert(options, is_scratch, &writer, progress)?,
            Self::Perf(files) => files.convert(&writer).map(|()| None)?,
        };
        writer.finish()?;
        Ok(in_place)
    }
}
