//! `cargo xtask circles`: no source files of a crate may import each other in a circle.
//!
//! A file imports the file that defines a name which it uses, however many re-exports lie between.
//! Declaring a module or re-exporting a name is no import, and `#[cfg(test)]` modules do not count.

mod check;
mod modules;
mod resolve;

pub use check::check;
