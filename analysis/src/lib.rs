//! One module a question about annotated accesses.
//!
//! In comes a [`Trace`](hmtt_annotate::Trace); out come [`Findings`], in one shape for the terminal,
//! JSON and the page. Any number of [`Question`]s share one pass, in bus order, so the answers are
//! the same on any number of threads. A model sees every access from the start of the trace, and the
//! filters choose which of them it counts. Memory grows with the pages and objects in use, never
//! with the length of the trace.

pub mod advice;
mod breakdown;
pub mod compare;
mod counted;
pub mod counters;
mod error;
mod findings;
pub mod meter;
mod pass;
pub mod questions;
pub mod source;
pub mod strides;
pub mod survey;
mod tally;
pub mod text;

pub use counted::CountedTime;
pub use error::Error;
pub use findings::{Cell, Extent, Findings, Table, UnsureShare};
pub use pass::Grouping;
pub use questions::sharing::sharing_across;
pub use questions::{Question, answer};
