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

    pub fn accesses(&mut self, accesses: &[Access], edges: &mut Edges) {
        self.pages.prefetch(accesses.iter().map(|access| access.paddr.frame()));
        for access in accesses {
            let page = self.pages.entry(access.paddr.frame());
            let line = (access.paddr.page_offset() / LINE_SIZE) as usize;
            let (bit, known) = (1 << line, access.process.id().is_some());
            let by_program = access.origin == Origin::Cpu || access.origin == Origin::Preparation;
            if access.op == Op::Write {
                // Where several could have written the line, its fetcher is taken for the writer.
                let agrees = access.process == page.fetcher(line).process
                    || access.process == Process::AMBIGUOUS;
                page.written =
                    page.written & !bit | if agrees && by_program { page.fetched & bit } else { 0 };
                continue;
            }
            let party = Party { process: access.process, thread: access.thread };
            if page.written & bit != 0
                && page.fetcher(line).differs_from(party)
                && known
                && access.selected
                && access.origin == Origin::Cpu
            {
                edges.add((page.fetcher(line), party, Kind::Memory), 1);
                self.by_owner.of(access.owner)[0] += 1;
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
