//! The real card, written from its register table, and a simulated device with the same layout.
//!
//! The receiver machine holds the card's PCIe end: `Registers` set it up, and it writes six-byte
//! records into a `Ring` of reserved memory. The machine under test holds the DIMM end, and
//! commands it by reading its `CommandWindow`. None of this has run on hardware.
//!
//! Out come bus records, in order and with each loss counted, through the [`Card`] interface that
//! the virtual card offers too.

mod command;
mod config;
mod end;
mod error;
mod mapping;
mod registers;
mod replay;
mod ring;
mod simulator;
mod source;
mod status;

pub use command::{Command, CommandWindow};
pub use config::Config;
pub use end::End;
pub use error::{Error, Result};
pub use registers::Registers;
pub use replay::Replay;
pub use ring::{Overruns, Ring};
pub use simulator::{Ending, Simulator};
pub use source::{Card, PackedCard, Poll};
pub use status::Status;
