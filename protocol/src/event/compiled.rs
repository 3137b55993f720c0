//! Names for code that a process has compiled while it ran, and that lies in no file.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{SpaceId, VirtAddr};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compiled {
    /// With `None`, the event's process has just made the code. Otherwise that address space has had
    /// it at some time.
    pub space: Option<SpaceId>,
    /// Functions and the paths of source files.
    pub texts: Vec<String>,
    pub pieces: Vec<CompiledPiece>,
}

/// Instructions that have one name. Its numbers are places in `texts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompiledPiece {
    pub vaddr: VirtAddr,
    pub size: u64,
    /// The function that was compiled.
    pub symbol: u32,
    /// The same or an inlined one.
    pub function: u32,
    /// The file and the line in that function.
    pub source: Option<(u32, u32)>,
}
