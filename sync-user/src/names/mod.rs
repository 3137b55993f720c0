//! Names for the frames of stacks, which are right or absent.
//!
//! A path proves nothing: the file may have been replaced or deleted, or lie in a container. So the
//! daemon takes hold of the file that a process has really mapped, as a [`Module`], and attaches it
//! to the stacks that lie in it. The [`Symbolizer`] reads the names later, on the sink's thread. If
//! it runs on another machine, the [`relay`] takes the modules there.

mod code;
mod origins;
pub mod relay;
mod symbolizer;

pub(crate) use code::{Area, Code, executable_areas, live_folder};
pub(crate) use hmtt_symbols::{
    Contents, Elf, Identity, Module, Version, demangle, is_called, open_regular,
};
pub(crate) use origins::attach;
pub use symbolizer::Symbolizer;
