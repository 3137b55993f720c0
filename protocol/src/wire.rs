//! What the daemon and the receiver say to each other.
//!
//! The daemon asks and the receiver answers, in turn. A request that got no answer is sent again
//! on the next connection, and its number lets the receiver store it just once.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::event::CardRequest;

/// Changes with these messages, and whenever events gain a kind or a field: a receiver stores only
/// what it understands.
pub const VERSION: u32 = 9;
/// The most bytes in one message.
pub const MAX_FRAME: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Opens each connection. `run` is random, and `delivered` counts the events answered so far.
    Hello { run: u128, delivered: u64, command: Vec<String> },
    /// Events end to end, each encoded with its time from 0, after `first` others. With none, a
    /// sign of life.
    Events { first: u64, encoded: &'a [u8] },
    /// There were `count` events in all.
    End { count: u64 },
    /// The answer to `End` has arrived, so the receiver need not stay to repeat it. Not answered.
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// Only the machine under test can reach the card's command window, so the receiver asks it.
    Accepted { card: Option<CardRequest> },
    /// Trying again would not help.
    Refused { reason: String },
}
