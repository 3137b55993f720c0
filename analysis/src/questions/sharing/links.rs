//! Finds the links of one machine.

use hmtt_annotate::{Catalogue, Holding, Placed, ThreadId};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::Origin;
use rangemap::RangeSet;

use super::memory::SharedMemory;
use super::party::{Edges, Kind, Party};
use crate::questions::prelude::*;

pub(crate) enum Note {
    /// Frames whose contents begin afresh.
    Fresh(PhysAddr, u64),
    /// A page that the first process can write, and the second read.
    SharedPage([Process; 2]),
    /// The thread that has this id now.
    Seen(u32, Party),
    Woken {
        waker: u32,
        sleeper: Party,
    },
    Message {
        is_selected: bool,
    },
}

pub(crate) struct Sharing {
    pub(super) memory: SharedMemory,
    pub(super) edges: Edges,
    /// By thread id. One that several threads have had is missing until one of them is seen.
    threads: FxHashMap<u32, Option<Party>>,
    /// How many sends and receives there were, and the numbers of those that are selected.
    pub(super) messages: u64,
    pub(super) selected_messages: RangeSet<u64>,
}

impl Note {
    pub(super) fn add_for(placed: &Placed, batch: &Batch, notes: &mut Vec<Self>) {
        let (party, is_selected) = (Party::of(placed), batch.selects_event(placed));
        // Allocations are too many to be worth a note each.
        let is_about_heap = matches!(
            placed.event.body,
            Body::Program(ProgramEvent::Alloc { .. } | ProgramEvent::Free { .. })
        );
        if placed.thread.is_some() && !is_about_heap {
            notes.push(Self::Seen(placed.event.tid, party));
        }
        match placed.event.body {
            Body::Kernel(KernelEvent::Map { paddr, size, origin: Origin::Fresh, .. }) => {
                notes.push(Self::Fresh(paddr, size));
            }
            Body::Kernel(KernelEvent::Map { vaddr, paddr, size, .. }) if is_selected => {
                add_shared_pages(placed, vaddr, frames_of(paddr, size), batch, notes);
            }
            Body::Kernel(KernelEvent::FutexWait { waker: Some(waker), .. }) if is_selected => {
                notes.push(Self::Woken { waker, sleeper: party });
            }
            Body::Program(ProgramEvent::Send { .. } | ProgramEvent::Receive { .. }) => {
                notes.push(Self::Message { is_selected });
            }
            _ => {}
        }
    }
}

/// Links the process that maps the frames with the oldest other one that shares each.
fn add_shared_pages(
    placed: &Placed,
    vaddr: VirtAddr,
    frames: impl Iterator<Item = Frame>,
    batch: &Batch,
    notes: &mut Vec<Note>,
) {
    let shared = |process, page| batch.view.mapping_at(process, page).filter(|area| area.shared);
    let Some((own, area)) = placed.process.and_then(|id| Some((id, shared(id, vaddr)?))) else {
        return;
    };
    // Two that map a page at once each see the other as unsure. The younger counts that link.
    let is_earlier = |it: &Holding| it.process < own || it.process != own && it.is_sure;
    for frame in frames {
        let others = batch.view.holders(frame).filter(is_earlier);
        let mut others = others.filter(|it| !batch.catalogue.process(it.process).tracer);
        let other = others.find_map(|it| Some((it.process, shared(it.process, it.page)?)));
        let ends = match other {
            Some((other, theirs)) if theirs.writable => [other, own],
            Some((other, _)) if area.writable => [own, other],
            _ => continue,
        };
        notes.push(Note::SharedPage(ends.map(|id| Process::of(Some(id)))));
    }
}

impl Sharing {
    pub(super) fn new(catalogue: &Catalogue) -> Self {
        let mut threads = FxHashMap::default();
        for (index, thread) in catalogue.threads().iter().enumerate() {
            let party = Party {
                process: Process::of(Some(thread.process)),
                thread: Some(ThreadId::from_index(index)),
            };
            threads.entry(thread.tid).and_modify(|known| *known = None).or_insert(Some(party));
        }
        Self {
            memory: SharedMemory::default(),
            edges: Edges::default(),
            threads,
            messages: 0,
            selected_messages: RangeSet::new(),
        }
    }

    pub(super) fn follow(&mut self, note: Note) {
        match note {
            Note::Fresh(paddr, size) => frames_of(paddr, size).for_each(|it| self.memory.clear(it)),
            Note::SharedPage(ends) => {
                let [from, to] = ends.map(|process| Party { process, thread: None });
                self.edges.add((from, to, Kind::Mapping), 1);
            }
            Note::Seen(tid, party) => _ = self.threads.insert(tid, Some(party)),
            Note::Woken { waker, sleeper } => {
                if let Some(&Some(waker)) = self.threads.get(&waker) {
                    self.edges.add((waker, sleeper, Kind::Futex), 1);
                }
            }
            Note::Message { is_selected } => {
                if is_selected {
                    self.selected_messages.insert(self.messages..self.messages + 1);
                }
                self.messages += 1;
            }
        }
    }
}
