//! Turns the kernel's entries into events that keep the protocol's promises: a page is unmapped
//! before it is mapped again, and only what was mapped is unmapped.

use std::collections::BTreeSet;

use hmtt_protocol::event::{Birth, KernelEvent, Origin};
use hmtt_protocol::{Frame, PAGE_SHIFT, PAGE_SIZE, PhysAddr, SpaceId, VirtAddr};
use rustc_hash::FxHashMap;

use super::kernel_log::Entry;
use super::page_map::{Page, PageMap};
use super::place::Interval;
use super::tag;
use super::timeline::{Subject, Timeline};

const HUGE_PAGES: u32 = 512;
/// Bounds the work for a frame like the zero page, which very many pages share.
const MAX_SUSPENDED: usize = 64;

impl Page {
    fn of(entry: &Entry) -> Self {
        Self { pid: entry.pid, huge: entry.is_huge(), number: entry.page() }
    }

    fn enclosing(self) -> Self {
        Self { huge: true, number: self.number - self.number % u64::from(HUGE_PAGES), ..self }
    }

    fn part(self, index: u32) -> Self {
        Self { huge: false, number: self.number + u64::from(index), ..self }
    }

    fn vaddr(self) -> VirtAddr {
        VirtAddr(self.number << PAGE_SHIFT)
    }

    fn size(self) -> u64 {
        PAGE_SIZE * u64::from(if self.huge { HUGE_PAGES } else { 1 })
    }
}

fn paddr(frame: u32) -> PhysAddr {
    Frame(frame.into()).start()
}

#[derive(Default)]
pub(super) struct Owners {
    spaces: FxHashMap<u32, SpaceId>,
    frames: PageMap,
    /// The other way round. Built when first needed, which a flawless log never does.
    pages: Option<BTreeSet<(u32, Page)>>,
    /// The process that each page table's frame belongs to.
    tables: FxHashMap<u32, u32>,
    has_huge_pages: bool,
    /// Some frame has kept an owner that is gone, so from now on a free ends all of a frame's.
    pub missed_a_free: bool,
    pub timeline: Timeline,
}

impl Owners {
    pub fn apply(&mut self, entry: &Entry, during: Interval) {
        self.timeline.advance(during);
        let (page, frame) = (Page::of(entry), entry.frame());
        match entry.kind() {
            tag::PAGE_SET => {
                self.split_around(page);
                self.unmap(page);
                if page.huge {
                    (0..HUGE_PAGES).for_each(|index| self.unmap(page.part(index)));
                }
                self.map(page, frame);
            }
            tag::PAGE_FREED => {
                self.split_around(page);
                self.free(page, frame);
            }
            tag::TABLE_SET => {
                self.free_table(frame);
                self.set_table(page, frame);
            }
            _ => self.free_table(frame),
        }
    }

    fn set_table(&mut self, page: Page, frame: u32) {
        self.tables.insert(frame, page.pid);
        let (space, vaddr) = (self.space(page.pid), page.enclosing().vaddr());
        let event = KernelEvent::PageTable { space, paddr: paddr(frame), vaddr, level: 1 };
        self.timeline.begin(Subject::Table { frame }, page.pid, event);
    }

    fn free_table(&mut self, frame: u32) {
        let Some(pid) = self.tables.remove(&frame) else { return };
        let event = KernelEvent::PageTableFree { space: self.space(pid), paddr: paddr(frame) };
        self.timeline.end(Subject::Table { frame }, pid, event);
    }

    /// The kernel logs whoever is running, which need not be the frame's owner. So the free ends
    /// the page that it names, or else that process's pages on the frame, or else everyone's.
    fn free(&mut self, page: Page, frame: u32) {
        if !self.missed_a_free && self.frames.get(page) == Some(frame) {
            return self.unmap(page);
        }
        let mut owners: Vec<Page> =
            self.pages_on(frame, page.pid).take_while(|owner| owner.pid == page.pid).collect();
        if owners.is_empty() || self.missed_a_free {
            owners = self.pages_on(frame, 0).collect();
        }
        owners.into_iter().for_each(|owner| self.unmap(owner));
    }

    /// In order of their processes, from `first_pid` on.
    fn pages_on(&mut self, frame: u32, first_pid: u32) -> impl Iterator<Item = Page> {
        let pages = self
            .pages
            .get_or_insert_with(|| self.frames.iter().map(|(page, frame)| (frame, page)).collect());
        let first = Page { pid: first_pid, ..Page::default() };
        pages.range((frame, first)..(frame + 1, Page::default())).map(|&(_, page)| page)
    }

    /// Replaces the huge page that a small one lies in with its parts.
    fn split_around(&mut self, page: Page) {
        let whole = page.enclosing();
        if self.has_huge_pages
            && !page.huge
            && let Some(frame) = self.frames.get(whole)
        {
            self.unmap(whole);
            (0..HUGE_PAGES).for_each(|index| self.map(whole.part(index), frame + index));
        }
    }

    fn map(&mut self, page: Page, frame: u32) {
        self.suspend_owners(frame);
        self.has_huge_pages |= page.huge;
        self.frames.insert(page, frame);
        if let Some(pages) = &mut self.pages {
            pages.insert((frame, page));
        }
        self.emit_map(page, frame);
    }

    fn unmap(&mut self, page: Page) {
        let Some(frame) = self.frames.remove(page) else { return };
        if let Some(pages) = &mut self.pages {
            pages.remove(&(frame, page));
        }
        self.emit_unmap(page, frame);
        self.suspend_owners(frame);
    }

    /// While it is unsure whether one more page is on a frame, another must not pass for the only
    /// one. Unless two stay in force, the others are left out for that long too.
    fn suspend_owners(&mut self, frame: u32) {
        if !self.timeline.is_unsure() {
            return;
        }
        let owners: Vec<Page> = self.pages_on(frame, 0).take(MAX_SUSPENDED).collect();
        let in_force =
            owners.iter().filter(|&&page| !self.timeline.is_waiting(Subject::Page(page)));
        if in_force.take(2).count() < 2 {
            for owner in owners {
                self.emit_unmap(owner, frame);
                self.emit_map(owner, frame);
            }
        }
    }

    fn emit_map(&mut self, page: Page, frame: u32) {
        let event = KernelEvent::Map {
            space: self.space(page.pid),
            vaddr: page.vaddr(),
            paddr: paddr(frame),
            size: page.size(),
            huge: page.huge,
            origin: Origin::Existing,
        };
        self.timeline.begin(Subject::Page(page), page.pid, event);
    }

    fn emit_unmap(&mut self, page: Page, frame: u32) {
        let (space, vaddr, size) = (self.space(page.pid), page.vaddr(), page.size());
        let event = KernelEvent::Unmap { space, vaddr, paddr: paddr(frame), size };
        self.timeline.end(Subject::Page(page), page.pid, event);
    }

    fn space(&mut self, pid: u32) -> SpaceId {
        let space = SpaceId(self.spaces.len() as u32 + 1);
        *self.spaces.entry(pid).or_insert_with(|| {
            let (name, cause) = (format!("pid {pid}"), Birth::Existing);
            let event = KernelEvent::ProcessStart { space, parent: 0, name, cause, tracer: false };
            self.timeline.add(pid, event);
            space
        })
    }
}
