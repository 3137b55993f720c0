//! `perf.data` from `perf mem record`, alone or joined with a capture of the same run.
//!
//! Each sample becomes a bus record with details. A sample names its own thread and virtual address,
//! so the events around it say just that: this thread ran, and this page was on this frame.

mod build_ids;
mod convert;
mod fields;
mod file;
mod format;
mod frames;
mod join;
mod order;
mod output;
mod record;
mod sample;
mod tasks;

pub(crate) use convert::{Files, refuse_directory};
