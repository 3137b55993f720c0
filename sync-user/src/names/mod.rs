//! Names for the frames of stacks, which are right or absent.
//!
//! A path proves nothing: the file may have been replaced or deleted, or lie in a container. So the
//! daemon takes hold of the file that a process has really mapped, as a [`Module`], and attaches it
//! to the stacks that lie in it. The [`Symbolizer`] reads the names later, on the sink's thread. If
//! it runs on another machine, the [`relay`] takes the modules there.

mod code;
mod contents;
mod debug_files;
mod debuginfod;
mod elf;
mod module;
mod origins;
pub mod relay;
mod site;
mod symbolizer;
mod symbols;

pub(crate) use code::{Area, Code, executable_areas, live_folder};
pub(crate) use contents::{Contents, Version, open_regular};
pub(crate) use elf::{Elf, demangle};
pub(crate) use module::{Identity, Module};
pub(crate) use origins::attach;
pub(crate) use site::is_called;
pub use symbolizer::Symbolizer;
