//! Processes as perf's own records describe them. Only what a sample touches becomes an event.

use std::collections::BTreeMap;

use hmtt_protocol::event::{Birth, KernelEvent, Mapping};
use hmtt_protocol::{SpaceId, VirtAddr};
use linux_perf_data::linux_perf_event_reader::{EventRecord, RawData};
use rustc_hash::FxHashMap;

use super::sample::Sample;

/// Above any that a joined capture has.
const FIRST_SPACE: u32 = 1 << 31;
const PROT_WRITE: u32 = 2;
const PROT_EXEC: u32 = 4;
const MAP_SHARED: u32 = 1;

#[derive(Clone)]
struct Area {
    end: u64,
    mapping: Mapping,
    /// The last space that was told of it.
    told: Option<SpaceId>,
}

#[derive(Default)]
struct Process {
    space: Option<SpaceId>,
    parent: u32,
    areas: BTreeMap<u64, Area>,
}

impl Process {
    fn map(&mut self, start: u64, length: u64, mapping: Mapping) {
        let Some(end) = start.checked_add(length).filter(|&end| end > start) else { return };
        while let Some((&from, area)) =
            self.areas.range(..end).next_back().filter(|a| a.1.end > start)
        {
            let mut area = area.clone();
            self.areas.remove(&from);
            if from < start {
                self.areas.insert(from, Area { end: start, ..area.clone() });
            }
            if area.end > end {
                area.mapping.file_offset = area.mapping.file_offset.wrapping_add(end - from);
                self.areas.insert(end, area);
            }
        }
        self.areas.insert(start, Area { end, mapping, told: None });
    }
}

#[derive(Default)]
pub(super) struct Tasks {
    processes: FxHashMap<u32, Process>,
    /// By thread, with the last space that was told of it.
    names: FxHashMap<u32, (String, Option<SpaceId>)>,
    spaces: u32,
}

impl Tasks {
    /// Returns the process id and the space of a process that has been replaced.
    pub fn note(&mut self, record: &EventRecord) -> Option<(u32, SpaceId)> {
        let (pid, new) = match record {
            EventRecord::Comm(comm) => {
                self.names.insert(comm.tid as u32, (text(comm.name), None));
                let parent = self.process(comm.pid).parent;
                (comm.pid, comm.is_execve.then(|| Process { parent, ..Process::default() })?)
            }
            EventRecord::Fork(fork) => {
                if let Some((name, _)) = self.names.get(&(fork.ptid as u32)) {
                    self.names.insert(fork.tid as u32, (name.clone(), None));
                }
                let areas =
                    (fork.pid != fork.ppid).then(|| self.process(fork.ppid).areas.clone())?;
                (fork.pid, Process { space: None, parent: fork.ppid as u32, areas })
            }
            EventRecord::Mmap(map) => {
                let mapping =
                    Mapping { executable: map.is_executable, ..mapping(map.path, map.page_offset) };
                self.process(map.pid).map(map.address, map.length, mapping);
                return None;
            }
            EventRecord::Mmap2(map) => {
                let mapping = Mapping {
                    writable: map.protection & PROT_WRITE != 0,
                    executable: map.protection & PROT_EXEC != 0,
                    shared: map.flags & MAP_SHARED != 0,
                    ..mapping(map.path, map.page_offset)
                };
                self.process(map.pid).map(map.address, map.length, mapping);
                return None;
            }
            _ => return None,
        };
        Some((pid as u32, std::mem::replace(self.process(pid), new).space?))
    }

    fn process(&mut self, pid: i32) -> &mut Process {
        self.processes.entry(pid as u32).or_default()
    }

    /// Appends what has not been said yet of the sample's process, thread and mapping.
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
        if let Some((&start, area)) = process.areas.range_mut(..=sample.vaddr.0).next_back()
            && sample.vaddr.0 < area.end
            && area.told.replace(space) != Some(space)
        {
            let (size, mapping) = (area.end - start, Box::new(area.mapping.clone()));
            events.push(KernelEvent::Mapping { space, vaddr: VirtAddr(start), size, mapping });
        }
        space
    }
}

fn mapping(path: RawData, file_offset: u64) -> Mapping {
    let name = Some(text(path)).filter(|name| name != "//anon").unwrap_or_else(|| "[anon]".into());
    Mapping { name, file_offset, ..Mapping::default() }
}

fn text(bytes: RawData) -> String {
    String::from_utf8_lossy(&bytes.as_slice()).into_owned()
}
