//! Processes as perf's own records describe them. Only what a sample touches becomes an event.

use std::rc::Rc;

use hmtt_protocol::event::{Birth, KernelEvent, Mapping};
use hmtt_protocol::{SpaceId, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::record::Task;
use super::sample::Sample;

/// Above any that a joined capture has.
const FIRST_SPACE: u32 = 1 << 31;
/// perf's mapping of the kernel, whose offset is the address of that symbol.
const KERNEL_TEXT: &str = "[kernel.kallsyms]_text";
/// Of all live processes together. Each fork copies its parent's, so a small file can ask for many.
pub(super) const MAX_AREAS: usize = 1 << 21;

#[derive(Clone, PartialEq, Eq)]
struct Area {
    number: u64,
    /// Where it began, before others took parts of it.
    start: u64,
    mapping: Rc<Mapping>,
}

#[derive(Default)]
struct Process {
    space: Option<SpaceId>,
    parent: u32,
    further_threads: u32,
    areas: RangeMap<u64, Area>,
    /// The parts of areas that have become events, by number and start.
    told: FxHashSet<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Tasks {
    processes: FxHashMap<u32, Process>,
    /// By thread, with the last space that was told of it.
    names: FxHashMap<u32, (String, Option<SpaceId>)>,
    spaces: u32,
    areas_made: u64,
    pub areas: usize,
    /// By path, for the mappings that have none of their own.
    pub build_ids: FxHashMap<String, Vec<u8>>,
    pub kernel_text: Option<u64>,
}

impl Tasks {
    /// Returns the process id and the space of a process that has been replaced.
    pub fn note(&mut self, task: Task) -> Option<(u32, SpaceId)> {
        let (pid, new) = match task {
            Task::Name { pid, tid, name, is_exec } => {
                self.names.insert(tid, (name, None));
                let parent = self.process(pid).parent;
                (pid, is_exec.then(|| Process { parent, ..Process::default() })?)
            }
            Task::Fork { pid, parent, tid, parent_tid } => {
                if let Some((name, _)) = self.names.get(&parent_tid) {
                    self.names.insert(tid, (name.clone(), None));
                }
                let from = self.process(parent);
                if pid == parent {
                    from.further_threads = from.further_threads.saturating_add(1);
                    return None;
                }
                (pid, Process { parent, areas: from.areas.clone(), ..Process::default() })
            }
            Task::Exit { pid } => {
                self.end_thread(pid);
                return None;
            }
            Task::Map { addresses, .. } if addresses.is_empty() => return None,
            Task::Map { mapping, .. } if mapping.name == KERNEL_TEXT => {
                self.kernel_text = Some(mapping.file_offset);
                return None;
            }
            Task::Map { pid, addresses, mut mapping } => {
                let listed = self.build_ids.get(&mapping.name).filter(|_| mapping.executable);
                mapping.build_id = mapping.build_id.or(listed.cloned());
                self.areas_made += 1;
                let (number, start) = (self.areas_made, addresses.start);
                let areas = &mut self.processes.entry(pid).or_default().areas;
                self.areas -= areas.len();
                areas.insert(addresses, Area { number, start, mapping: mapping.into() });
                self.areas += areas.len();
                return None;
            }
        };
        self.areas += new.areas.len();
        let old = std::mem::replace(self.process(pid), new);
        self.areas -= old.areas.len();
        Some((pid, old.space?))
    }

    /// The process keeps its space, because samples of its last moments come later.
    fn end_thread(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if process.further_threads > 0 {
            process.further_threads -= 1;
        } else {
            self.areas -= std::mem::take(&mut process.areas).len();
            process.told = FxHashSet::default();
        }
    }

    fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    /// Appends what has not been said yet of the sample's process, thread and mappings.
    pub fn introduce(&mut self, sample: &Sample, events: &mut Vec<KernelEvent>) -> SpaceId {
        let process = self.processes.entry(sample.pid).or_default();
        let space = *process.space.get_or_insert_with(|| {
            self.spaces += 1;
            let space = SpaceId(FIRST_SPACE + self.spaces);
            let name = self.names.get(&sample.pid).map(|(name, _)| name.clone());
            let name = name.unwrap_or_else(|| format!("pid {}", sample.pid));
            let (parent, cause) = (process.parent, Birth::Existing);
            events.push(KernelEvent::ProcessStart { space, parent, name, cause, tracer: false });
            events.push(KernelEvent::Snapshot { space });
            space
        });
        if let Some((name, told)) = self.names.get_mut(&sample.tid)
            && told.replace(space) != Some(space)
        {
            events.push(KernelEvent::Name { space, name: name.clone() });
        }
        let areas =
            [sample.ip, sample.vaddr].map(|address| process.areas.get_key_value(&address.0));
        for (part, area) in areas
            .into_iter()
            .flatten()
            .filter(|(part, area)| process.told.insert((area.number, part.start)))
        {
            let mut mapping = Box::new(Mapping::clone(&area.mapping));
            mapping.file_offset = mapping.file_offset.wrapping_add(part.start - area.start);
            let (vaddr, size) = (VirtAddr(part.start), part.end - part.start);
            events.push(KernelEvent::Mapping { space, vaddr, size, mapping });
        }
        space
    }
}
