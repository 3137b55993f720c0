//! The daemon on the machine under test.
//!
//! Records from the kernel hooks and events from inside programs come in; one stream of events,
//! sorted by time, goes out to a sink. Whatever is lost on the way is counted in that stream.

mod activity;
mod addresses;
mod btf;
mod daemon;
mod delivery;
mod detail;
mod error;
mod hooks;
mod kernel_memory;
mod loaded;
mod merge;
mod mirror;
pub mod module;
pub mod names;
mod options;
pub mod prerequisites;
pub mod program;
mod rapl;
mod recorder;
mod refusal;
mod sampler;
mod session;
mod setup;
pub mod ship;
mod source;
mod stamp;
mod target;
mod time;

pub use btf::KernelTypes;
pub use daemon::Summary;
pub use detail::{Detail, ExactKind, Heap};
pub use error::Error;
pub use hooks::{BestTier, best_tier};
pub use loaded::Loaded;
pub use options::{Options, Target, Tier, Window};
pub use rapl::Rapl;
pub use recorder::Recorder;
pub use refusal::Refusal;
pub use sampler::{SampleError, Sampler};
pub use setup::Setup;
pub use source::Source;
pub use time::read_counter_and_clock;
