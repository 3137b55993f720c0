//! The stored format, and readers of other tools' traces.
//!
//! A capture is a directory with a manifest and append-only streams: bus records, events, and the
//! records' details if their source knew any. A stream is cut into blocks that are checked and
//! decoded independently, so any thread can start anywhere, and damage costs only the block that
//! it hits. `docs/formats.md` gives the bytes.

pub mod classic;
mod codec;
mod details;
mod error;
mod frame;
mod import;
mod index;
mod manifest;
mod open;
mod perf;
mod reader;
mod segment;
pub mod set;
mod signature;
mod writer;

pub use codec::{BusEncoder, DetailEncoder, PackedEncoder};
pub use details::{AccessKind, Detail, Details, RecordDetails};
pub use error::{Damage, Error, Result};
pub use frame::{BLOCK_RECORDS, Stream};
pub use import::import;
pub use index::Block;
pub use manifest::{CacheModel, CardKind, Manifest, Traced};
pub use reader::{Capture, Reader};
pub use writer::{BusWriter, EventWriter, Writer};
