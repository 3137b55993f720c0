//! The list of formats, and the way from a format and a path to a finished file.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ::parquet::errors::ParquetError;
use hmtt_annotate::{Trace, Trust};
use hmtt_files::Output;

use crate::error::{Error, Result};
use crate::job::{Job, Options, Stream};
use crate::{arrow, callgrind, classic, csv, parquet, perfetto, pprof, simulator};

const BUFFER_SIZE: usize = 1 << 16;

pub const FORMATS: &[Format] = &[
    Format { name: "csv", writer: Writer::Text(csv::write), setting: Some(Setting::Columns) },
    Format {
        name: "parquet",
        writer: Writer::Binary(parquet::write),
        setting: Some(Setting::Columns),
    },
    Format { name: "arrow", writer: Writer::Piped(arrow::write), setting: Some(Setting::Columns) },
    Format {
        name: "perfetto",
        writer: Writer::Binary(perfetto::write),
        setting: Some(Setting::Interval),
    },
    Format { name: "pprof", writer: Writer::Binary(pprof::write), setting: None },
    Format {
        name: "dramsim3",
        writer: Writer::Text(simulator::dramsim3),
        setting: Some(Setting::Clock),
    },
    Format { name: "ramulator", writer: Writer::Text(simulator::ramulator), setting: None },
    Format { name: "ramulator2", writer: Writer::Text(simulator::ramulator2), setting: None },
    Format { name: "callgrind", writer: Writer::Text(callgrind::write), setting: None },
    Format { name: "classic", writer: Writer::Classic, setting: None },
];

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub name: &'static str,
    writer: Writer,
    setting: Option<Setting>,
}

#[derive(Clone, Copy, Debug)]
enum Writer {
    /// May go to standard output.
    Text(WriteStream),
    /// Also, unless that is a terminal.
    Piped(WriteStream),
    Binary(WriteStream),
    /// Two files.
    Classic,
}

type WriteStream = fn(&Job, &mut Stream) -> Result<Trust>;

/// An option that only some formats have a use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Setting {
    Columns,
    Interval,
    Clock,
}

impl Format {
    /// Refuses what is bound to fail, before a long trace is opened. Without a `path`, the export
    /// goes to standard output. `inputs` are the files that it must not replace.
    pub fn prepare(
        self,
        options: Options,
        path: Option<&Path>,
        inputs: &[PathBuf],
    ) -> Result<Export> {
        for (setting, flag, given) in [
            (Setting::Columns, "--columns", options.columns.is_some()),
            (Setting::Interval, "--interval", options.interval.is_some()),
            (Setting::Clock, "--tck", options.tck_ns.is_some()),
        ] {
            if given && self.setting != Some(setting) {
                let formats = names(|format| format.setting == Some(setting));
                return Err(Error::Unused { flag, formats });
            }
        }
        let destination = match (self.writer, path) {
            (Writer::Text(write), None) => Destination::Standard(write),
            (Writer::Piped(write), None) if !io::stdout().is_terminal() => {
                Destination::Standard(write)
            }
            (_, None) => return Err(Error::NeedsPath(self.name)),
            (Writer::Text(write) | Writer::Piped(write) | Writer::Binary(write), Some(path)) => {
                Destination::File(write, Output::replace(path, inputs)?)
            }
            (Writer::Classic, Some(path)) => Destination::Classic(classic::open(path, inputs)?),
        };
        let needs_bus = self.setting != Some(Setting::Interval);
        Ok(Export { options, destination, needs_bus })
    }
}

pub struct Export {
    options: Options,
    destination: Destination,
    needs_bus: bool,
}

enum Destination {
    Standard(WriteStream),
    File(WriteStream, Output),
    Classic([Output; 2]),
}

pub struct Exported {
    pub trust: Trust,
    /// What its reader must be told, since the format has no room for it.
    pub advice: Vec<String>,
}

impl Export {
    pub fn write(self, trace: &Trace) -> Result<Exported> {
        if self.needs_bus && !trace.has_bus() {
            return Err(Error::NoBus);
        }
        let is_shown = match &self.destination {
            Destination::Standard(_) => io::stdout().is_terminal(),
            Destination::File(_, output) => output.file().is_terminal(),
            Destination::Classic(_) => false,
        };
        let job = Job::new(trace, &self.options, is_shown);
        let trust = match self.destination {
            Destination::Standard(write) => buffered(&job, write, io::stdout())?,
            Destination::File(write, output) => {
                let named = |cause| hmtt_files::Error::write(output.path(), cause).into();
                let trust = buffered(&job, write, output.file()).map_err(|error| match error {
                    Error::Write(cause) => named(cause),
                    Error::Parquet(ParquetError::External(cause)) => named(io::Error::other(cause)),
                    Error::Parquet(cause) => named(io::Error::other(cause)),
                    other => other,
                })?;
                output.publish()?;
                trust
            }
            Destination::Classic(outputs) => classic::write(&job, outputs)?,
        };
        Ok(Exported { trust, advice: job.into_advice() })
    }
}

fn buffered(job: &Job, write: WriteStream, out: impl Write + Send) -> Result<Trust> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, out);
    let trust = write(job, &mut out)?;
    out.flush()?;
    Ok(trust)
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let format = FORMATS.iter().find(|format| format.name.eq_ignore_ascii_case(text.trim()));
        format.copied().ok_or_else(|| format!("the formats are {}", names(|_| true)))
    }
}

fn names(wanted: impl Fn(&&Format) -> bool) -> String {
    FORMATS.iter().filter(wanted).map(|format| format.name).collect::<Vec<_>>().join(", ")
}
