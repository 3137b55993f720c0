//! The files that users name.
//!
//! Every command writes them through [`Output`] or [`Folder`]. These never replace an input or a
//! trace, and leave nothing behind that is not whole. What users type or save comes in through
//! [`read_text`], [`read_settings`] and [`quantity`].

mod error;
mod folder;
mod output;
pub mod quantity;
mod target;
mod text;
mod traces;
mod unfinished;

pub use error::{Error, explain};
pub use folder::Folder;
pub use output::Output;
pub use text::{
    is_unprintable, parse_toml, printable, read_settings, read_text, spelling, typographic_hint,
};
pub use traces::{MANIFESTS, is_capture};
pub use unfinished::abandon;
