//! Runs a command in a guest as if on the host. `hmtt` is on both sides of the link.

mod forward;
pub mod inside;
mod job;
mod link;
mod options;
mod supervise;

pub use job::{Job, Tracing};
pub use options::GuestOptions;
pub use supervise::{Ending, Interrupts, Observer, supervise};
