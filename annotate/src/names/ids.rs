//! Dense numbers for the things that a [`Catalogue`](crate::Catalogue) names. They are the same
//! for every thread, filter and shard of one capture.

use std::num::NonZero;

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(NonZero<$number>);

        impl $name {
            /// Counts from 0 without gaps, so it suits a `Vec`.
            #[inline]
            pub const fn index(self) -> usize {
                self.0.get() as usize - 1
            }

            #[inline]
            pub const fn from_index(index: usize) -> Self {
                Self(NonZero::<$number>::MIN.saturating_add(index as $number))
            }
        }
    )*};
}

ids! {
    /// One address space: a reused process id, or an `exec`, gives a new one.
    ProcessId(u32);
    ThreadId(u32);
    /// All processes of one name.
    ProgramId(u32);
    /// One of the kernel's.
    VariableId(u32);
    /// All of a process's mappings that have one name, or one kind or name of the kernel's memory.
    MappingId(u32);
    /// One allocation or named range. There may be billions, so index no `Vec` with it.
    ObjectId(u64);
    /// One place in the code that allocates, whichever process runs it.
    SiteId(u32);
    /// A region's name.
    RegionId(u32);
    FunctionId(u32);
    /// A cgroup's path.
    CgroupId(u32);
    /// The identity that the linker gave a mapped file.
    BuildId(u32);
    /// One version of a file that is mapped as code, or the kernel.
    FileId(u32);
    /// A name that rows have given. It holds only while the catalogue is in memory.
    TermId(u32);
    /// A region together with those that enclose it.
    NestId(u32);
    /// An [`Owner`](crate::Owner). Unlike the others, it holds only within one thread of one pass.
    OwnerId(u32);
}

/// For plain memory, in which 0 stands for none.
macro_rules! raw_ids {
    ($($name:ident($number:ty)),*) => {$(
        impl $name {
            #[inline]
            pub(crate) fn to_raw(id: Option<Self>) -> $number {
                id.map_or(0, |id| id.0.get())
            }

            #[inline]
            pub(crate) fn from_raw(raw: $number) -> Option<Self> {
                NonZero::new(raw).map(Self)
            }
        }
    )*};
}

raw_ids!(ObjectId(u64), SiteId(u32), OwnerId(u32));
