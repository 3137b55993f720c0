//! The HTML report: one file that opens offline.
//!
//! In comes a survey of a trace, or a comparison, and out comes the page's text. A survey of any size
//! is boiled down to a summary of bounded size, which the page's script draws. The summary travels as
//! gzipped JSON in base64, so users' text never meets the markup.

mod comparison;
mod cubes;
mod facts;
mod page;
mod panels;
mod rows;
mod sources;
mod spans;
mod structures;
mod summary;
mod text;
mod trust;

pub use comparison::{Compared, comparison_page};
pub use summary::{SAMPLES, trace_page};
