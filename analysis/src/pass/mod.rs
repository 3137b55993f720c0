//! One pass over a trace, as a pipeline: one thread annotates and gives each access its row, and
//! others run the analyses' models on the columns that it hands over.

mod analysis;
mod columns;
mod numbering;
mod objects;
mod pipeline;
mod process;
mod run;
mod stage;

pub(crate) use analysis::{Analysis, Wants, events_of, has_event};
pub(crate) use columns::{Accesses, Cursor, Labels, Row};
pub use numbering::Grouping;
pub(crate) use pipeline::pass;
pub(crate) use process::Process;
pub(crate) use run::{Run, Setting};
pub(crate) use stage::{Running, Stage};
