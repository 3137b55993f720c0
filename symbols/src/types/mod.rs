//! The types of variables, of allocations and of what instructions reach into.
//!
//! DWARF says which variable lies in which register at each instruction, but not what an instruction
//! or an allocation has to do with it. So we follow pointers a little way through the machine code.

#![allow(non_upper_case_globals, reason = "DWARF spells its constants so")]

mod access;
mod allocation;
mod containers;
mod flow;
mod frames;
mod function;
mod instructions;
mod locals;
mod program;
mod table;
mod units;

pub use allocation::{Search, is_allocator};
pub use program::Program;
pub use table::Export;
