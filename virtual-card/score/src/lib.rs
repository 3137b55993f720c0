//! The virtual card's truth, and the score of the annotator against it.
//!
//! In come a trace and the truth that `hmtt run --truth` stored beside it. Out comes an
//! [`Accuracy`]. No other crate reads the truth, so the annotator cannot see it.

mod accuracy;
mod actors;
mod error;
mod facts;
mod file;
mod objects;
mod owners;
mod scorer;

pub use accuracy::{Accuracy, ByFrame, Counts, Table};
pub use error::Error;
pub use scorer::score;
