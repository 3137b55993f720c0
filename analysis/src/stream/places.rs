//! What lies at a virtual address now, for the events that give nothing but the address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use hmtt_annotate::{Catalogue, ObjectId};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{Allocator, Birth, Body, KernelEvent, Mapping, ProgramEvent};
use rustc_hash::FxHashMap;

use super::{Happening, Process};

/// Ranges that do not overlap, each with its end and its value.
struct Layer<T>(BTreeMap<(Process, u64), (u64, T)>);

impl<T> Default for Layer<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Layer<T> {
    fn at(&self, process: Process, address: u64) -> Option<&T> {
        let (_, (end, value)) = self.0.range((process, 0)..=(process, address)).next_back()?;
        (address < *end).then_some(value)
    }

    fn clear(&mut self, process: Process, range: Range<u64>) {
        while let Some((&key, (end, value))) =
            self.0.range((process, 0)..(process, range.end)).next_back()
            && *end > range.start
            && !range.is_empty()
        {
            let (end, value) = (*end, value.clone());
            if end > range.end {
                self.0.insert((process, range.end), (end, value.clone()));
            }
            if key.1 < range.start {
                self.0.insert(key, (range.start, value));
            } else {
                self.0.remove(&key);
            }
        }
    }

    fn inherit(&mut self, parent: Process, child: Process) {
        let ranges = self.0.range((parent, 0)..=(parent, u64::MAX));
        let copies: Vec<_> =
            ranges.map(|(&(_, start), value)| ((child, start), value.clone())).collect();
        self.0.extend(copies);
    }

    fn set(&mut self, process: Process, range: Range<u64>, value: T) {
        if !range.is_empty() {
            self.clear(process, range.clone());
            self.0.insert((process, range.start), (range.end, value));
        }
    }
}

#[derive(Default)]
pub(crate) struct Places {
    /// Named ranges, then what pools, the heap and `mmap` gave: each may lie inside a later one.
    objects: [Layer<ObjectId>; 4],
    mappings: Layer<(VirtAddr, Rc<Mapping>)>,
    by_pid: FxHashMap<u32, Process>,
}

fn layer_of(allocator: Allocator) -> usize {
    match allocator {
        Allocator::Pool => 1,
        Allocator::Heap => 2,
        Allocator::Mmap => 3,
    }
}

fn range(start: VirtAddr, size: u64) -> Range<u64> {
    start.0..start.0.saturating_add(size)
}

impl Places {
    pub fn follow_mappings(&mut self, happening: &Happening) {
        match &happening.event.body {
            Body::Kernel(KernelEvent::Mapping { vaddr, size, mapping, .. }) => {
                let value = (*vaddr, Rc::new(Mapping::clone(mapping)));
                self.mappings.set(happening.process, range(*vaddr, *size), value);
            }
            Body::Kernel(KernelEvent::ProcessEnd { .. }) => {
                self.mappings.clear(happening.process, 0..u64::MAX);
            }
            _ => {}
        }
    }

    /// Returns the addresses that the event frees.
    pub fn follow_objects(&mut self, happening: &Happening) -> Option<Range<u64>> {
        let (process, object) = (happening.process, happening.placed.object);
        let (outermost, freed) = match happening.event.body {
            Body::Program(ProgramEvent::Alloc { vaddr, size, allocator, .. }) => {
                self.objects[layer_of(allocator)].set(process, range(vaddr, size), object?);
                return None;
            }
            Body::Program(ProgramEvent::NameRange { vaddr, size, .. }) => {
                self.objects[0].set(process, range(vaddr, size), object?);
                return None;
            }
            Body::Program(ProgramEvent::Free { vaddr, size, allocator }) => {
                let size = match allocator {
                    Allocator::Mmap => size,
                    _ => happening.catalogue.object(object?).size,
                };
                (layer_of(allocator), range(vaddr, size))
            }
            Body::Kernel(KernelEvent::ProcessStart { parent, cause, .. }) => {
                if let Some(&parent) = self.by_pid.get(&parent).filter(|_| cause == Birth::Fork) {
                    self.objects.iter_mut().for_each(|layer| layer.inherit(parent, process));
                }
                self.by_pid.insert(happening.event.pid, process);
                return None;
            }
            Body::Kernel(KernelEvent::ProcessEnd { .. }) => (self.objects.len() - 1, 0..u64::MAX),
            _ => return None,
        };
        self.objects[..=outermost].iter_mut().for_each(|layer| layer.clear(process, freed.clone()));
        Some(freed)
    }

    pub fn mapping(&self, process: Process, address: VirtAddr) -> Option<&Mapping> {
        self.mappings.at(process, address.0).map(|(_, mapping)| &**mapping)
    }

    /// The name of the object or mapping, and the offset in it.
    pub fn describe(
        &self,
        catalogue: &Catalogue,
        process: Process,
        address: VirtAddr,
    ) -> (String, u64) {
        if let Some(&object) = self.objects.iter().find_map(|layer| layer.at(process, address.0)) {
            return (catalogue.object_name(object), address.0 - catalogue.object(object).vaddr.0);
        }
        match self.mappings.at(process, address.0) {
            Some((start, mapping)) => {
                let name = mapping.name.rsplit('/').next().unwrap_or_default();
                (name.into(), mapping.file_offset.wrapping_add(address.0 - start.0))
            }
            None => ("[no object]".into(), address.0),
        }
    }
}
