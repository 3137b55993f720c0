//! What the symbols and the debug information of a mapped file say, so that a capture needs no
//! binaries. Each event stands alone: its numbers count into its own lists.
//!
//! An address is the linker's, and an offset is a place in the file.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::ids::StackId;
use super::kernel::{FileVersion, Mapping};

/// A file, as its executable mappings name it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileKey {
    pub path: String,
    pub build_id: Option<Vec<u8>>,
    pub version: Option<FileVersion>,
}

impl FileKey {
    const KERNEL: &str = "[kernel]";

    /// `None` unless it maps a file as code.
    pub fn of(mapping: &Mapping) -> Option<Self> {
        (mapping.executable && mapping.name.starts_with('/')).then(|| Self {
            path: mapping.name.clone(),
            build_id: mapping.build_id.clone(),
            version: mapping.version,
        })
    }

    /// Its offsets are virtual addresses.
    pub fn kernel() -> Self {
        Self { path: Self::KERNEL.into(), ..Self::default() }
    }

    pub fn is_kernel(&self) -> bool {
        self.path == Self::KERNEL
    }
}

/// How a file lies in memory. It comes before the first mapping of its code. One with many variables
/// takes several events, which agree in all else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub file: FileKey,
    pub code: Vec<Segment>,
    /// The first address of all its segments, and the one after the last.
    pub addresses: (u64, u64),
    /// The address of what the loader reads of it first, if it is not static.
    pub dynamic: Option<u64>,
    /// For a program, how far its thread-local variables reach below the thread pointer.
    pub thread_local_size: Option<u64>,
    /// In order, and without overlaps.
    pub variables: Vec<Variable>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub address: u64,
    pub size: u64,
    pub name: String,
}

/// A place in a list of types, each of which refers only to those before it.
pub type TypeIndex = u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    pub size: u64,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    /// A number, a pointer, or anything else whose inside is not known.
    Plain,
    Array {
        element: TypeIndex,
    },
    /// A structure, a class or a union.
    Members {
        name: String,
        /// It is a standard library's, so its members mean less to the user than those of their own.
        is_library: bool,
        members: Vec<Member>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// Empty for a base class, and for a structure or union without a name.
    pub name: String,
    pub offset: u64,
    /// `None` for an array at the end, which goes on for as long as the object does.
    pub size: Option<u64>,
    pub of: TypeIndex,
}

/// What an object holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Elements {
    pub element: TypeIndex,
    /// Where the first element lies in the object.
    pub start: u64,
    /// Whether further elements follow, if the object's size is a multiple of theirs.
    pub may_repeat: bool,
    /// It is the type of a pointer to the object, which the program may have meant for only a part.
    pub is_inferred: bool,
}

/// The types of objects. It may come at any time after their image or their stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Types {
    pub file: FileKey,
    pub types: Vec<Type>,
    /// By their addresses.
    pub variables: Vec<(u64, TypeIndex)>,
    /// What each stack allocates.
    pub allocations: Vec<(StackId, Elements)>,
    /// Why types are missing, as a sentence.
    pub flaw: Option<String>,
}

/// Some of a file's instructions that records name. They come at the end of a capture.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    pub file: FileKey,
    /// When the file was last written, in nanoseconds since 1970.
    pub modified_ns: Option<i64>,
    /// Functions and the paths of source files.
    pub texts: Vec<String>,
    pub types: Vec<Type>,
    pub instructions: Vec<Instruction>,
    /// Why names are missing, as a sentence.
    pub flaw: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    pub offset: u64,
    /// The function that holds it, as a place in `texts`.
    pub symbol: Option<u32>,
    /// The same or an inlined one: the innermost that is not a library's.
    pub function: Option<u32>,
    /// The file and the line in that function.
    pub source: Option<(u32, u32)>,
    /// The structure that it reaches into, and how far.
    pub member: Option<(TypeIndex, u64)>,
}
