//! The arguments of every command that reads a capture.
