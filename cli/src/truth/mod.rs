//! The virtual card's truth, and the score of the annotator against it. Nothing else reads it.

mod accuracy;
mod file;
mod scorer;

pub use accuracy::Accuracy;
pub use file::create;
pub use scorer::score;
