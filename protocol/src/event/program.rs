//! Events from inside a program: the preload shim, `hmtt-api` and the heap uprobes.
//!
//! They concern the address space that the event's `pid` has at the event's time. Stacks and names
//! are numbered across the whole capture, and defined before their first use.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::compiled::Compiled;
use super::ids::{NameId, StackId};
use super::symbols::{Code, Image, Types};
use crate::{Authorship, VirtAddr};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProgramEvent {
    /// Innermost frame first. `site` is the index of the first frame outside the allocator.
    Stack {
        stack: StackId,
        frames: Vec<StackFrame>,
        site: u16,
    },
    Name {
        name: NameId,
        text: String,
    },
    /// An object begins. One from a pool or from `malloc` may lie inside one from `mmap`.
    Alloc {
        vaddr: VirtAddr,
        size: u64,
        stack: StackId,
        allocator: Allocator,
    },
    /// Ends the object of `allocator` that starts at `vaddr`; for `mmap`, any part of `size` bytes.
    Free {
        vaddr: VirtAddr,
        size: u64,
        allocator: Allocator,
    },
    /// Names an address range until it is freed or named again.
    NameRange {
        vaddr: VirtAddr,
        size: u64,
        name: NameId,
        /// It is a virtual machine's heap, whose objects hide the name instead of being hidden by it.
        is_heap: bool,
    },
    Sensitive {
        vaddr: VirtAddr,
        size: u64,
        name: NameId,
    },
    RegionBegin {
        name: NameId,
    },
    /// Ends the thread's innermost region.
    RegionEnd,
    /// `function` is a stack of one frame.
    FunctionEnter {
        function: StackId,
    },
    FunctionExit,
    Tag {
        value: u64,
    },
    /// A receive belongs to the send with the same channel and message, on any machine.
    Send {
        channel: NameId,
        message: u64,
        bytes: u64,
    },
    Receive {
        channel: NameId,
        message: u64,
        bytes: u64,
    },
    /// The thread now has the lock. If it waited, `holder` is the thread that had it.
    Lock {
        vaddr: VirtAddr,
        kind: LockKind,
        wait_ns: u64,
        holder: Option<u32>,
        stack: StackId,
    },
    Unlock {
        vaddr: VirtAddr,
    },
    /// The program asked the card to start, pause or stop.
    Card(CardRequest),
    /// The process dropped events during the event's `span`, so what they told is uncertain.
    Loss {
        count: u64,
        /// With `None`, anything may have been lost.
        lost: Option<Box<Lost>>,
    },
    /// These three are about a file, and no process.
    Image(Box<Image>),
    Types(Box<Types>),
    Code(Box<Code>),
    /// Until the thread's innermost region ends, all that its process starts is in that region too.
    RegionCoversChildren,
    Compiled(Box<Compiled>),
}

/// What the events that a process dropped could have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lost {
    /// Every lost alloc, free and naming lies within these, each a start and a size. Empty if none
    /// was lost.
    pub ranges: Vec<(VirtAddr, u64)>,
    /// Whether a region's beginning or end was lost: of the event's thread, or of any if its `tid`
    /// is 0.
    pub regions: bool,
    /// The same for a function's entry or exit.
    pub functions: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackFrame {
    pub address: VirtAddr,
    /// The executable or library, and the place in that file.
    pub module: String,
    pub file_offset: u64,
    /// Demangled.
    pub function: Option<String>,
    pub source: Option<(String, u32)>,
}

impl StackFrame {
    /// A frame of Python or Java, which has no address.
    pub fn of_source(function: String, file: String, line: u32) -> Self {
        let (module, function) = (file.clone(), Some(function));
        Self { module, function, source: Some((file, line)), ..Self::default() }
    }

    /// Comes before the first call, and says what is allocated.
    pub fn of_type(name: String) -> Self {
        Self { function: Some(name), ..Self::default() }
    }

    /// `None` for a native frame.
    pub fn authorship(&self) -> Option<Authorship> {
        let (file, _) = self.source.as_ref().filter(|_| self.address.0 == 0)?;
        Some(Authorship::of(file.as_bytes()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Allocator {
    Heap,
    Mmap,
    Pool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LockKind {
    Mutex,
    Read,
    Write,
    Spin,
    /// A wait on a condition variable, which nobody holds afterwards.
    Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CardRequest {
    Start,
    Pause,
    Stop,
}
