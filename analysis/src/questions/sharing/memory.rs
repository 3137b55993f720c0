//! Communication through frames: lines that pass from one party to another, and shared mappings.

use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::Origin as Contents;

use super::{Edges, Kind, Party};
use crate::questions::prelude::*;
use crate::stream::Places;

const LINES: usize = (PAGE_SIZE / LINE_SIZE) as usize;

#[derive(Default)]
struct Page {
    /// A bit for each line whose last fetcher is known, and for each written back since.
    fetched: u64,
    written: u64,
    /// The last fetcher of every line, until two parties use the page.
    sole: Party,
    each: Option<Box<[Party; LINES]>>,
}

impl Page {
    #[inline]
    fn fetcher(&self, line: usize) -> Party {
        self.each.as_ref().map_or(self.sole, |each| each[line])
    }

    /// The common case, in which nothing passes between parties: all are by the sole fetcher.
    #[inline]
    fn use_alone(&mut self, touches: &[Touch]) {
        for touch in touches {
            let (bit, write) = (1 << touch.line(), u64::from(touch.is_write()) << touch.line());
            self.written = self.written & !bit | self.fetched & write;
            self.fetched |= bit ^ write;
        }
    }

    #[inline]
    fn set_fetcher(&mut self, line: usize, party: Party) {
        match &mut self.each {
            Some(each) => each[line] = party,
            None if self.sole == party || self.fetched & !(1 << line) == 0 => self.sole = party,
            None => self.each.insert(Box::new([self.sole; LINES]))[line] = party,
        }
    }
}

#[derive(Default)]
pub(super) struct SharedMemory {
    pages: FrameTable<Page>,
    places: Places,
    /// Of each frame in a shared mapping, the first process that still maps it, and whether that
    /// one may write.
    first_mappers: FrameTable<Option<(Process, bool)>>,
    /// Lines received.
    pub by_owner: ByOwner<1>,
}

impl SharedMemory {
    pub fn event(&mut self, happening: &Happening, edges: &mut Edges) {
        self.places.follow_mappings(happening);
        match happening.event.body {
            Body::Kernel(KernelEvent::Map { paddr, size, origin: Contents::Fresh, .. }) => {
                for frame in frames_of(paddr, size) {
                    self.pages.get_mut(frame).map(std::mem::take);
                }
            }
            Body::Kernel(KernelEvent::Map { vaddr, paddr, size, .. }) => {
                self.map(happening, vaddr, frames_of(paddr, size), edges);
            }
            Body::Kernel(KernelEvent::Unmap { paddr, size, .. }) => {
                for frame in frames_of(paddr, size) {
                    if let Some(mapper) = self.first_mappers.get_mut(frame) {
                        mapper.take_if(|(process, _)| *process == happening.process);
                    }
                }
            }
            _ => {}
        }
    }

    fn map(
        &mut self,
        happening: &Happening,
        vaddr: VirtAddr,
        frames: impl Iterator<Item = Frame>,
        edges: &mut Edges,
    ) {
        let process = happening.process;
        let Some(mapping) = self.places.mapping(process, vaddr).filter(|mapping| mapping.shared)
        else {
            return;
        };
        for frame in frames {
            let (first, writable) =
                *self.first_mappers.entry(frame).get_or_insert((process, mapping.writable));
            if first != process && (writable || mapping.writable) && happening.selected {
                let [from, to] = [first, process].map(|process| Party { process, thread: None });
                edges.add(
                    if writable { (from, to, Kind::Mapping) } else { (to, from, Kind::Mapping) },
                    1,
                );
            }
        }
    }

    pub fn bursts(&mut self, bursts: Bursts, edges: &mut Edges) {
        self.pages.prefetch(bursts.frames());
        for burst in bursts {
            let Common { frame, process, reader, origin, owner, selected, .. } = burst.common;
            let (page, party) = (self.pages.entry(frame), Party { process, thread: reader });
            let known = process.id().is_some();
            let by_program = origin == Origin::Cpu || origin == Origin::Preparation;
            if known && by_program && page.each.is_none() && page.sole == party {
                page.use_alone(burst.touches);
                continue;
            }
            for touch in burst.touches {
                let (line, bit) = (touch.line() as usize, 1 << touch.line());
                let fetcher = page.fetcher(line);
                if touch.is_write() {
                    // Where several could have written the line, its fetcher is taken for the writer.
                    let agrees = process == fetcher.process || process == Process::AMBIGUOUS;
                    let written = if agrees && by_program { page.fetched & bit } else { 0 };
                    page.written = page.written & !bit | written;
                    continue;
                }
                let is_news = page.written & bit != 0 && fetcher.differs_from(party);
                if is_news && known && selected && origin == Origin::Cpu {
                    edges.add((fetcher, party, Kind::Memory), 1);
                    self.by_owner.add(owner, [1]);
                }
                page.written &= !bit;
                if known && by_program {
                    page.set_fetcher(line, party);
                    page.fetched |= bit;
                } else {
                    page.fetched &= !bit;
                }
            }
        }
    }
}
