//! The classic HMTT files: `X.trace` from the card, and `X.kt` from the patched kernel.
//!
//! For each change to a page table, that kernel appends an *entry* to its log and reads a *tag*: an
//! address in a reserved window, which the card records like any other. Reading takes four steps:
//!
//! 1. `trace` cuts the trace into blocks of accesses and sets its tags aside, which `tag_order`
//!    puts back in the order that the kernel read them.
//! 2. `pairing` finds each entry's tag, and `bounds` says between which accesses it took effect.
//! 3. `owners` turns the entries into ordinary events, which `timeline` puts in order.
//! 4. `output` stores them, each marked with the number of the access that it precedes.
//!
//! Whoever reads the result sees neither tags nor idle records.

mod archive;
mod bounds;
mod compressed;
mod files;
mod kernel_log;
mod layout;
mod loops;
mod offset;
mod output;
mod owners;
mod page_map;
mod pairing;
mod place;
mod spool;
mod survey;
mod tag;
mod tag_list;
mod tag_order;
mod timeline;
mod trace;
mod writer;

pub(crate) use archive::refuse as refuse_archive;
pub(crate) use files::{Files, is_named};
pub use files::{Options, open_plain};
pub use layout::{Layout, parse_cycle_ns};
pub(crate) use trace::InPlace;
pub use writer::Writer;
