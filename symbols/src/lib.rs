//! Functions, lines, variables and types, from ELF files and their debug information.
//!
//! In comes a [`Module`]: a file that is known to be the one that a process has mapped. Out come the
//! names at its places, from [`Symbols`], and the events that tell a capture of its variables, types
//! and instructions, from the [`Describer`]. A name is right or absent, whatever the file holds.

mod contents;
mod debug_files;
mod debug_info;
mod debuginfod;
mod describe;
mod elf;
mod kernel;
mod lines;
mod mangling;
mod module;
mod site;
mod source_text;
mod types;

pub use contents::{Contents, Version, open_regular};
pub use debuginfod::Servers;
pub use describe::{Describer, Files};
pub use elf::{Elf, build_id_of_any_class};
pub use lines::Symbols;
pub use mangling::demangle;
pub use module::{Identity, Module};
pub use site::{is_called, is_frame_of, site};
pub use source_text::SourceText;
