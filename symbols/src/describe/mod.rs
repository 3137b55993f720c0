//! The events that tell a capture of its files' variables, types and instructions.

mod code;
mod describer;
mod executed;
mod files;
mod image;
mod perf_map;
mod reader;

pub use describer::Describer;
pub use files::Files;
