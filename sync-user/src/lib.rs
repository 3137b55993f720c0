//! The daemon on the machine under test.

pub mod program;
pub mod ship;
