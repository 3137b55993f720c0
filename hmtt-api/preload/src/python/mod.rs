//! The Python frames of a thread that allocates, read from CPython's own structures.
//!
//! They change only when that thread runs Python, so they can be read without the interpreter's lock.

mod code;
mod interpreter;
mod layout;
mod stack;

pub use interpreter::{find, is_followed};
pub use stack::Stack;
