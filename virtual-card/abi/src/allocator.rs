//! How the plugin knows an allocator's functions, for the truth about objects.

use serde::{Deserialize, Serialize};

/// What a function does with its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeapCall {
    /// `(size)`
    Allocate,
    /// `(count, size)`
    AllocateArray,
    /// `(alignment, size)`
    AllocateAligned,
    /// `(place for the object, alignment, size)`
    AllocateInto,
    /// `(object, size)`
    Resize,
    /// `(object)`
    Free,
}

/// A function is known by its first bytes and their place in their page, wherever it is mapped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeapFunction {
    pub offset: u16,
    pub code: Vec<u8>,
    pub call: HeapCall,
}
