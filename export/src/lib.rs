//! Annotated accesses in the formats of other tools.
//!
//! In comes an open trace, with its filters; out goes one file or stream. Memory does not grow with
//! the length of the trace, and a file gets its name only once it is complete. A format is one
//! module and one line of [`FORMATS`].

mod classic;
mod column;
mod csv;
mod digits;
mod error;
mod output;
mod parquet;
mod perfetto;
mod pprof;
mod simulator;

use std::io::Write;
use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hmtt_annotate::{Access, Batch, Needs, Trace, Trust};
use hmtt_capture::classic::Layout;

pub use column::Columns;
pub use error::Error;
use error::Result;

pub const FORMATS: &[Format] = &[
    Format { name: "csv", output: Output::Text(csv::write), setting: Some(Setting::Columns) },
    Format {
        name: "parquet",
        output: Output::Binary(parquet::write),
        setting: Some(Setting::Columns),
    },
    Format {
        name: "perfetto",
        output: Output::Binary(perfetto::write),
        setting: Some(Setting::Interval),
    },
    Format { name: "pprof", output: Output::Binary(pprof::write), setting: None },
    Format {
        name: "dramsim3",
        output: Output::Text(simulator::dramsim3),
        setting: Some(Setting::Clock),
    },
    Format { name: "ramulator", output: Output::Text(simulator::ramulator), setting: None },
    Format { name: "ramulator2", output: Output::Text(simulator::ramulator2), setting: None },
    Format { name: "classic", output: Output::Files(classic::write), setting: None },
];

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub name: &'static str,
    output: Output,
    setting: Option<Setting>,
}

#[derive(Clone, Copy, Debug)]
enum Output {
    /// May go to standard output.
    Text(fn(&Job, &mut Stream) -> Result<Trust>),
    Binary(fn(&Job, &mut Stream) -> Result<Trust>),
    Files(fn(&Job, &Path) -> Result<Trust>),
}

type Stream<'a> = dyn Write + Send + 'a;

/// An option that only some formats have a use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Setting {
    Columns,
    Interval,
    Clock,
}

#[derive(Clone, Default)]
pub struct Options {
    pub columns: Option<Columns>,
    /// The time over which one point of a bandwidth curve is averaged.
    pub interval: Option<Duration>,
    /// The simulator's clock period.
    pub tck_ns: Option<f64>,
    /// Of the classic files that are written.
    pub layout: Layout,
}

impl Format {
    /// Refuses what is bound to fail, before a long trace is opened.
    pub fn check(self, options: &Options, path: Option<&Path>) -> Result<()> {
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
        match (self.output, path) {
            (Output::Text(_), None) => Ok(()),
            (_, None) => Err(Error::NeedsPath(self.name)),
            (Output::Files(_), Some(path)) => {
                classic::paths(path).iter().try_for_each(|path| output::check(path))
            }
            (_, Some(path)) => output::check(path),
        }
    }

    /// Writes to `path`, or to standard output. Gives up, and leaves no file, once `stop` is set.
    pub fn export(
        self,
        trace: &Trace,
        options: &Options,
        path: Option<&Path>,
        stop: &AtomicBool,
    ) -> Result<Trust> {
        self.check(options, path)?;
        if !trace.has_bus() && self.setting != Some(Setting::Interval) {
            return Err(Error::NoBus);
        }
        let job = Job { trace, options, stop };
        match self.output {
            Output::Text(write) | Output::Binary(write) => {
                output::stream(path, |out| write(&job, out))
            }
            Output::Files(write) => {
                let path = path.ok_or(Error::NeedsPath(self.name))?;
                // The user has never heard of the draft.
                write(&job, path).map_err(|error| match error {
                    Error::Classic(hmtt_capture::Error::Io { cause, .. }) => {
                        Error::File(path.into(), cause)
                    }
                    other => other,
                })
            }
        }
    }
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

struct Job<'a> {
    trace: &'a Trace,
    options: &'a Options,
    stop: &'a AtomicBool,
}

impl Job<'_> {
    fn visit(&self, needs: Needs, mut visit: impl FnMut(&Batch) -> Result<()>) -> Result<Trust> {
        self.trace.visit(needs, |batch| {
            if self.stop.load(Ordering::Relaxed) { Err(Error::Stopped) } else { visit(batch) }
        })
    }
}

/// For the formats that go over the accesses once for each column.
fn spell<'a>(batch: &Batch, rows: &'a mut Vec<Access>) -> &'a [Access] {
    rows.clear();
    batch.bursts().for_each(|burst| rows.extend(burst.accesses()));
    rows
}

/// For the formats that have room for a note, so that the figures travel with the data.
fn trust_json(trust: &Trust) -> String {
    serde_json::to_string(trust).expect("the figures are plain numbers")
}
