//! Events about frames: mappings, page tables, the kernel's own memory and DMA.

use std::time::Duration;

use hmtt_protocol::event::{KernelEvent, Mapping, Origin, Purpose};
use hmtt_protocol::is_tracer_mapping;
use hmtt_protocol::{PAGE_SHIFT, PAGE_SIZE, PhysAddr, VirtAddr};

use super::{Compiler, When};
use crate::align::Ties;
use crate::catalogue::kernel;
use crate::change::{Change, KernelUse, Owner, Step};
use crate::{MappingId, MappingInfo, ProcessId};

/// A frame is being prepared for this long before it is mapped, and 2 ns more for each byte.
const LOOK_AHEAD_NS: u64 = 100_000;
/// The longest that a frame's preparation is taken to last.
pub(crate) const MAX_LOOK_AHEAD: Duration = Duration::from_millis(10);
/// No single run of pages or DMA buffer is larger.
const MAX_RUN: u64 = 16 << 30;

impl Compiler {
    pub(super) fn memory(&mut self, event: &KernelEvent, process: Option<ProcessId>) {
        let now = self.when.best;
        match (event, process) {
            (
                &(KernelEvent::Map { size, .. }
                | KernelEvent::Unmap { size, .. }
                | KernelEvent::Dma { size, .. }),
                _,
            ) if size > MAX_RUN => {
                self.catalogue.notice("Events about more than 16 GiB at once were left out.");
                self.lost_events += 1;
            }
            (&KernelEvent::Mapping { vaddr, size, ref mapping, .. }, Some(process)) => {
                self.mapping(process, vaddr, size, mapping);
            }
            (&KernelEvent::Map { vaddr, paddr, size, origin, .. }, Some(process)) => {
                self.map(process, vaddr.0, paddr, size, origin);
            }
            (&KernelEvent::Unmap { vaddr, paddr, size, .. }, Some(process)) => {
                let owner = Owner::new(process, vaddr.0, kernel::OTHER, false, false);
                self.hold_in_interval(
                    owner,
                    paddr,
                    size,
                    [Step::Doubt, Step::Release, Step::Unmap],
                );
            }
            (KernelEvent::PageTable { paddr, .. }, _) => {
                let (frame, purpose) = (paddr.frame().0, Some(KernelUse::Kind(kernel::TABLES)));
                self.emit(now, Change::Purpose { frame, end: frame + 1, purpose });
            }
            (KernelEvent::PageTableFree { paddr, .. }, _) => {
                self.emit(now, Change::TableFreed { frame: paddr.frame().0 });
            }
            (KernelEvent::KernelMemory { paddr, size, purpose }, _) => {
                let end = paddr.0.saturating_add(*size).div_ceil(PAGE_SIZE);
                // These have lain there since the boot, which the trace may include.
                let is_fixed = matches!(purpose, Purpose::Text | Purpose::Named(_));
                let purpose = self.purpose(purpose);
                self.emit(
                    if is_fixed { 0 } else { now },
                    Change::Purpose { frame: paddr.frame().0, end, purpose },
                );
            }
            (&KernelEvent::Dma { action, device, direction, paddr, size }, _) => {
                let (start, end) = (paddr.0, paddr.0.saturating_add(size));
                self.emit(now, Change::Dma { action, device, direction, start, end });
            }
            _ => {}
        }
    }

    fn purpose(&mut self, purpose: &Purpose) -> Option<KernelUse> {
        Some(KernelUse::Kind(match purpose {
            Purpose::Text => kernel::TEXT,
            Purpose::PageCache => kernel::PAGE_CACHE,
            Purpose::Tracer => return Some(KernelUse::Tracer),
            Purpose::Other => return None,
            Purpose::Named(name) => *self.kernel_kinds.entry(name.clone()).or_insert_with(|| {
                self.catalogue.add_mapping(MappingInfo { process: None, name: format!("[{name}]") })
            }),
        }))
    }

    fn mapping_id(&mut self, process: ProcessId, name: &str) -> MappingId {
        let ids = &mut self.live.entry(process).or_default().mapping_ids;
        *ids.entry(name.into()).or_insert_with(|| {
            self.catalogue.add_mapping(MappingInfo { process: Some(process), name: name.into() })
        })
    }

    fn mapping(&mut self, process: ProcessId, vaddr: VirtAddr, size: u64, mapping: &Mapping) {
        let id = self.mapping_id(process, &mapping.name);
        let range = vaddr.0..vaddr.0.saturating_add(size);
        self.live(process).mappings.insert(range, (id, is_tracer_mapping(&mapping.name)));
        if mapping.shared && mapping.writable {
            self.emit(self.when.earliest, Change::Writable(id));
        }
    }

    /// The mapping at `vaddr`, whether it is the tracer's, and where it ends.
    fn mapping_at(&mut self, process: ProcessId, vaddr: u64) -> ((MappingId, bool), u64) {
        let live = self.live(process);
        if let Some(found) = live.mappings.get(vaddr) {
            return found;
        }
        let id = live.anonymous.unwrap_or_else(|| self.mapping_id(process, "[anon]"));
        self.live(process).anonymous = Some(id);
        ((id, false), u64::MAX)
    }

    fn map(&mut self, process: ProcessId, vaddr: u64, paddr: PhysAddr, size: u64, origin: Origin) {
        let look_ahead = (LOOK_AHEAD_NS + 2 * size).min(MAX_LOOK_AHEAD.as_nanos() as u64);
        let look_ahead = (look_ahead as f64 * self.cycles_per_ns) as u64;
        let mut done = 0;
        while done < size {
            let (vaddr, paddr) = (vaddr.wrapping_add(done), PhysAddr(paddr.0.wrapping_add(done)));
            let ((mapping, ours), end) = self.mapping_at(process, vaddr);
            let part = (size - done).min(end - vaddr).max(1).next_multiple_of(PAGE_SIZE);
            let tracer = ours || self.catalogue.process(process).tracer;
            let owner = Owner::new(process, vaddr, mapping, origin == Origin::File, tracer);
            if origin == Origin::Fresh && self.ties == Ties::Markers {
                let When { earliest, best, .. } = self.when;
                let start = earliest.min(best.saturating_sub(look_ahead));
                self.hold(start, owner, paddr, part, Step::Prepare);
                self.hold(best, owner, paddr, part, Step::Fresh);
            } else {
                self.hold_in_interval(owner, paddr, part, [Step::Claim, Step::Confirm, Step::Map]);
            }
            done += part;
        }
    }

    fn hold_in_interval(&mut self, owner: Owner, paddr: PhysAddr, size: u64, steps: [Step; 3]) {
        let (When { earliest, latest, .. }, [first, last, both]) = (self.when, steps);
        if earliest == latest {
            self.hold(latest, owner, paddr, size, both);
        } else {
            self.hold(earliest, owner, paddr, size, first);
            self.hold(latest, owner, paddr, size, last);
        }
    }

    fn hold(&mut self, at: u64, owner: Owner, paddr: PhysAddr, size: u64, step: Step) {
        let (frame, pages) = (paddr.0 >> PAGE_SHIFT, size.div_ceil(PAGE_SIZE) as u32);
        self.emit(at, Change::Hold { owner, frame, pages, step, noted: self.when.cycle });
    }
}
