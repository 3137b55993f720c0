//! The events that concern locks, with what the annotator's view says of their addresses.

use hmtt_annotate::{Catalogue, Group, Key, Placed, SiteId, ThreadId};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{Allocator, LockKind};

use crate::questions::prelude::*;

/// `None` for a futex that no lock call explains.
pub(super) type Kind = Option<LockKind>;

/// What a lock lies in.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// Its row by object.
    pub group: Group,
    /// In the object or the file, if that is known.
    pub offset: Option<u64>,
}

/// An acquisition, or a wait that takes nothing.
pub(crate) struct Usage {
    pub(super) process: Process,
    pub(super) tid: u32,
    pub(super) thread: Option<ThreadId>,
    pub(super) vaddr: VirtAddr,
    pub(super) kind: Kind,
    pub(super) place: Place,
    /// Its row by the chosen key.
    pub(super) group: Group,
    /// Of the call, and not of the lock's memory.
    pub(super) site: Option<SiteId>,
    pub(super) wait: u64,
    pub(super) holder: Option<u32>,
    /// On the trace's time, and on the kernel's clock, which times holds more exactly.
    pub(super) time: u64,
    pub(super) clock: u64,
    pub(super) is_selected: bool,
}

pub(crate) enum Note {
    Acquired(Usage),
    Slept(Usage),
    Released {
        process: Process,
        tid: u32,
        vaddr: VirtAddr,
        clock: u64,
    },
    Freed(Process, Range<u64>),
    /// `count` is 0 before the time range.
    Lost {
        process: Process,
        count: u64,
    },
    ProcessEnd(Process),
}

impl Place {
    fn of(placed: &Placed, vaddr: VirtAddr, batch: &Batch) -> Self {
        let group = batch.group_of_event(placed, vaddr, Key::Object);
        let offset = match (group, placed.process) {
            (Group::Object(id), _) => {
                Some(vaddr.0.wrapping_sub(batch.catalogue.object(id).vaddr.0))
            }
            (Group::Mapping(_), Some(process)) => {
                batch.view.mapping_at(process, vaddr).map(|area| area.offset_of(vaddr))
            }
            (Group::Outside(_), _) => Some(vaddr.0),
            _ => None,
        };
        Self { group, offset }
    }

    pub fn name(group: Group, catalogue: &Catalogue) -> String {
        let name = catalogue.label(group).name;
        match group {
            Group::Mapping(_) => name.rsplit('/').next().unwrap_or_default().into(),
            Group::Outside(_) => "[no object]".into(),
            _ => name,
        }
    }
}

impl Note {
    pub(super) fn of(placed: &Placed, batch: &Batch, setting: &Setting) -> Option<Self> {
        let (process, event) = (Process::of(placed.process), &placed.event);
        let (tid, clock) = (event.tid, event.time.0);
        let usage = |vaddr, kind, wait| Usage {
            process,
            tid,
            thread: placed.thread,
            vaddr,
            kind,
            place: Place::of(placed, vaddr, batch),
            group: batch.group_of_event(placed, vaddr, setting.grouping.key()),
            site: None,
            wait,
            holder: None,
            time: setting.trace.nanos(placed.cycle),
            clock,
            is_selected: batch.selects_event(placed),
        };
        Some(match event.body {
            Body::Program(ProgramEvent::Lock { vaddr, kind, wait_ns, holder, stack }) => {
                let site = batch.catalogue.stack(stack).and_then(|stack| stack.site);
                let usage = Usage { site, holder, ..usage(vaddr, Some(kind), wait_ns) };
                if kind == LockKind::Condition { Self::Slept(usage) } else { Self::Acquired(usage) }
            }
            Body::Kernel(KernelEvent::FutexWait { vaddr, wait_ns, .. }) => {
                Self::Slept(usage(vaddr, None, wait_ns))
            }
            Body::Program(ProgramEvent::Unlock { vaddr }) => {
                Self::Released { process, tid, vaddr, clock }
            }
            Body::Program(ProgramEvent::Free { vaddr, size, allocator }) => {
                let size = match allocator {
                    Allocator::Mmap => size,
                    _ => batch.catalogue.object(placed.object?).size,
                };
                Self::Freed(process, vaddr.0..vaddr.0.saturating_add(size))
            }
            Body::Program(ProgramEvent::Loss { count, .. }) => {
                let is_in_range = placed.cycle >= setting.trace.span().start;
                Self::Lost { process, count: if is_in_range { count } else { 0 } }
            }
            Body::Kernel(KernelEvent::ProcessEnd { .. }) => Self::ProcessEnd(process),
            _ => return None,
        })
    }
}
