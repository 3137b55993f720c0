//! Turns the kernel's entries into events that keep the protocol's promises: a page is unmapped
//! before it is mapped again, and only what was mapped is unmapped.

use std::collections::BTreeSet;

use hmtt_protocol::event::{Birth, KernelEvent, Origin};
use hmtt_protocol::{Frame, PAGE_SHIFT, PAGE_SIZE, PhysAddr, SpaceId, VirtAddr};
use rustc_hash::FxHashMap;

use super::kernel_log::Entry;
use super::page_map::{Page, PageMap};
use super::tag;

const HUGE_PAGES: u32 = 512;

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
    /// The other way round. Built only when an entry frees a frame under another page's name.
    pages: Option<BTreeSet<(u32, Page)>>,
    tables: FxHashMap<u32, u32>,
    has_huge_pages: bool,
    /// Some frame has kept an owner that is gone, so from now on a free ends all of a frame's.
    pub missed_a_free: bool,
    /// With the process that each is about.
    pub events: Vec<(u32, KernelEvent)>,
}

impl Owners {
    /// Ends what `entry` frees or replaces.
    pub fn release(&mut self, entry: &Entry) {
        let (page, frame) = (Page::of(entry), entry.frame());
        match entry.kind() {
            tag::PAGE_SET => {
                self.split_around(page);
                self.unmap(page);
                if page.huge {
                    (0..HUGE_PAGES).for_each(|index| self.unmap(page.part(index)));
                }
            }
            tag::PAGE_FREED => {
                self.split_around(page);
                self.free(page, frame);
            }
            _ => {
                if let Some(pid) = self.tables.remove(&frame) {
                    let space = self.space(pid);
                    self.events
                        .push((pid, KernelEvent::PageTableFree { space, paddr: paddr(frame) }));
                }
            }
        }
    }

    /// Begins what `entry` sets, after `release`.
    pub fn acquire(&mut self, entry: &Entry) {
        let (page, frame) = (Page::of(entry), entry.frame());
        match entry.kind() {
            tag::PAGE_SET => self.map(page, frame),
            tag::TABLE_SET => {
                let (space, vaddr) = (self.space(page.pid), page.enclosing().vaddr());
                self.tables.insert(frame, page.pid);
                let event = KernelEvent::PageTable { space, paddr: paddr(frame), vaddr, level: 1 };
                self.events.push((page.pid, event));
            }
            _ => {}
        }
    }

    /// The kernel logs whoever is running, which need not be the frame's owner.
    fn free(&mut self, page: Page, frame: u32) {
        if !self.missed_a_free && self.frames.get(page) == Some(frame) {
            return self.unmap(page);
        }
        let pages = self
            .pages
            .get_or_insert_with(|| self.frames.iter().map(|(page, frame)| (frame, page)).collect());
        let first = Page { pid: page.pid, ..Page::default() };
        let from =
            |first| pages.range((frame, first)..(frame + 1, Page::default())).map(|owner| owner.1);
        let mut owners: Vec<Page> = from(first).take_while(|owner| owner.pid == page.pid).collect();
        if owners.is_empty() || self.missed_a_free {
            owners = from(Page::default()).collect();
        }
        owners.into_iter().for_each(|owner| self.unmap(owner));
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
        self.has_huge_pages |= page.huge;
        self.frames.insert(page, frame);
        if let Some(pages) = &mut self.pages {
            pages.insert((frame, page));
        }
        let event = KernelEvent::Map {
            space: self.space(page.pid),
            vaddr: page.vaddr(),
            paddr: paddr(frame),
            size: page.size(),
            huge: page.huge,
            origin: Origin::Existing,
        };
        self.events.push((page.pid, event));
    }

    fn unmap(&mut self, page: Page) {
        let Some(frame) = self.frames.remove(page) else { return };
        if let Some(pages) = &mut self.pages {
            pages.remove(&(frame, page));
        }
        let (space, vaddr, size) = (self.space(page.pid), page.vaddr(), page.size());
        self.events
            .push((page.pid, KernelEvent::Unmap { space, vaddr, paddr: paddr(frame), size }));
    }

    fn space(&mut self, pid: u32) -> SpaceId {
        let space = SpaceId(self.spaces.len() as u32 + 1);
        *self.spaces.entry(pid).or_insert_with(|| {
            let (name, cause) = (format!("pid {pid}"), Birth::Existing);
            let event = KernelEvent::ProcessStart { space, parent: 0, name, cause, tracer: false };
            self.events.push((pid, event));
            space
        })
    }
}
