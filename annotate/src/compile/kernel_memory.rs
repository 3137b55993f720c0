//! Events about the kernel's own frames: page tables, the page cache, and all that has a name.

use hmtt_protocol::event::{KernelEvent, Purpose};
use hmtt_protocol::{Frame, PAGE_SIZE, PhysAddr};
use rustc_hash::FxHashMap;

use super::change::{Change, KernelUse, NamedUse};
use super::numbering::Numbering;
use super::output::{Output, When};
use super::preparation::Preparations;
use crate::names::{MappingId, kernel};

/// The kernel clears no more at once, so a longer run has been found, and was not just taken.
const LARGEST_TAKEN: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct KernelFrames {
    names: FxHashMap<u32, MappingId>,
}

impl KernelFrames {
    pub fn compile(
        &mut self,
        event: &KernelEvent,
        preparations: &mut Preparations,
        numbering: &mut Numbering,
        out: &mut Output,
    ) {
        let When { best: now, .. } = out.when;
        match *event {
            KernelEvent::PageTable { paddr, .. } => {
                let (frame, purpose) =
                    (paddr.frame(), Some(KernelUse::Taken(NamedUse::of(kernel::TABLES))));
                out.emit(now, Change::Purpose { frame, end: Frame(frame.0 + 1), purpose });
            }
            // The kernel goes on to read the table, and where the hooks see it free the frame, that is the end.
            KernelEvent::PageTableFree { paddr, .. } if !preparations.sees_kernel => {
                out.emit(now, Change::TableFreed { frame: paddr.frame() });
            }
            KernelEvent::KernelName { name, ref text } => {
                self.names.insert(name, numbering.kernel_name(&mut out.catalogue, text));
            }
            KernelEvent::KernelVariables(ref variables) => {
                out.catalogue.kernel_variables.add(variables)
            }
            KernelEvent::HugePageTaken { paddr } => preparations.note_huge_page(paddr.frame(), now),
            KernelEvent::KernelFramesLost => out.at_earliest(Change::ForgetKernelUses),
            KernelEvent::KernelMemory { paddr, size, ref purpose, name } => {
                let named = |kind| NamedUse {
                    kind,
                    name: name.and_then(|it| self.names.get(&it).copied()).unwrap_or(kind),
                };
                let purpose = match purpose {
                    Purpose::Text => Some(KernelUse::Fixed(named(kernel::TEXT))),
                    Purpose::Named(kind) => Some(KernelUse::Fixed(named(
                        numbering.kernel_kind(&mut out.catalogue, kind),
                    ))),
                    Purpose::PageCache => Some(KernelUse::Taken(named(kernel::PAGE_CACHE))),
                    Purpose::Other => name.map(|_| KernelUse::Taken(named(kernel::OTHER))),
                    Purpose::Tracer => Some(KernelUse::Tracer),
                };
                give((paddr, size), purpose, preparations, out);
            }
            _ => {}
        }
    }
}

fn give(
    (paddr, size): (PhysAddr, u64),
    purpose: Option<KernelUse>,
    preparations: &mut Preparations,
    out: &mut Output,
) {
    let (frame, end) = (paddr.frame(), Frame(paddr.0.saturating_add(size).div_ceil(PAGE_SIZE)));
    let When { best: now, noted, .. } = out.when;
    let look_ahead =
        preparations.look_ahead(size).filter(|_| preparations.sees_kernel && size <= LARGEST_TAKEN);
    let count = end.0.saturating_sub(frame.0) as u32;
    match (purpose, look_ahead) {
        _ if frame >= end => {}
        // These have lain there since the boot, which the trace may include.
        (Some(KernelUse::Fixed(_)), _) => out.emit(0, Change::Purpose { frame, end, purpose }),
        (Some(KernelUse::Taken(named)), Some(look_ahead)) => {
            let taking = |is_done| Change::Taking { frame, count, named, noted, is_done };
            let freed = preparations.last_freed(frame).min(now);
            out.emit(now.saturating_sub(look_ahead).max(freed), taking(false));
            out.emit(now, taking(true));
        }
        (None, Some(_)) => {
            (frame.0..end.0).for_each(|it| preparations.note_freed(Frame(it), now));
            out.emit(now, Change::Freeing { frame, count });
        }
        _ => out.emit(now, Change::Purpose { frame, end, purpose }),
    }
}
