//! The side of the plugin that runs between the guest's instructions.
//!
//! It decides whether the card is to see a block or an access, and puts those into the stream. The
//! card sees none while the run is being skipped (`attention.rs`), and none that is the tracer's or
//! fetches a file from the host (`tasks.rs`). Markers and readings of the clock always pass.

mod accesses;
mod attention;
mod cache_sizes;
mod cpus;
mod deeds;
mod disk;
mod flow;
mod guest;
mod heap_calls;
mod hooks;
mod idle;
mod instructions;
mod instrument;
mod lockstep;
mod own_code;
mod phase;
mod state;
mod tasks;
mod translations;

pub use instrument::install;
