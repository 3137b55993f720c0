//! The link to a receiver.
