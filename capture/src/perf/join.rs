//! The events of a capture that samples are joined with, and the page tables that they add up to.
//!
//! The annotator keeps such tables too, but it starts from records, which have physical addresses.
//! These give a sample its physical address in the first place.

use hmtt_protocol::event::{Body, Event, KernelEvent, LossScope};
use hmtt_protocol::{Frame, PAGE_SHIFT, SpaceId, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::index::Block;
use crate::reader::{Capture, Reader};

pub(super) enum Next {
    Event(Event),
    /// This many events are missing here.
    Lost(u64),
}

pub(super) struct Joined<'a> {
    blocks: &'a [Block],
    reader: Reader<'a>,
    next_block: usize,
    /// The rest of a block, last event first.
    events: Vec<Event>,
    spaces: FxHashMap<u32, SpaceId>,
    tables: FxHashMap<SpaceId, PageTable>,
    /// How many losses so far may have concerned any space.
    losses: u64,
}

#[derive(Default)]
struct PageTable {
    /// For each run of pages, what to add to a page's number to get its frame's.
    frames: RangeMap<u64, u64>,
    /// `Joined::losses` when it was last known to be whole. `None` after a loss of its own.
    whole_at: Option<u64>,
}

impl<'a> Joined<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        Self {
            blocks: capture.event_blocks(),
            reader: capture.reader(),
            next_block: 0,
            events: Vec::new(),
            spaces: FxHashMap::default(),
            tables: FxHashMap::default(),
            losses: 0,
        }
    }

    /// What comes next, unless it is after `time`.
    pub fn next(&mut self, time: u64) -> Option<Next> {
        if self.events.is_empty() {
            let block = self.blocks.get(self.next_block)?;
            let damage = self.reader.events(self.next_block, &mut self.events).err();
            self.next_block += 1;
            self.events.reverse();
            let lost = block.lost_before + damage.map_or(0, |damage| damage.count);
            self.losses += u64::from(lost > 0);
            return Some(Next::Lost(lost));
        }
        let event = self.events.pop_if(|event| event.time.0 <= time)?;
        self.follow(&event);
        Some(Next::Event(event))
    }

    fn follow(&mut self, event: &Event) {
        let pages = |vaddr: VirtAddr, size: u64| {
            let first = vaddr.0 >> PAGE_SHIFT;
            first..first + (size >> PAGE_SHIFT).max(1)
        };
        match event.body {
            Body::Kernel(KernelEvent::ProcessStart { space, .. }) => {
                self.spaces.insert(event.pid, space);
                self.table(space).whole_at = Some(self.losses);
            }
            Body::Kernel(KernelEvent::ProcessEnd { space }) => {
                self.tables.remove(&space);
                if self.space(event.pid) == Some(space) {
                    self.spaces.remove(&event.pid);
                }
            }
            Body::Kernel(KernelEvent::Loss { space, scope: LossScope::Memory, .. }) => {
                match space {
                    Some(space) => self.table(space).whole_at = None,
                    None => self.losses += 1,
                }
            }
            Body::Kernel(KernelEvent::Snapshot { space }) => {
                self.table(space).whole_at = Some(self.losses);
            }
            Body::Kernel(KernelEvent::Map { space, vaddr, paddr, size, .. }) => {
                let distance = paddr.frame().0.wrapping_sub(vaddr.0 >> PAGE_SHIFT);
                self.table(space).frames.insert(pages(vaddr, size), distance);
            }
            Body::Kernel(KernelEvent::Unmap { space, vaddr, size, .. }) => {
                self.table(space).frames.remove(pages(vaddr, size));
            }
            _ => {}
        }
    }

    fn table(&mut self, space: SpaceId) -> &mut PageTable {
        self.tables.entry(space).or_default()
    }

    /// Whether `frame` can be believed: no change to the space may have been lost.
    pub fn is_current(&self, space: SpaceId) -> bool {
        self.tables.get(&space).is_some_and(|table| table.whole_at == Some(self.losses))
    }

    pub fn space(&self, pid: u32) -> Option<SpaceId> {
        self.spaces.get(&pid).copied()
    }

    pub fn frame(&self, space: SpaceId, vaddr: VirtAddr) -> Option<Frame> {
        let page = vaddr.0 >> PAGE_SHIFT;
        Some(Frame(page.wrapping_add(*self.tables.get(&space)?.frames.get(&page)?)))
    }
}
