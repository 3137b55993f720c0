//! The regions and functions that one thread is in.

use super::change::{Change, Known, Scope};
use super::output::Output;
use crate::names::{FunctionId, NestId, ProcessId, RegionId, ThreadId};

/// Deeper nesting is counted, and shows as one of several scopes.
const MAX_DEPTH: usize = 1 << 12;

#[derive(Default)]
pub(super) struct Scopes {
    pub regions: Nesting<(RegionId, NestId)>,
    pub functions: Nesting<FunctionId>,
}

impl Scopes {
    pub fn nest(&self) -> Option<NestId> {
        self.regions.own_innermost().or(self.regions.outside).map(|(_, nest)| nest)
    }
}

/// A region of one process that others are in too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Covering {
    pub owner: ProcessId,
    pub region: (RegionId, NestId),
}

pub(super) struct Nesting<T> {
    open: Vec<T>,
    /// Another's scope, which lies around all that are `open`.
    outside: Option<T>,
    too_deep: u64,
    is_used: bool,
    /// Events were lost, so what lies outside `open` is not known.
    has_unknown_outside: bool,
}

impl<T> Default for Nesting<T> {
    fn default() -> Self {
        Self {
            open: Vec::new(),
            outside: None,
            too_deep: 0,
            is_used: false,
            has_unknown_outside: false,
        }
    }
}

/// Each step returns the innermost scope after it.
impl<T: Copy> Nesting<T> {
    fn innermost(&self) -> Known<T> {
        match self.open.last() {
            _ if self.too_deep > 0 => Known::Several,
            Some(&scope) => Known::One(scope),
            None if self.has_unknown_outside => Known::Several,
            None => self.outside.map_or(Known::Nothing, Known::One),
        }
    }

    pub fn own_innermost(&self) -> Option<T> {
        self.open.last().copied()
    }

    pub fn set_outside(&mut self, scope: Option<T>) -> Known<T> {
        self.outside = scope;
        self.innermost()
    }

    pub fn is_used(&self) -> bool {
        self.is_used
    }

    pub fn push(&mut self, scope: T) -> Known<T> {
        self.is_used = true;
        if self.open.len() < MAX_DEPTH {
            self.open.push(scope);
        } else {
            self.too_deep += 1;
        }
        self.innermost()
    }

    pub fn pop(&mut self) -> Known<T> {
        if self.too_deep > 0 {
            self.too_deep -= 1;
        } else {
            self.open.pop();
        }
        self.innermost()
    }

    pub fn forget(&mut self) -> Known<T> {
        *self = Self { is_used: true, has_unknown_outside: true, ..Self::default() };
        self.innermost()
    }
}

/// The thread leaves its scope for this one, somewhere in the event's interval.
pub(super) fn enter(out: &mut Output, process: ProcessId, thread: ThreadId, scope: Scope) {
    out.at_earliest(Change::Scope { process, thread, scope, has_entered: false });
    out.at_latest(Change::Scope { process, thread, scope, has_entered: true });
}
