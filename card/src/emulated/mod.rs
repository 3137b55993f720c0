//! The virtual card: a guest under QEMU, and a plugin that turns its accesses into bus records.

mod autopsy;
mod error;
mod feed;
mod files;
mod flaws;
mod guest;
mod host;
mod initramfs;
mod kernel;
mod machine;
mod monitor;
mod plugin;
mod qemu;
mod saved;

pub use error::{Error, Result};
pub use feed::VirtualCard;
pub use files::Unwritten;
pub use flaws::{CHANNEL_MASK, Flaw};
pub use guest::Guest;
pub use host::Interrupted;
pub use kernel::Kernel;
pub use machine::{Clock, Machine};
pub use plugin::{Model, Plugin};
pub use qemu::qemu_version;
