//! The connection between the daemon and the receiver: framed messages inside TLS 1.3.
//!
//! Each side trusts one certificate, the other's. Nothing of a peer is read until it has shown
//! that key, and nothing is allocated for a frame until its length has been checked.

mod address;
mod connection;
mod error;
mod keys;

pub use address::{DEFAULT_PORT, bind, resolve};
pub use connection::{Connection, TIMEOUT};
pub use error::{Error, Result};
pub use keys::{DaemonKeys, ReceiverKeys, Role, generate};
