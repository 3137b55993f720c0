//! Runs a command in a guest as if on the host. This is the host's side, and `inside` the guest's.

pub(crate) mod description;
mod error;
mod forward;
mod interrupts;
pub(crate) mod messages;
pub(crate) mod packed;
mod supervise;

pub use description::Job;
pub use error::JobError;
pub(crate) use error::cannot;
pub use interrupts::Interrupts;
pub use supervise::{Ending, run_as_root};
pub(crate) use supervise::{Observer, supervise};
