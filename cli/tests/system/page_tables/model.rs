//! The state that a stream of events adds up to. It shares no code with the daemon, and checks each
//! promise that the events' documentation makes.

use std::collections::{BTreeMap, BTreeSet};

use hmtt_protocol::event::{Body, Event, KernelEvent, LossCause, LossScope, Mapping};
use hmtt_protocol::{Nanos, PAGE_SIZE, SpaceId};

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub cgroup: String,
    /// Physical by virtual address.
    pub pages: BTreeMap<u64, u64>,
    /// Level and first address, by physical address.
    pub tables: BTreeMap<u64, (u8, u64)>,
    /// Start and size. Later ones hide earlier ones.
    pub mappings: Vec<(u64, u64, Mapping)>,
    pub threads: BTreeSet<u32>,
    pub is_known: bool,
    /// How many losses have made it unknown.
    pub losses: u64,
}

#[derive(Default)]
pub struct Model {
    pub time: Nanos,
    pub tier: String,
    pub blind_spots: Vec<String>,
    pub processes: BTreeMap<SpaceId, Process>,
    pub ended: Vec<Process>,
    pub losses: Vec<LossCause>,
    pub lost_events: u64,
    pub huge_pages: u64,
}

impl Model {
    pub fn apply(&mut self, event: &Event) {
        assert!(event.time >= self.time, "out of order: {event:?}");
        self.time = event.time;
        let Body::Kernel(body) = &event.body else { return };
        if let KernelEvent::Switch { space: Some(space), .. } | KernelEvent::ThreadEnd { space } =
            body
        {
            assert!(self.processes.contains_key(space), "outside its process's life: {event:?}");
        }
        let offsets = |size: &u64| (0..*size).step_by(PAGE_SIZE as usize);
        match body {
            KernelEvent::Session(session) => {
                self.tier = session.tier.clone();
                self.blind_spots = session.blind_spots.clone();
            }
            KernelEvent::Cgroup { space, path } => self.of(space).cgroup = path.clone(),
            KernelEvent::ProcessStart { space, name, .. } => {
                let process = Process { pid: event.pid, name: name.clone(), ..Process::default() };
                assert!(self.processes.insert(*space, process).is_none(), "{event:?}");
                self.of(space).threads.insert(event.tid);
            }
            KernelEvent::Switch { space: Some(space), .. } | KernelEvent::Name { space, .. } => {
                self.of(space).threads.insert(event.tid);
            }
            KernelEvent::ThreadEnd { space } => {
                assert!(self.of(space).threads.remove(&event.tid), "{event:?}");
            }
            KernelEvent::ProcessEnd { space } => {
                let process = self.processes.remove(space).unwrap();
                assert!(process.pages.is_empty() && process.tables.is_empty(), "{event:?}");
                assert!(process.threads.is_empty(), "{event:?}");
                self.ended.push(process);
            }
            KernelEvent::Mapping { space, vaddr, size, mapping } => {
                self.of(space).mappings.push((vaddr.0, *size, (**mapping).clone()));
            }
            KernelEvent::Map { space, vaddr, paddr, size, huge, .. } => {
                self.huge_pages += u64::from(*huge);
                let pages = &mut self.of(space).pages;
                for at in offsets(size) {
                    assert_eq!(pages.insert(vaddr.0 + at, paddr.0 + at), None, "{event:?}");
                }
            }
            KernelEvent::Unmap { space, vaddr, paddr, size } => {
                let pages = &mut self.of(space).pages;
                for at in offsets(size) {
                    assert_eq!(pages.remove(&(vaddr.0 + at)), Some(paddr.0 + at), "{event:?}");
                }
            }
            KernelEvent::PageTable { space, paddr, vaddr, level } => {
                let before = self.of(space).tables.insert(paddr.0, (*level, vaddr.0));
                assert_eq!(before, None, "{event:?}");
            }
            KernelEvent::PageTableFree { space, paddr } => {
                assert!(self.of(space).tables.remove(&paddr.0).is_some(), "{event:?}");
            }
            KernelEvent::Loss { space, cause, count, scope } => {
                self.losses.push(*cause);
                self.lost_events += count;
                for (id, process) in &mut self.processes {
                    if *scope == LossScope::Memory && space.is_none_or(|space| space == *id) {
                        process.is_known = false;
                        process.losses += 1;
                    }
                }
            }
            KernelEvent::Snapshot { space } => self.of(space).is_known = true,
            _ => {}
        }
    }

    pub fn with_pid(&self, pid: u32) -> &Process {
        self.processes.values().find(|process| process.pid == pid).unwrap()
    }

    fn of(&mut self, space: &SpaceId) -> &mut Process {
        self.processes.get_mut(space).expect("an event about a process that has not started")
    }
}
