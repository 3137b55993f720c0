//! Where each version of CPython keeps what the shim reads, in bytes. A series never changes these.

/// In a thread's state.
pub const INTERPRETER: usize = 16;
/// In a frame: the instruction that runs.
pub const INSTRUCTION: usize = 56;
/// In a code object.
pub const FILE: usize = 112;
pub const FUNCTION: usize = 128;
pub const LINE_TABLE: usize = 136;
/// In strings and in `bytes`.
pub const LENGTH: usize = 16;
pub const STRING_STATE: usize = 32;
pub const BYTES: usize = 32;
/// In a type.
pub const SIZES: usize = 32;
pub const DESTRUCTOR: usize = 48;

/// How the frames that one call of the interpreter's loop runs are told from those of the call before.
#[derive(Clone, Copy)]
pub enum Entry {
    /// The outermost has a flag here. The loop's record on the stack has the previous one at `outer`.
    Flagged { flag: usize, outer: usize },
    /// A frame without code follows them. It lies on the stack, and says so here.
    Apart { owner: usize },
}

pub const OWNED_BY_STACK: u8 = 3;

pub struct Layout {
    /// In a thread's state: the loop's record, or the frame itself.
    pub running: usize,
    /// In that record.
    pub frame: Option<usize>,
    /// In a frame.
    pub code: usize,
    pub previous: usize,
    pub entry: Entry,
    /// In a code object.
    pub first_line: usize,
    pub instructions: usize,
    /// In a string.
    pub ascii: usize,
    pub letters: usize,
}

/// By the minor version.
pub static LAYOUTS: [(u8, Layout); 3] = [
    (
        11,
        Layout {
            running: 56,
            frame: Some(8),
            code: 32,
            previous: 48,
            entry: Entry::Flagged { flag: 68, outer: 16 },
            first_line: 72,
            instructions: 184,
            ascii: 48,
            letters: 72,
        },
    ),
    (12, OF_3_12),
    (13, Layout { running: 72, frame: None, instructions: 200, ..OF_3_12 }),
];

const OF_3_12: Layout = Layout {
    running: 56,
    frame: Some(0),
    code: 0,
    previous: 8,
    entry: Entry::Apart { owner: 70 },
    first_line: 68,
    instructions: 192,
    ascii: 40,
    letters: 56,
};

/// # Safety
/// A `T` must lie there.
#[inline(always)]
pub unsafe fn read<T: Copy>(object: usize, offset: usize) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { core::ptr::with_exposed_provenance::<T>(object + offset).read() }
}
