//! The shared memory through which a traced program hands events to the daemon.
//!
//! A thread sends a [`Request`] to the daemon's socket, and gets a [`Grant`] with a sealed
//! memory file that nobody else has. It maps the file and closes every descriptor. The file holds a
//! [`Header`], a ring of words, and scratch space that the daemon never reads. A record in the ring
//! is a [`Tag`], a time and the words of its [`Kind`].

use core::ffi::CStr;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, AtomicU64};

#[cfg(feature = "daemon")]
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::cover::Cover;

/// Programs carry `hmtt-api` for years: a daemon must go on serving every version that was released.
pub const VERSION: u64 = u64::from_le_bytes(*b"hmtt\0\0\0\x01");
/// Names the daemon's datagram socket, in the abstract namespace. A name that starts with a slash
/// is also the path of a stream socket.
pub const SOCKET_VARIABLE: &CStr = c"HMTT_SOCKET";
pub const DEFAULT_SOCKET: &CStr = c"hmtt";
pub const MAX_SOCKET_NAME: usize = 107;
/// How many seccomp filters a process may start with, all known to let the shim's calls through.
pub const FILTERS_VARIABLE: &CStr = c"HMTT_FILTERS";
/// A library with one of these functions is jemalloc, mimalloc or tcmalloc.
pub const ALLOCATOR_TELLTALES: [&str; 3] = ["mallocx", "mi_malloc", "tc_malloc"];

/// How long a daemon that does nothing may hold a thread up.
pub const PATIENCE_US: u32 = 5_000_000;

pub const MIN_RING_WORDS: u32 = 1 << 11;
pub const MAX_RING_WORDS: u32 = 1 << 25;
pub const SCRATCH_SIZE: usize = 5 << 20;
pub const MAX_FRAMES: usize = 64;
/// With those of an interpreter.
pub const MAX_STACK_FRAMES: usize = 2 * MAX_FRAMES;
pub const MAX_SOURCES: usize = 255;
pub const MAX_MODULES: usize = 255;
/// Big, small and low-power cores.
pub const MAX_CORE_KINDS: usize = 3;
/// Longer names are cut.
pub const MAX_TEXT: usize = 1024;
/// A thread numbers its stacks from 1 up to this, and then starts again. 0 is the empty stack.
pub const MAX_STACKS: u32 = (1 << 16) - 1;
/// A frame is a return address, with its module's number, or 0, in the bits from here on.
pub const MODULE_SHIFT: u32 = 48;

/// In place of a module's number, for a frame that is the number of a source.
pub const SOURCE_MODULE: u64 = u64::MAX >> MODULE_SHIFT;

pub const fn source_frame(number: usize) -> u64 {
    SOURCE_MODULE << MODULE_SHIFT | number as u64
}

/// The size of a ring's memory file.
pub const fn file_size(ring_words: u32) -> usize {
    size_of::<Header>() + ring_words as usize * 8 + SCRATCH_SIZE
}

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Request {
    pub version: u64,
    /// One of the constants of this type.
    pub wish: u32,
    /// As the process itself sees it, which tells the daemon of a pid namespace.
    pub pid: u32,
    pub ring: u64,
}

impl Request {
    pub const RING: u32 = 0;
    /// A marker stream for `ring`. The answer carries the window's file.
    pub const STREAM: u32 = 1;
    /// A ring is filling up. There is no answer.
    pub const DRAIN: u32 = 2;
}

/// The answer to a request. It is a refusal unless a file comes with it.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
#[repr(C)]
pub struct Grant {
    pub ring: u64,
    /// A power of two.
    pub ring_words: u32,
    /// The constants of this type that apply.
    pub flags: u32,
    pub stream: u64,
    pub first_sequence: u64,
    /// Where the stream lies in the window's file.
    pub stream_offset: u64,
    pub window: hmtt_protocol::MarkerWindow,
}

impl Grant {
    /// Times are readings of the time-stamp counter, not of `CLOCK_MONOTONIC`.
    pub const TSC: u32 = 1 << 0;
    pub const MARKERS: u32 = 1 << 1;
    pub const EXACT_HEAP: u32 = 1 << 2;
    pub const EXACT_LOCKS: u32 = 1 << 3;
    pub const EXACT_FUNCTIONS: u32 = 1 << 4;
    /// The daemon knows [`Kind::Source`] and the kinds after it.
    pub const SOURCES: u32 = 1 << 5;
    /// The bits from here on are a [`CounterSet`](crate::counter::CounterSet).
    pub const COUNTERS_SHIFT: u32 = 12;
}

/// Keeps what the two sides write on lines that no prefetcher fetches together.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// `head` and `tail` count words, and wrap.
#[repr(C)]
pub struct Header {
    pub head: AtomicU32,
    /// Covers the objects and names of the events that [`Self::note`] is about.
    pub dropped_ranges: Cover,
    pub tail: Apart<AtomicU32>,
    /// Events of the process that found no room, or no ring.
    pub dropped: AtomicU64,
    /// Not 0 once the daemon reads no more.
    pub closed: AtomicU32,
    /// On a hybrid CPU, the `perf_event_open` type of each kind of core. The rest are 0.
    pub core_kinds: [AtomicU32; MAX_CORE_KINDS],
    pub note: DropNote,
}

// Released programs know these places, and leave what has been added since at zero.
const _: () = assert!(offset_of!(Header, tail) == 128 && offset_of!(Header, dropped) == 256);
const _: () = assert!(size_of::<Header>() == 384);

/// What a ring's thread has dropped. It adds to the note before it counts the event as dropped, and
/// starts a new one once the daemon has reported all.
#[repr(C)]
pub struct DropNote {
    /// The daemon's: the last [`Header::dropped`] whose note it has read.
    pub reported: AtomicU64,
    /// Counts the dropped events of which nothing is noted, since their threads had no ring.
    pub unexplained: AtomicU32,
    /// The constants of this type that apply.
    pub flags: AtomicU32,
    /// 0 if the events were of several threads.
    pub tid: AtomicU32,
    /// The time stamps of the first and the last.
    pub since: AtomicU64,
    pub until: AtomicU64,
}

impl DropNote {
    /// Always set by a program that keeps notes.
    pub const KEPT: u32 = 1 << 0;
    pub const REGIONS: u32 = 1 << 1;
    pub const FUNCTIONS: u32 = 1 << 2;
}

/// What the shim tells the daemon when it has no ring, or may make no system call. It writes to
/// this page of [`Self::SECTION`], and the kernel hooks see the page fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// Never written. If the page is there, all were brought in, as by `mlockall`.
    Void,
    Unreachable,
    Seccomp,
    /// The C library is not glibc 2.35 or newer.
    OtherLibc,
    Sanitizer,
    /// Another `malloc` comes before the shim's.
    OwnMalloc,
    /// A library was loaded that looks past the shim for its functions.
    OwnScope,
    /// The allocator's own functions, such as `mallocx`, lead through the shim.
    FollowsAllocator,
}

impl Sign {
    pub const COUNT: usize = Self::FollowsAllocator as usize + 1;
    pub const SECTION: &str = ".hmtt_signs";
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a record says, and in which words. A text comes last, padded with NULs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Kind { $($(#[$doc])* $name,)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

kinds! {
    /// The records from here on are those of thread `number`.
    Thread,
    /// Defines module `number`: an address less its file offset, and the path.
    Module,
    /// Defines stack `number`: its frames.
    Stack,
    /// Address and size, at stack `number`. `detail` is `HEAP`, `MMAP` or `POOL`.
    Alloc,
    /// Address, and for `MMAP` the size.
    Free,
    /// Like `Alloc`, but takes back the last `Free`, whose `realloc` or `mremap` failed.
    Restore,
    /// Address, at stack `number`; if the thread waited, for how long and for which thread or 0.
    /// `detail` is one of `MUTEX` to `CONDITION`.
    Lock,
    /// Address.
    Unlock,
    /// Address, size, text. `detail` is `POOL` for a heap whose objects are declared as a pool's.
    NameRange,
    /// Address, size, text.
    Sensitive,
    /// Text.
    RegionBegin,
    RegionEnd,
    /// The function is stack `number`.
    FunctionEnter,
    FunctionExit,
    /// Value.
    Tag,
    /// Message, bytes, text.
    Send,
    /// Message, bytes, text.
    Receive,
    CardStart,
    CardPause,
    CardStop,
    /// A reading of counter `number`, just inside a region's `BEGIN` or `END`: value, time enabled,
    /// time running and the kernel's id. No words if it cannot be read.
    Counter,
    RegionCoversChildren,
    /// Defines source `number`, for the next `Stack` or `Code`s: the line, the length of the function's
    /// name, and as text that name and the file.
    Source,
    /// Code that has just been compiled: its address, and a [`CodePiece`] for each part in turn.
    Code,
    /// The process has a Python that cannot be read. `number` is its version, or 0.
    OtherPython,
}

/// Instructions of one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct CodePiece {
    pub size: u32,
    /// Among the sources, from 0.
    pub function: u16,
    /// 0 if it is not known. Java has none that is larger.
    pub line: u16,
}

impl CodePiece {
    pub const fn to_word(self) -> u64 {
        self.size as u64 | (self.function as u64) << 32 | (self.line as u64) << 48
    }

    pub const fn from_word(word: u64) -> Self {
        Self { size: word as u32, function: (word >> 32) as u16, line: (word >> 48) as u16 }
    }
}

/// The values of [`Tag::detail`].
pub mod detail {
    pub const HEAP: u8 = 0;
    pub const MMAP: u8 = 1;
    pub const POOL: u8 = 2;

    pub const MUTEX: u8 = 0;
    pub const READ: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const SPIN: u8 = 3;
    pub const CONDITION: u8 = 4;

    pub const BEGIN: u8 = 0;
    pub const END: u8 = 1;
}

/// The first word of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub kind: Kind,
    pub detail: u8,
    /// The record has the next marker of the ring's stream.
    pub marked: bool,
    /// How many words follow the time.
    pub words: u8,
    pub number: u32,
}

impl Tag {
    #[inline]
    pub const fn new(kind: Kind, detail: u8, number: u32) -> Self {
        Self { kind, detail, marked: false, words: 0, number }
    }

    #[inline]
    pub const fn to_word(self) -> u64 {
        let low = [self.kind as u8, self.detail, self.marked as u8, self.words];
        u32::from_le_bytes(low) as u64 | (self.number as u64) << 32
    }

    #[inline]
    pub fn from_word(word: u64) -> Option<Self> {
        let [kind, detail, marked, words] = (word as u32).to_le_bytes();
        let kind = *Kind::ALL.get(kind as usize)?;
        Some(Self { kind, detail, marked: marked != 0, words, number: (word >> 32) as u32 })
    }
}
