//! Which end of the card a machine holds.

use crate::{CommandWindow, Config, Result, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// PCIe, with the registers and the ring.
    Receiver,
    /// The DIMM, with the command window.
    UnderTest,
}

impl End {
    /// This machine's end, if it can be reached. The card is sent nothing.
    pub fn check(config: &Config) -> Result<Self> {
        if config.is_receiver_machine() {
            Status::read(config).map(|_| Self::Receiver)
        } else {
            CommandWindow::open(config).map(|_| Self::UnderTest)
        }
    }
}
