//! One module a question about annotated accesses.
//!
//! In comes a [`Trace`](hmtt_annotate::Trace); out come [`Findings`], in one shape for the terminal,
//! JSON and the page. Any number of [`Question`]s share one pass, in bus order. Memory grows with
//! the pages and objects in use, never with the length of the trace.

mod breakdown;
pub mod compare;
pub mod counters;
mod error;
mod findings;
pub mod meter;
mod questions;
mod stream;
mod tally;
pub mod text;

pub use error::Error;
pub use findings::{Cell, Extent, Findings, Table};
pub use questions::{Question, sharing_across};
pub use stream::answer;
