//! Takes the card's stream and the daemon's, and writes both to a capture as they arrive.
//!
//! Nothing waits in memory for more than a quarter of a second, or for more than two milliseconds
//! while a reader follows the capture. The first failure to write ends both streams.

mod drain;
mod error;
mod intake;
mod listener;
mod pace;
mod receiver;
mod session;
mod sink;
mod station;
mod store;

pub use error::{Error, Result};
pub use listener::Listener;
pub use receiver::Receiver;
pub use session::Daemon;
pub use sink::CaptureSink;
pub use station::{Closed, Order, Station};
pub use store::Progress;
