//! Whose a frame is that the kernel reaches by its own addresses.
//!
//! The guest clears each frame that it allocates, so a use lasts from one such clearing to the next.
//! Each process that has the frame in that time is told as an owner of the use, be it before or after the access.

use std::num::NonZero;

use hmtt_protocol::{Frame, PAGE_SHIFT, PAGE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::{Definition, KernelLayout};
use rustc_hash::{FxHashMap, FxHashSet};

use super::legend::Legend;
use super::tasks::Process;
use crate::ram::Ram;

/// Where Linux has its `struct page`s when booted with `nokaslr`.
const PAGE_ARRAY: u64 = 0xffff_ea00_0000_0000;
/// The second word of a `struct page` has this bit if the page is not the first of a larger one.
const TAIL: u64 = 1;
const LARGEST_ORDER: u32 = 18;
/// Past this many, the owners that have been told are forgotten, and told again.
const MOST_TOLD: usize = 1 << 22;

pub struct Frames {
    ram: Ram,
    layout: KernelLayout,
    /// By frame. The host lends memory to touched parts only. The number of its use, or 0 until one is needed.
    uses: Vec<u32>,
    /// The last page that had it.
    pages: Vec<u64>,
    /// If it is anonymous, one more than the number of the last process that had it.
    given_to: Vec<Option<NonZero<u32>>>,
    /// By address space: the uses of the pages that `exec` fills before the process has it.
    promised: FxHashMap<u64, Vec<(u32, VirtAddr)>>,
    /// The `look` in which the running process was last searched for it.
    searched: Vec<u32>,
    look: u32,
    last_use: u32,
    told: FxHashSet<(u32, u32, Option<u64>)>,
}

impl Frames {
    pub fn new(ram: Ram, layout: KernelLayout) -> Self {
        let count = ram.end().frame().0 as usize;
        let (uses, pages, searched) = (vec![0; count], vec![0; count], vec![0; count]);
        let (given_to, promised, told) =
            (vec![None; count], Default::default(), Default::default());
        Self { ram, layout, uses, pages, given_to, promised, searched, look: 1, last_use: 0, told }
    }

    /// Page tables, or the process that runs, may have changed.
    pub fn look_again(&mut self) {
        self.look = self.look.wrapping_add(1);
    }

    /// A word of the frame's `struct page`.
    fn word(&self, frame: Frame, offset: u64) -> u64 {
        let address = VirtAddr(PAGE_ARRAY + frame.0 * self.layout.page_size + offset);
        let root = Ram::kernel_physical(self.layout.kernel_table);
        let leaf = root.and_then(|root| self.ram.walk(root, address));
        leaf.and_then(|leaf| self.ram.word(leaf.paddr)).unwrap_or(0)
    }

    fn is_tail(&self, frame: Frame) -> bool {
        self.word(frame, 8) & TAIL != 0
    }

    /// Whether it is a part of a larger page. The allocator makes it one only after it has cleared it.
    fn is_compound(&self, frame: Frame) -> bool {
        self.is_tail(frame) || self.word(frame, 0) & self.layout.head_flag != 0
    }

    /// Only the pages of programs and of files are ever called up to date.
    fn has_contents(&self, frame: Frame) -> bool {
        let mut starts = (0..=LARGEST_ORDER).map(|order| Frame(frame.0 >> order << order));
        let head = starts.find(|start| !self.is_tail(*start));
        head.is_some_and(|head| self.word(head, 0) & self.layout.up_to_date_flag != 0)
    }

    fn may_be_mapped(&self, frame: Frame) -> bool {
        self.has_contents(frame)
            && (self.is_compound(frame) || self.word(frame, self.layout.page_mappings) as i32 >= 0)
    }

    /// The kernel is about to clear all of it.
    pub fn clear(&mut self, frame: Frame) {
        let index = frame.0 as usize;
        if index < self.uses.len() && !self.is_compound(frame) && !self.has_contents(frame) {
            self.uses[index] = 0;
            self.given_to[index] = None;
        }
    }

    /// `page` is the `struct page` of a new anonymous page, which may be huge.
    pub fn give(&mut self, page: u64, (process, start): (Process, VirtAddr), legend: &mut Legend) {
        let first = page.wrapping_sub(PAGE_ARRAY) / self.layout.page_size;
        let tails = (first + 1..).take_while(|frame| self.is_tail(Frame(*frame))).count() as u64;
        let start = start.0 & !((tails + 1).next_power_of_two() * PAGE_SIZE - 1);
        for frame in first..(first + tails + 1).min(self.pages.len() as u64) {
            self.given_to[frame as usize] = NonZero::new(process.number + 1);
            let page = VirtAddr(start + (frame - first) * PAGE_SIZE);
            self.note_owner(Frame(frame), (process, page), legend);
        }
    }

    /// The same for an address space that no task has yet. Until then the page is the kernel's.
    pub fn promise(&mut self, page: u64, (space, vaddr): (u64, VirtAddr)) {
        let frame = page.wrapping_sub(PAGE_ARRAY) / self.layout.page_size;
        let promise = self.uses.get(frame as usize).map(|number| (*number, vaddr));
        self.promised.entry(space).or_default().extend(promise);
    }

    /// Without a process, `exec` has failed.
    #[inline]
    pub fn keep_promises(&mut self, space: u64, process: Option<Process>, legend: &mut Legend) {
        let (all, Some(Process { number: process, .. })) = (self.promised.remove(&space), process)
        else {
            return;
        };
        for (frame, vaddr) in all.into_iter().flatten() {
            let page = Some(vaddr.0 >> PAGE_SHIFT << PAGE_SHIFT);
            legend.define(&Definition::Owner { frame, process, page, is_anonymous: false });
        }
    }

    /// `vaddr` is any address in the page.
    pub fn note_owner(&mut self, frame: Frame, owner: (Process, VirtAddr), legend: &mut Legend) {
        let (index, (process, vaddr)) = (frame.0 as usize, owner);
        let page = VirtAddr(vaddr.0 >> PAGE_SHIFT << PAGE_SHIFT);
        self.pages[index] = page.0;
        self.given_to[index] = self.given_to[index].and(NonZero::new(process.number + 1));
        self.tell(index, process.number, Some(page), legend);
    }

    fn tell(&mut self, index: usize, process: u32, page: Option<VirtAddr>, legend: &mut Legend) {
        if self.told.len() > MOST_TOLD {
            self.told.clear();
        }
        let (frame, page) = (self.uses[index], page.map(|page| page.0));
        if frame != 0 && self.told.insert((frame, process, page)) {
            let is_anonymous = self.given_to[index].is_some();
            legend.define(&Definition::Owner { frame, process, page, is_anonymous });
        }
    }

    /// The number of the frame's use.
    #[inline]
    pub fn reach(&mut self, frame: Frame, running: Option<Process>, legend: &mut Legend) -> u32 {
        let index = frame.0 as usize;
        if self.uses[index] == 0 {
            self.last_use = self.last_use.saturating_add(1);
            self.uses[index] = self.last_use;
        }
        if std::mem::replace(&mut self.searched[index], self.look) != self.look {
            match (running, self.given_to[index]) {
                (Some(process), _) if self.may_be_mapped(frame) => {
                    for page in self.pages_of(frame, process) {
                        self.note_owner(frame, (process, page), legend);
                    }
                }
                // A thread of the kernel's moves it, and has unmapped it. `mremap` may have moved it before.
                (None, Some(owner)) if self.has_contents(frame) => {
                    self.tell(index, owner.get() - 1, None, legend)
                }
                _ => {}
            }
        }
        self.uses[index]
    }

    #[cold]
    fn pages_of(&self, frame: Frame, process: Process) -> Vec<VirtAddr> {
        let (last, start) = (self.pages[frame.0 as usize], PhysAddr(frame.0 << PAGE_SHIFT));
        let page = VirtAddr(last);
        let has_it_there =
            self.ram.walk(process.page_table, page).is_some_and(|it| it.paddr == start);
        if has_it_there && self.given_to[frame.0 as usize].is_some() {
            return vec![page];
        }
        let mut pages = Vec::new();
        self.ram.user_pages(process.page_table, false, &mut |vaddr, paddr, size| {
            if (paddr.0..paddr.0 + size).contains(&start.0) {
                pages.push(VirtAddr(vaddr.0 + (start.0 - paddr.0)));
            }
        });
        pages
    }
}
