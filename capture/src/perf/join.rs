//! The events of a capture that samples are joined with, and the page tables that they add up to.

use hmtt_protocol::event::{Body, Event, KernelEvent};
use hmtt_protocol::{Frame, PAGE_SHIFT, SpaceId, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::{Block, Capture, Reader};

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
    /// For each run of pages, what to add to a page's number to get its frame's.
    frames: FxHashMap<SpaceId, RangeMap<u64, u64>>,
}

impl<'a> Joined<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let (next_block, events, spaces, frames) = Default::default();
        let (blocks, reader) = (capture.event_blocks(), capture.reader());
        Self { blocks, reader, next_block, events, spaces, frames }
    }

    /// What comes next, unless it is after `time`.
    pub fn next(&mut self, time: u64) -> Option<Next> {
        if self.events.is_empty() {
            let block = self.blocks.get(self.next_block)?;
            let damage = self.reader.events(self.next_block, &mut self.events).err();
            self.next_block += 1;
            self.events.reverse();
            return Some(Next::Lost(block.lost_before + damage.map_or(0, |damage| damage.count)));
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
            }
            Body::Kernel(KernelEvent::ProcessEnd { space })
                if self.space(event.pid) == Some(space) =>
            {
                self.spaces.remove(&event.pid);
            }
            Body::Kernel(KernelEvent::Map { space, vaddr, paddr, size, .. }) => {
                let distance = paddr.frame().0.wrapping_sub(vaddr.0 >> PAGE_SHIFT);
                self.frames.entry(space).or_default().insert(pages(vaddr, size), distance);
            }
            Body::Kernel(KernelEvent::Unmap { space, vaddr, size, .. }) => {
                self.frames.entry(space).or_default().remove(pages(vaddr, size));
            }
            _ => {}
        }
    }

    pub fn space(&self, pid: u32) -> Option<SpaceId> {
        self.spaces.get(&pid).copied()
    }

    pub fn frame(&self, space: SpaceId, vaddr: VirtAddr) -> Option<Frame> {
        let page = vaddr.0 >> PAGE_SHIFT;
        Some(Frame(page.wrapping_add(*self.frames.get(&space)?.get(&page)?)))
    }
}
