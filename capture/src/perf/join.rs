//! The events of a capture that samples are joined with, and the page tables that they add up to.

use hmtt_protocol::event::{Body, Event, KernelEvent};
use hmtt_protocol::{Frame, PAGE_SHIFT, SpaceId, VirtAddr};
use rustc_hash::FxHashMap;

use crate::{Block, Capture, Reader};

/// No run of pages is longer.
const MAX_RUN: u64 = 16 << 30;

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
    frames: FxHashMap<(SpaceId, u64), Frame>,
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
        let pages = |size: u64| 0..size.min(MAX_RUN) >> PAGE_SHIFT;
        let key = |space, vaddr: VirtAddr, index| (space, (vaddr.0 >> PAGE_SHIFT) + index);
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
                let first = paddr.frame().0;
                self.frames.extend(pages(size).map(|n| (key(space, vaddr, n), Frame(first + n))));
            }
            Body::Kernel(KernelEvent::Unmap { space, vaddr, size, .. }) => {
                pages(size).for_each(|n| _ = self.frames.remove(&key(space, vaddr, n)));
            }
            _ => {}
        }
    }

    pub fn space(&self, pid: u32) -> Option<SpaceId> {
        self.spaces.get(&pid).copied()
    }

    pub fn frame(&self, space: SpaceId, vaddr: VirtAddr) -> Option<Frame> {
        self.frames.get(&(space, vaddr.0 >> PAGE_SHIFT)).copied()
    }
}
