//! What some sources know of an access besides its time, line and direction.
//!
//! A further detail is one entry in the list below. An earlier release skips its column.

use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::MemoryLevel;
use serde::Serialize;

/// What made a line cross the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    Demand = 0,
    Prefetch = 1,
    /// A page walk.
    Walk = 2,
    WriteBack = 3,
    Device = 4,
}

/// Each entry has the number under which captures store it. They count up from 0.
macro_rules! details {
    ($($(#[$doc:meta])* $number:literal $name:ident $field:ident: $value:ty,)*) => {
        /// Names a column of [`Details`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Detail {
            $($(#[$doc])* $name = $number,)*
        }

        impl Detail {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// As in the manifest.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($field),)*
                }
            }
        }

        /// What is known of one record.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct RecordDetails {
            $($(#[$doc])* pub $field: Option<$value>,)*
        }

        /// What is known of a block's records. A column has an entry for each record, or is empty
        /// if the block lacks that detail.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Details {
            $($(#[$doc])* pub $field: Vec<Option<$value>>,)*
        }

        impl Details {
            pub const EMPTY: Self = Self { $($field: Vec::new(),)* };

            /// Those of the block's record at `position`.
            #[inline]
            pub fn get(&self, position: usize) -> RecordDetails {
                RecordDetails { $($field: self.$field.get(position).copied().flatten(),)* }
            }

            pub fn is_empty(&self) -> bool {
                $(self.$field.is_empty())&&*
            }

            pub fn clear(&mut self) {
                $(self.$field.clear();)*
            }

            pub(crate) fn column_mut(&mut self, detail: Detail) -> &mut dyn Column {
                match detail {
                    $(Detail::$name => &mut self.$field,)*
                }
            }
        }

        impl RecordDetails {
            /// Gives `take` each known detail, as it is stored.
            #[inline(always)]
            pub(crate) fn for_each_known(&self, mut take: impl FnMut(Detail, u64)) {
                $(if let Some(value) = self.$field {
                    take(Detail::$name, value.to_word());
                })*
            }
        }
    };
}

details! {
    /// The CPU that made the access.
    0 Cpu cpu: u16,
    /// The address of the instruction that made it.
    1 Instruction instruction: VirtAddr,
    /// Whether that instruction is the kernel's.
    2 InKernel in_kernel: bool,
    /// The first byte that it touched within the line. For a write-back, the last store's.
    3 Byte byte: u8,
    4 Kind kind: AccessKind,
    /// How many of the line's bytes were used before it was evicted.
    5 BytesUsed bytes_used: u8,
    /// In CPU cycles: a sample's measured latency.
    6 Latency latency: u32,
    /// How many accesses the record stands for, such as a sample's period.
    7 Weight weight: u64,
    /// In place of `instruction`: the physical address of a program's instruction, or the virtual
    /// address of the kernel's.
    8 Code code: u64,
    /// Where a sample found its line.
    9 Level level: MemoryLevel,
    /// The address space in which a sample was taken, its thread, and the address that it went to.
    10 SampledSpace sampled_space: u32,
    11 SampledThread sampled_thread: u32,
    12 SampledAddress sampled_address: VirtAddr,
    /// In nanoseconds: for how long a modelled core could issue nothing because of it. Absent if 0.
    13 Stall stall: u32,
    /// For a write-back: the cycle of the last marker before the line's last store.
    14 StoredAfter stored_after: u64,
}

/// A column of any type, for the decoder.
pub(crate) trait Column {
    fn replace(&mut self, words: &[Option<u64>]);

    /// The quick way for numbers of one byte each, of the records that are `known`.
    fn replace_by_bytes(&mut self, known: &[u8], bytes: &[u8]);
}

impl<T: Word> Column for Vec<Option<T>> {
    fn replace(&mut self, words: &[Option<u64>]) {
        self.clear();
        self.extend(words.iter().map(|word| word.and_then(T::from_word)));
    }

    fn replace_by_bytes(&mut self, known: &[u8], bytes: &[u8]) {
        let mut next = 0;
        self.clear();
        self.extend(known.iter().map(|&is_known| {
            let byte = bytes.get(next).filter(|_| is_known != 0);
            next += usize::from(is_known != 0);
            T::from_word((*byte?).into())
        }));
    }
}

/// A value that is stored as a number. One that this release has no meaning for reads as unknown.
trait Word: Sized {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Option<Self>;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Word for $number {
            fn to_word(self) -> u64 {
                self.into()
            }

            fn from_word(word: u64) -> Option<Self> {
                word.try_into().ok()
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64);

impl Word for bool {
    fn to_word(self) -> u64 {
        self.into()
    }

    fn from_word(word: u64) -> Option<Self> {
        (word <= 1).then_some(word == 1)
    }
}

impl Word for VirtAddr {
    fn to_word(self) -> u64 {
        self.0
    }

    fn from_word(word: u64) -> Option<Self> {
        Some(Self(word))
    }
}

impl Word for AccessKind {
    fn to_word(self) -> u64 {
        self as u64
    }

    fn from_word(word: u64) -> Option<Self> {
        let all = [Self::Demand, Self::Prefetch, Self::Walk, Self::WriteBack, Self::Device];
        all.into_iter().find(|kind| kind.to_word() == word)
    }
}

impl Word for MemoryLevel {
    fn to_word(self) -> u64 {
        self as u64
    }

    fn from_word(word: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|level| level.to_word() == word)
    }
}
