//! Both sides of the virtual card's guest.
//!
//! In comes a [`Job`]: a command, with all that it would inherit on the host. It runs under QEMU,
//! where the plugin turns its accesses into bus records and the daemon makes events. Out come the
//! program's own output and [`Ending`], and a capture. The truth is split off before the receiver
//! sees a record, and QEMU never outlives us. A copy of this `hmtt` runs [`inside`] the guest.

mod allocators;
mod autopsy;
mod course;
mod details;
mod error;
mod feed;
mod files;
mod flaws;
mod guest;
mod host;
mod initramfs;
pub mod inside;
mod job;
mod kernel;
mod lockstep;
mod machine;
mod monitor;
mod own_program;
mod plugin;
mod probe;
mod qemu;
mod retime;
mod run;
mod saved;

pub use course::Course;
pub use error::{Error, Result};
pub use feed::VirtualCard;
pub use files::Unwritten;
pub use flaws::{CHANNEL_MASK, Flaw};
pub use guest::Guest;
pub use host::{Interrupted, cache_folder};
pub use job::{Ending, Interrupts, Job, JobError, run_as_root};
pub use kernel::Kernel;
pub use machine::{Clock, Machine};
pub use plugin::{Hardware, Model, Part, Plugin};
pub use probe::qemu_version;
pub use run::{Destination, Outcome, Progress, Rehearsal, TracedRun};
