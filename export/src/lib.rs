//! Annotated accesses in the formats of other tools.
//!
//! In comes an open trace, with its filters; out goes one file or stream, which is the same for any
//! number of threads. Memory does not grow with the length of the trace, and a file gets its name
//! only once it is complete. A format is one module and one line of [`FORMATS`].

mod arrow;
mod callgrind;
mod classic;
mod column;
mod csv;
mod digits;
mod error;
mod format;
mod job;
mod parquet;
mod perfetto;
mod pipeline;
mod pprof;
mod simulator;

pub use column::Columns;
pub use error::Error;
pub use format::{Export, Exported, FORMATS, Format};
pub use job::Options;
