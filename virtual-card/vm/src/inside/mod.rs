//! `hmtt` as the guest's root: makes the guest look like the host, and runs the job.

mod facts;
mod host;
mod modelled;
mod root;
mod serve;
mod streams;
mod surroundings;
mod tracing;

pub use serve::serve;
