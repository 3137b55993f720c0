//! The real card, written from its register table, and a simulated device with the same layout.
//!
//! The receiver machine holds the card's PCIe end: `Registers` set it up, and it writes six-byte
//! records into a `Ring` of reserved memory. The machine under test holds the DIMM end, and
//! commands it by reading its `CommandWindow`. None of this has run on hardware.

mod command;
mod config;
mod mapping;
mod registers;
mod ring;
mod simulator;
mod status;

use std::io;
use std::path::PathBuf;

pub use command::{Command, CommandWindow};
pub use config::Config;
pub use registers::Registers;
pub use ring::{Overruns, Ring};
pub use simulator::{Ending, Simulator};
pub use status::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {cause}; {advice}")]
    Device { path: PathBuf, cause: io::Error, advice: &'static str },
    #[error("{path}: {problem}")]
    Config { path: PathBuf, problem: String },
    #[error(transparent)]
    Output(#[from] hmtt_files::Error),
    #[error("{0}: another receiver is reading this card")]
    Busy(PathBuf),
    #[error(
        "the card's status word is {0:#x}, which is outside the ring; \
         check status_address and ring_size"
    )]
    Status(u64),
    #[error(transparent)]
    OutOfReach(#[from] hmtt_protocol::packed::OutOfReach),
}
