//! What a thread can record.

use core::mem;

use hmtt_protocol::{Signal, region_key};
use hmtt_ring_abi::{CodePiece, Grant, Kind, Tag, detail};

use crate::Caller;
use crate::counters::Counters;
use crate::ring::Ring;
use crate::source::{self, Script, SourceFrame};
use crate::unwind::Stacks;

const ALWAYS: Option<u32> = Some(0);

#[repr(C)]
pub struct Recorder {
    ring: Ring,
    /// Whether the daemon has yet to hear of the thread, because the ring was full.
    is_unannounced: bool,
    stacks: Stacks,
    counters: Counters,
}

impl Recorder {
    /// # Safety
    /// `recorder` must point to zeros, of which no more are touched than need be.
    pub(crate) unsafe fn initialise(recorder: *mut Self, ring: Ring) {
        // SAFETY: zeros are valid for the other fields.
        unsafe {
            (&raw mut (*recorder).ring).write(ring);
            (*recorder).stacks.initialise();
        }
    }

    #[inline(never)]
    pub(crate) fn begin_thread(&mut self, tid: u32) {
        if self.has_counters() {
            self.counters.close();
        }
        self.ring.tid = tid;
        self.announce_thread();
    }

    #[cold]
    fn announce_thread(&mut self) {
        let tag = Tag::new(Kind::Thread, 0, self.ring.tid);
        // It is tried again with each event, so it never counts as dropped itself.
        self.is_unannounced = !self.ring.has_room(2) || !self.ring.write(tag, None, &[], &[]);
    }

    #[inline(always)]
    fn write(&mut self, tag: Tag, exact: Option<u32>, words: &[u64], text: &[u8]) {
        if self.is_unannounced {
            self.announce_thread();
            if self.is_unannounced {
                return self.ring.drop_event(tag, words);
            }
        }
        self.ring.write(tag, exact, words, text);
    }

    #[inline(always)]
    pub fn tid(&self) -> u32 {
        self.ring.tid
    }

    /// In the unit that [`Self::lock`] takes.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.ring.now()
    }

    pub fn wants_exact_locks(&self) -> bool {
        self.ring.has(Grant::EXACT_LOCKS)
    }

    /// Whether reading the time takes `clock_gettime`, which may then be a system call.
    pub fn asks_for_the_time(&self) -> bool {
        !self.ring.has(Grant::TSC)
    }

    #[inline(always)]
    pub fn has_counters(&self) -> bool {
        self.ring.counters().0 != 0
    }

    /// Unwinds a stack for no event, which touches the pages that later stacks will need.
    pub fn warm_up(&mut self, caller: Caller) {
        self.stacks.number(caller, &mut self.ring);
    }

    /// To be called once the object exists. `kind` is `Alloc` or `Restore`.
    #[inline(always)]
    pub fn alloc(
        &mut self,
        kind: Kind,
        allocator: u8,
        address: usize,
        size: usize,
        caller: Caller,
    ) {
        let tag = Tag::new(kind, allocator, self.stacks.number(caller, &mut self.ring));
        self.write_alloc(tag, address, size);
    }

    /// The same for an object that a script has asked for.
    #[inline(always)]
    pub fn alloc_for(
        &mut self,
        script: &impl Script,
        allocator: u8,
        (address, size): (usize, usize),
        caller: Caller,
    ) {
        let stack = match self.ring.has(Grant::SOURCES) {
            true => self.stacks.number_with(script, size, caller, &mut self.ring),
            false => self.stacks.number(caller, &mut self.ring),
        };
        self.write_alloc(Tag::new(Kind::Alloc, allocator, stack), address, size);
    }

    /// The same for an object of a virtual machine, which counts as a pool's.
    pub fn alloc_at<'a>(
        &mut self,
        address: usize,
        size: usize,
        frames: impl Iterator<Item = SourceFrame<'a>>,
    ) {
        if self.ring.has(Grant::SOURCES) {
            let stack = self.stacks.number_of_sources(frames, &mut self.ring);
            self.write_alloc(Tag::new(Kind::Alloc, detail::POOL, stack), address, size);
        }
    }

    #[inline(always)]
    fn write_alloc(&mut self, tag: Tag, address: usize, size: usize) {
        self.write(tag, Some(Grant::EXACT_HEAP), &[address as u64, size as u64], &[]);
    }

    /// Names the memory from which [`Self::alloc_at`] takes its objects.
    pub fn name_heap(&mut self, address: usize, size: usize, name: &[u8]) {
        let tag = Tag::new(Kind::NameRange, detail::POOL, 0);
        self.write(tag, ALWAYS, &[address as u64, size as u64], name);
    }

    /// The first of `functions` is the one that was compiled.
    pub fn name_code<'a>(
        &mut self,
        start: usize,
        functions: impl Iterator<Item = SourceFrame<'a>>,
        pieces: &[CodePiece],
    ) {
        if self.ring.has(Grant::SOURCES) {
            source::name_code(start as u64, functions, pieces, &mut self.ring);
        }
    }

    pub fn note_other_python(&mut self, version: u32) {
        if self.ring.has(Grant::SOURCES) {
            self.write(Tag::new(Kind::OtherPython, 0, version), None, &[], &[]);
        }
    }

    /// To be called before another thread can be given the address.
    #[inline(always)]
    pub fn free(&mut self, allocator: u8, address: usize) {
        self.write(
            Tag::new(Kind::Free, allocator, 0),
            Some(Grant::EXACT_HEAP),
            &[address as u64],
            &[],
        );
    }

    pub fn unmap(&mut self, address: usize, size: usize) {
        let tag = Tag::new(Kind::Free, detail::MMAP, 0);
        self.write(tag, Some(Grant::EXACT_HEAP), &[address as u64, size as u64], &[]);
    }

    /// `wait` is when the thread began to wait, and for which thread or 0.
    #[inline(always)]
    pub fn lock(&mut self, kind: u8, address: usize, wait: Option<(u64, u32)>, caller: Caller) {
        let wait = wait.map(|(start, holder)| (self.now().saturating_sub(start), holder));
        let tag = Tag::new(Kind::Lock, kind, self.stacks.number(caller, &mut self.ring));
        let (exact, address) = (Some(Grant::EXACT_LOCKS), address as u64);
        match wait {
            Some((ticks, holder)) => self.write(tag, exact, &[address, ticks, holder.into()], &[]),
            None => self.write(tag, exact, &[address], &[]),
        }
    }

    #[inline(always)]
    pub fn unlock(&mut self, address: usize) {
        self.write(Tag::new(Kind::Unlock, 0, 0), Some(Grant::EXACT_LOCKS), &[address as u64], &[]);
    }

    #[inline]
    pub fn enter(&mut self, function: usize) {
        let tag = Tag::new(Kind::FunctionEnter, 0, self.stacks.function(function, &mut self.ring));
        self.write(tag, Some(Grant::EXACT_FUNCTIONS), &[], &[]);
    }

    #[inline]
    pub fn exit(&mut self) {
        self.write(Tag::new(Kind::FunctionExit, 0, 0), Some(Grant::EXACT_FUNCTIONS), &[], &[]);
    }

    /// Any other kind of record, which always has a marker. Counters are read just inside a region.
    pub fn announce(&mut self, kind: Kind, words: &[u64], text: &[u8]) {
        if kind == Kind::RegionEnd {
            Signal::LeaveRegion.send();
        }
        if kind == Kind::RegionEnd && self.has_counters() {
            self.counters.read(detail::END, &mut self.ring);
        }
        self.write(Tag::new(kind, 0, 0), ALWAYS, &words[..words.len().min(8)], text);
        if kind == Kind::RegionBegin && self.has_counters() {
            // Or the page faults of the shim's first event in this thread would be the region's.
            let warm_up = crate::weak!("hmtt_shim_warm_up");
            // SAFETY: the shim's function has this type.
            unsafe { mem::transmute::<usize, Option<extern "C" fn()>>(warm_up) }.inspect(|it| it());
            self.counters.read(detail::BEGIN, &mut self.ring);
        }
        if kind == Kind::RegionBegin {
            Signal::EnterRegion.send_with(region_key(text));
        }
    }
}
