//! Call stacks at the cost of a few loads, with or without frame pointers.
//!
//! Unwinding is slow because each frame's place depends on the frame before. But what it finds
//! depends only on the words that it reads. So a stack is unwound once, and kept as a list of checks:
//! this word, that far up the stack, has that value. Running them again takes independent loads.
//! The lists form a trie: where a check fails, the value that was found leads to another list.

mod mixed;
mod modules;
mod rules;
mod side_stack;
mod walk;

use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering};

use hmtt_ring_abi::{Kind, MAX_FRAMES, MAX_STACK_FRAMES, MAX_STACKS, Tag, source_frame};

use crate::daemon;
use crate::ring::Ring;
use crate::source::{Reach, Script, SourceFrame};
use mixed::Recent;
pub use modules::{Object, file_name, note_code_may_go};
use side_stack::SideStack;
use walk::{Check, MAX_CHECKS, Walker};

const DEFAULT_DEPTH: usize = 16;
const LIST_WORDS: usize = 1 << 19;
const MAX_EDGES: usize = 2 * (MAX_STACKS as usize + 1);
/// The tables start small, since every page that they touch is traffic on the bus.
const MIN_EDGES: usize = 256;
/// The trie's roots stand where no check does.
const CALLS: usize = 0;
const FUNCTIONS: usize = 1;
/// For the native part of a script's stack, which the daemon is not told of by itself.
const SCRIPTS: usize = 2;
const BRIEF_SCRIPTS: usize = 3;
const FIRST_LIST: usize = 4;
/// An interpreter makes smaller objects from so many places that whole stacks would swamp the
/// capture: importing pandas alone has 300,000.
const LARGE_FOR_A_SCRIPT: usize = 16 << 10;
const BRIEF_DEPTH: usize = 3;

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
    /// A script's smaller objects get brief stacks.
    large: usize,
    edge_mask: usize,
    used: usize,
    /// Of the lists, and of the stacks that the daemon knows.
    count: u32,
    defined: u32,
    /// How often all has been forgotten.
    round: u32,
    walker: Walker,
    /// Lists by their parent and first check, with linear probing. 0 is an empty place.
    edges: [u32; MAX_EDGES],
    lists: [Word; LIST_WORDS],
    mixed: Recent,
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
        self.large = if wanted.is_some() { 0 } else { LARGE_FOR_A_SCRIPT };
        self.forget();
    }

    /// The number of the caller's stack, which the daemon is told of if it is new. 0 if unknown.
    #[inline(always)]
    pub fn number(&mut self, caller: Caller, ring: &mut Ring) -> u32 {
        // SAFETY: a `Caller` points into the live stack.
        unsafe { self.find(CALLS, caller.base(), ring) }
    }

    /// The same with the script's frames, for an object of this size.
    #[inline(always)]
    pub fn number_with(
        &mut self,
        script: &impl Script,
        size: usize,
        caller: Caller,
        ring: &mut Ring,
    ) -> u32 {
        let root = if size < self.large { BRIEF_SCRIPTS } else { SCRIPTS };
        // SAFETY: a `Caller` points into the live stack.
        let native = unsafe { self.find(root, caller.base(), ring) };
        if native == 0 {
            return 0;
        }
        let own = u64::from(self.round) << u32::BITS | u64::from(native);
        let key = u128::from(script.key(self.reach(root)) ^ own) * 0x9e37_79b9_7f4a_7c15;
        let key = key as u64 ^ (key >> u64::BITS) as u64;
        self.mixed.get(key).unwrap_or_else(|| self.learn_mixed((key, root), script, caller, ring))
    }

    /// How many native frames.
    fn depth(&self, root: usize) -> usize {
        match root {
            FUNCTIONS => 1,
            BRIEF_SCRIPTS => BRIEF_DEPTH,
            _ => self.depth,
        }
    }

    #[inline(always)]
    fn reach(&self, root: usize) -> Reach {
        Reach { depth: self.depth.div_ceil(2), is_brief: root == BRIEF_SCRIPTS }
    }

    #[cold]
    #[inline(never)]
    fn learn_mixed(
        &mut self,
        (key, root): (u64, usize),
        script: &dyn Script,
        at: Caller,
        ring: &mut Ring,
    ) -> u32 {
        if ring.is_stalled() {
            return 0;
        }
        self.forget_if_full();
        let (depth, reach) = (self.depth(root), self.reach(root));
        let Self { side_stack, walker, defined, .. } = self;
        let tag = Tag::new(Kind::Stack, 0, *defined + 1);
        let outcome = side_stack.run(|| {
            // SAFETY: a `Caller` points into the live stack.
            unsafe { walker.walk(at.base(), depth, ring) }?;
            let mut frames = [0; MAX_STACK_FRAMES];
            let length = mixed::merge(walker, (script, reach), &mut frames, ring)?;
            ring.write(tag, None, &frames[..length], &[]).then_some(())
        });
        match outcome {
            // There is no room to read the script without the side stack.
            None => self.number(at, ring),
            Some(None) => self.start_again(),
            Some(Some(())) => {
                self.mixed.insert(key, tag.number);
                self.count_defined(ring)
            }
        }
    }

    /// The number of a stack that has just these frames.
    pub fn number_of_sources<'a>(
        &mut self,
        sources: impl Iterator<Item = SourceFrame<'a>>,
        ring: &mut Ring,
    ) -> u32 {
        self.forget_if_full();
        let (mut frames, mut length) = ([0; MAX_FRAMES], 0);
        let has_sources = sources.zip(&mut frames).all(|(source, frame)| {
            length += 1;
            *frame = source_frame(length);
            source.define(length, ring).is_some()
        });
        let tag = Tag::new(Kind::Stack, 0, self.defined + 1);
        match has_sources && ring.write(tag, None, &frames[..length], &[]) {
            true => self.count_defined(ring),
            false => self.start_again(),
        }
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
        if self.forget_if_full() {
            // SAFETY: the caller vouches for `base`.
            miss = Miss { parent: root, found: unsafe { Check::FIRST.observe(base) }, passed: 0 };
        }
        if 2 * self.count as usize >= self.edge_mask {
            self.resize(2 * (self.edge_mask + 1));
        }
        self.count += 1;
        let (depth, is_part) = (self.depth(root), root >= SCRIPTS);
        let tag = Tag::new(Kind::Stack, 0, self.defined + 1);
        // SAFETY: the caller vouches for `base`.
        if unsafe { self.walk(base, depth, ring) }.is_none()
            || !is_part && !ring.write(tag, None, self.walker.frames(), &[])
        {
            return self.start_again();
        }
        let number = if is_part { self.count } else { self.count_defined(ring) };
        self.remember(miss, number);
        number
    }

    /// Returns the number of the stack that the daemon has just been told of.
    fn count_defined(&mut self, ring: &mut Ring) -> u32 {
        if self.walker.take_fleeting_module() {
            ring.wait_until_read();
        }
        self.defined += 1;
        self.defined
    }

    /// The daemon has missed a definition, so the numbering starts again. Returns the unknown stack.
    fn start_again(&mut self) -> u32 {
        self.forget();
        0
    }

    fn forget_if_full(&mut self) -> bool {
        let is_full = self.count.max(self.defined) == MAX_STACKS
            || self.used + MAX_CHECKS >= LIST_WORDS
            || self.walker.is_full();
        if is_full {
            self.forget();
        }
        is_full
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
    fn remember(&mut self, miss: Miss, number: u32) {
        let checks = self.walker.checks().get(miss.passed..).unwrap_or_default();
        if checks.first() == Some(&miss.found) {
            let start = self.used;
            let list = List {
                checks: checks.len() as u16,
                stack: number as u16,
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
        (self.used, self.count, self.defined) = (FIRST_LIST, 0, 0);
        self.round = self.round.wrapping_add(1);
        self.walker.forget_modules();
        self.resize(MIN_EDGES);
    }
}
