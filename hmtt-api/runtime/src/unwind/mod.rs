//! Call stacks at the cost of a few loads, with or without frame pointers.
//!
//! Unwinding is slow because each frame's place depends on the frame before. But what it finds
//! depends only on the words that it reads. So a stack is unwound once, and kept as a list of checks:
//! this word, that far up the stack, has that value. Running them again takes independent loads.
//! The lists form a trie: where a check fails, the value that was found leads to another list.

mod modules;
mod rules;
mod side_stack;
mod walk;

use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering};

use hmtt_ring_abi::{Kind, MAX_FRAMES, MAX_STACKS, Tag};

use crate::daemon;
use crate::ring::Ring;
pub use modules::{Object, file_name, note_code_may_go};
use side_stack::SideStack;
use walk::{Check, MAX_CHECKS, Walker};

const DEFAULT_DEPTH: usize = 16;
const LIST_WORDS: usize = 1 << 19;
const MAX_EDGES: usize = 2 * (MAX_STACKS as usize + 1);
/// The tables start small, since every page that they touch is traffic on the bus.
const MIN_EDGES: usize = 256;
/// The trie's two roots stand where no check does.
const CALLS: usize = 0;
const FUNCTIONS: usize = 1;
const FIRST_LIST: usize = 2;

static CODE_EPOCH: AtomicU32 = AtomicU32::new(0);

/// To be called when a library is unloaded, since another may take its addresses.
pub fn forget_code() {
    CODE_EPOCH.fetch_add(1, Ordering::Release);
}

/// Where on the stack a caller's `rbp` lies, with its return address above.
///
/// Only [`with_caller!`] makes one. It travels as a float, so that it takes no argument's register.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Caller(f64);

/// The body of a naked function, which calls `$inner` with its own arguments and a [`Caller`].
#[macro_export]
macro_rules! with_caller {
    ($inner:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp",
            ".cfi_adjust_cfa_offset 8",
            "movq xmm0, rsp",
            "call {inner}",
            "pop rbp",
            ".cfi_adjust_cfa_offset -8",
            "ret",
            ".cfi_endproc",
            inner = sym $inner,
        )
    };
}

impl Caller {
    #[inline(always)]
    fn base(self) -> *const u64 {
        ptr::with_exposed_provenance(self.0.to_bits() as usize)
    }

    pub fn return_address(self) -> usize {
        // SAFETY: the `call` put it there.
        unsafe { *self.base().add(1) as usize }
    }
}

/// Stands before the checks of a list.
#[derive(Clone, Copy)]
#[repr(C)]
struct List {
    checks: u16,
    stack: u16,
    /// The check whose failure leads here.
    parent: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Word {
    list: List,
    check: Check,
}

/// Zeros are valid, and [`Self::initialise`] makes them ready.
#[repr(C)]
pub struct Stacks {
    epoch: u32,
    depth: usize,
    edge_mask: usize,
    used: usize,
    count: u32,
    walker: Walker,
    /// Lists by their parent and first check, with linear probing. 0 is an empty place.
    edges: [u32; MAX_EDGES],
    lists: [Word; LIST_WORDS],
    side_stack: SideStack,
}

/// Where a search left the trie, and after how many checks that held.
struct Miss {
    parent: usize,
    found: Check,
    passed: usize,
}

impl Stacks {
    #[inline(never)]
    pub fn initialise(&mut self) {
        let wanted = daemon::variable(c"HMTT_STACK_DEPTH")
            .and_then(|text| str::from_utf8(text).ok()?.trim().parse().ok());
        self.depth = wanted.unwrap_or(DEFAULT_DEPTH).clamp(1, MAX_FRAMES);
        self.forget();
    }

    /// The number of the caller's stack, which the daemon is told of if it is new. 0 if unknown.
    #[inline(always)]
    pub fn number(&mut self, caller: Caller, ring: &mut Ring) -> u32 {
        // SAFETY: a `Caller` points into the live stack.
        unsafe { self.find(CALLS, caller.base(), ring) }
    }

    /// The number of a stack that has this function as its only frame.
    #[inline(always)]
    pub fn function(&mut self, address: usize, ring: &mut Ring) -> u32 {
        // As though its first instruction were a call.
        let frame = [0, address as u64 + 1];
        // SAFETY: under this root no more than the return address is read.
        unsafe { self.find(FUNCTIONS, frame.as_ptr(), ring) }
    }

    #[inline(always)]
    unsafe fn find(&mut self, root: usize, base: *const u64, ring: &mut Ring) -> u32 {
        if self.epoch != CODE_EPOCH.load(Ordering::Acquire) {
            self.forget();
        }
        // SAFETY: the caller vouches for `base`.
        unsafe { self.search(root, base).unwrap_or_else(|miss| self.learn(root, base, miss, ring)) }
    }

    #[inline(always)]
    fn place(&self, parent: usize, first: Check) -> usize {
        ((first.bits() ^ parent as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
            & self.edge_mask
    }

    #[inline(always)]
    unsafe fn search(&self, root: usize, base: *const u64) -> Result<u32, Miss> {
        // SAFETY: edges lead to whole lists. A check runs only after all before it have held, so it
        // reads just the word that unwinding would read next.
        unsafe {
            let word = |index: usize| *self.lists.get_unchecked(index);
            let mut at = Miss { parent: root, found: Check::FIRST.observe(base), passed: 0 };
            'list: loop {
                let mut place = self.place(at.parent, at.found);
                let (start, list) = loop {
                    let start = *self.edges.get_unchecked(place) as usize;
                    if start == 0 {
                        return Err(at);
                    }
                    let list = word(start).list;
                    if list.parent as usize == at.parent && word(start + 1).check == at.found {
                        break (start + 1, list);
                    }
                    place = (place + 1) & self.edge_mask;
                };
                for index in start + 1..start + list.checks as usize {
                    if let Some(found) = word(index).check.failure(base) {
                        at = Miss { parent: index, found, passed: at.passed + index - start };
                        continue 'list;
                    }
                }
                return Ok(list.stack.into());
            }
        }
    }

    #[cold]
    unsafe fn learn(
        &mut self,
        root: usize,
        base: *const u64,
        mut miss: Miss,
        ring: &mut Ring,
    ) -> u32 {
        if ring.is_stalled() {
            return 0;
        }
        if self.count == MAX_STACKS || self.used + MAX_CHECKS >= LIST_WORDS || self.walker.is_full()
        {
            self.forget();
            // SAFETY: the caller vouches for `base`.
            miss = Miss { parent: root, found: unsafe { Check::FIRST.observe(base) }, passed: 0 };
        }
        if 2 * self.count as usize >= self.edge_mask {
            self.resize(2 * (self.edge_mask + 1));
        }
        self.count += 1;
        let depth = if root == FUNCTIONS { 1 } else { self.depth };
        let tag = Tag::new(Kind::Stack, 0, self.count);
        // SAFETY: the caller vouches for `base`.
        if unsafe { self.walk(base, depth, ring) }.is_none()
            || !ring.write(tag, None, self.walker.frames(), &[])
        {
            // The daemon has missed a definition, so the numbering starts again.
            self.forget();
            return 0;
        }
        self.remember(miss);
        if self.walker.take_fleeting_module() {
            ring.wait_until_read();
        }
        self.count
    }

    #[inline(never)]
    unsafe fn walk(&mut self, base: *const u64, depth: usize, ring: &mut Ring) -> Option<()> {
        // SAFETY: the caller vouches for `base`.
        unsafe {
            self.side_stack.run(|| self.walker.walk(base, depth, ring)).unwrap_or_else(|| {
                self.walker.take_first(base);
                Some(())
            })
        }
    }

    /// Adds the checks of the last walk to the trie, from where the search left it.
    #[inline(never)]
    fn remember(&mut self, miss: Miss) {
        let checks = self.walker.checks().get(miss.passed..).unwrap_or_default();
        if checks.first() == Some(&miss.found) {
            let start = self.used;
            let list = List {
                checks: checks.len() as u16,
                stack: self.count as u16,
                parent: miss.parent as u32,
            };
            self.lists[start] = Word { list };
            for (word, &check) in self.lists[start + 1..].iter_mut().zip(checks) {
                *word = Word { check };
            }
            self.used += 1 + checks.len();
            self.link(start);
        }
    }

    /// Enters the list at `start` among the edges, and returns where the next one starts.
    fn link(&mut self, start: usize) -> usize {
        // SAFETY: any bits are valid for both fields.
        let (list, first) = unsafe { (self.lists[start].list, self.lists[start + 1].check) };
        let mut place = self.place(list.parent as usize, first);
        while self.edges[place] != 0 {
            place = (place + 1) & self.edge_mask;
        }
        self.edges[place] = start as u32;
        start + 1 + list.checks as usize
    }

    #[inline(never)]
    fn resize(&mut self, edges: usize) {
        self.edges[..edges].fill(0);
        self.edge_mask = edges - 1;
        self.walker.resize(edges);
        let mut start = FIRST_LIST;
        while start < self.used {
            start = self.link(start);
        }
    }

    #[cold]
    fn forget(&mut self) {
        self.epoch = CODE_EPOCH.load(Ordering::Acquire);
        (self.used, self.count) = (FIRST_LIST, 0);
        self.walker.forget_modules();
        self.resize(MIN_EDGES);
    }
}
