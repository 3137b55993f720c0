//! The rows of a table by process.

use hmtt_annotate::{Catalogue, Class, Group, Owner, ProcessId};

/// A process, or a class of access that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Process(pub u32);

impl Process {
    pub const UNKNOWN: Self = Self(0);
    pub const KERNEL: Self = Self(1);
    pub const AMBIGUOUS: Self = Self(2);
    const FIRST: usize = 3;

    pub fn of(id: Option<ProcessId>) -> Self {
        id.map_or(Self::UNKNOWN, |id| Self((id.index() + Self::FIRST) as u32))
    }

    pub fn of_owner(owner: &Owner) -> Self {
        match owner.class {
            Class::Kernel => Self::KERNEL,
            Class::Ambiguous => Self::AMBIGUOUS,
            _ => Self::of(owner.process),
        }
    }

    pub fn of_group(group: Group, catalogue: &Catalogue) -> Self {
        match group {
            Group::Kernel(_) | Group::KernelVariable(_) => Self::KERNEL,
            Group::Ambiguous
            | Group::SharedMapping(_)
            | Group::SharedSite(_)
            | Group::SomeSharedObject(_) => Self::AMBIGUOUS,
            _ => Self::of(catalogue.group_process(group)),
        }
    }

    #[inline]
    pub fn id(self) -> Option<ProcessId> {
        self.index().checked_sub(Self::FIRST).map(ProcessId::from_index)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
