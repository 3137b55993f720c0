//! The HTML report: one file that opens offline.
//!
//! In comes a trace or a comparison, and out comes the page's text. A trace of any length is boiled
//! down to a summary of bounded size, which the page's script draws. The summary travels as gzipped
//! JSON in base64, so users' text never meets the markup.

mod findings;
mod holders;
mod page;
mod panels;
mod rows;
mod spans;
mod summary;
mod tally;
mod text;
mod trust;

pub use page::{PASSES, comparison_page, trace_page};
