//! Commands, which the machine under test gives by reading an address that the card watches.

use std::arch::x86_64::{_mm_clflush, _mm_mfence};

use hmtt_protocol::event::CardRequest;
use hmtt_protocol::{LINE_SIZE, PAGE_SIZE};

use crate::mapping::Mapping;
use crate::{Config, Result};

/// Each is the number of its line in the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Start = 1,
    Stop = 2,
    Pause = 3,
    SoftReset = 4,
    HardReset = 5,
}

impl From<CardRequest> for Command {
    fn from(request: CardRequest) -> Self {
        match request {
            CardRequest::Start => Self::Start,
            CardRequest::Pause => Self::Pause,
            CardRequest::Stop => Self::Stop,
        }
    }
}

pub struct CommandWindow(Mapping);

impl CommandWindow {
    /// `O_SYNC` makes `/dev/mem` uncached, so that no prefetch gives a neighbouring command.
    pub fn open(config: &Config) -> Result<Self> {
        let advice = "this needs root, on the machine under test, with command_window reserved";
        Mapping::open(
            &config.command_device,
            config.command_window,
            PAGE_SIZE,
            libc::O_SYNC,
            advice,
        )
        .map(Self)
    }

    pub fn send(&self, command: Command) {
        let line = self.0.pointer::<u8>(command as u64 * LINE_SIZE, 1);
        // SAFETY: `pointer` checks that the byte is mapped, and x86-64 always has both instructions.
        unsafe {
            _mm_clflush(line);
            _mm_mfence();
            line.read_volatile();
            _mm_mfence();
        }
    }
}
