//! Communication through frames: lines that pass from one party to another.

use super::party::{Edges, Kind, Party};
use crate::questions::prelude::*;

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
    /// In lines.
    pub received: Breakdown<1>,
}

impl SharedMemory {
    pub fn clear(&mut self, frame: Frame) {
        self.pages.get_mut(frame).map(std::mem::take);
    }

    #[inline(always)]
    pub fn access(&mut self, access: Cursor, edges: &mut Edges) {
        self.pages.prefetch(access.later_frame());
        let (page, source) = (self.pages.entry(access.frame()), access.source());
        let party = Party { process: access.process(), thread: access.thread() };
        let (line, is_write) = (access.line_in_frame(), access.is_write());
        let (bit, is_known) = (1 << line, party.process.id().is_some());
        let by_program = matches!(source, Source::Cpu | Source::Preparation);
        // The common case, in which nothing passes between parties, takes no branch on the operation.
        let is_alone = (page.sole.thread == party.thread) | is_write;
        if is_known
            & by_program
            & page.each.is_none()
            & (page.sole.process == party.process)
            & is_alone
        {
            let write = u64::from(is_write) << line;
            page.written = page.written & !bit | page.fetched & write;
            page.fetched |= bit ^ write;
            return;
        }
        let fetcher = page.fetcher(line);
        let was_written = page.written & bit != 0;
        page.written &= !bit;
        if is_write {
            // Where several could have written the line, its fetcher is taken for the writer.
            let agrees = party.process == fetcher.process || party.process == Process::AMBIGUOUS;
            page.written |= if agrees && by_program { page.fetched & bit } else { 0 };
            return;
        }
        let is_received = was_written && is_known && source == Source::Cpu;
        if is_received && fetcher.differs_from(party) && access.is_selected() {
            edges.add((fetcher, party, Kind::Memory), 1);
            self.received.count(access.labels(), 0);
        }
        if is_known && by_program {
            page.set_fetcher(line, party);
            page.fetched |= bit;
        } else {
            page.fetched &= !bit;
        }
    }
}
