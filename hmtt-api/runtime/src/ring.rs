//! The writing end of a ring, and its marker stream.

use core::arch::x86_64::{_mm_lfence, _rdtsc};
use core::sync::atomic::{AtomicU64, Ordering};

use hmtt_protocol::{Mark, MarkerWindow};
use hmtt_ring_abi::counter::CounterSet;
use hmtt_ring_abi::{Grant, Header, Kind, MAX_CORE_KINDS, MAX_TEXT, PATIENCE_US, Request, Tag};

use crate::daemon::{self, NAP_US};
use crate::drops::{self, Dropped};
use crate::{switch, system};

/// How long to wait for a daemon that cannot be woken. It has ended, or the process has left its
/// namespaces, and then it still comes by itself.
const SHORT_PATIENCE_US: u32 = PATIENCE_US / 10;

pub struct Ring {
    header: *const Header,
    mask: u32,
    head: u32,
    /// How many words can be written before the daemon's progress needs another look.
    room: u32,
    flags: u32,
    /// The thread that has it now.
    pub tid: u32,
    /// Where the daemon stood when waiting for it was given up.
    stalled_at: Option<u32>,
    number: u64,
    stream: Option<Stream>,
}

struct Stream {
    /// Where the whole window would start, if more than this stream were mapped.
    origin: *const u8,
    window: MarkerWindow,
    next: Mark,
}

impl Ring {
    /// # Safety
    /// `memory` must be a lasting mapping of the file that came with `grant`.
    pub unsafe fn new(memory: *mut u8, grant: &Grant) -> Self {
        let Grant { ring: number, ring_words, flags, .. } = *grant;
        let (header, mask) = (memory.cast(), ring_words - 1);
        if flags >> Grant::COUNTERS_SHIFT != 0 {
            // Or the ring's page faults would be counted as the program's.
            let size = size_of::<Header>() + ring_words as usize * 8;
            // SAFETY: the contents stay as they are.
            unsafe { system::advise(memory.addr(), size, libc::MADV_POPULATE_WRITE) };
        }
        Self {
            header,
            mask,
            head: 0,
            room: 0,
            flags,
            tid: 0,
            stalled_at: None,
            number,
            stream: None,
        }
    }

    #[inline(always)]
    fn header(&self) -> &'static Header {
        // SAFETY: the mapping starts with the header, and lasts.
        unsafe { &*self.header }
    }

    /// Whether the daemon has set all of these flags of [`Grant`].
    #[inline(always)]
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags == flags
    }

    #[inline(always)]
    pub fn counters(&self) -> CounterSet {
        CounterSet(self.flags >> Grant::COUNTERS_SHIFT)
    }

    pub fn core_kinds(&self) -> [u32; MAX_CORE_KINDS] {
        self.header().core_kinds.each_ref().map(|kind| kind.load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        // SAFETY: every x86-64 processor has the instruction.
        if self.has(Grant::TSC) { unsafe { _rdtsc() } } else { monotonic() }
    }

    #[inline(always)]
    pub fn is_stalled(&self) -> bool {
        self.stalled_at.is_some_and(|tail| tail == self.header().tail.0.load(Ordering::Relaxed))
    }

    /// Returns whether there was room. The record gets a marker if the daemon has set `exact`.
    #[inline(always)]
    pub fn write(&mut self, tag: Tag, exact: Option<u32>, words: &[u64], text: &[u8]) -> bool {
        let text = &text[..text.len().min(MAX_TEXT)];
        let count = words.len() + text.len().div_ceil(8);
        let length = 2 + count as u32;
        if !self.has_room(length) {
            self.drop_event(tag, words);
            return false;
        }
        let marked =
            exact.is_some_and(|exact| self.has(exact | Grant::MARKERS)) && self.has_stream();

        let (head, mask) = (self.head, self.mask);
        let ring = self.header.wrapping_add(1).cast::<AtomicU64>();
        let put = |ahead: u32, word: u64| {
            // SAFETY: the ring's words follow the header, and the mask keeps the index among them.
            unsafe { &*ring.add((head.wrapping_add(ahead) & mask) as usize) }
                .store(word, Ordering::Relaxed);
        };
        put(0, Tag { marked, words: count as u8, ..tag }.to_word());
        (2..).zip(words).for_each(|(ahead, word)| put(ahead, *word));
        for (ahead, bytes) in (2 + words.len() as u32..).zip(text.chunks(8)) {
            put(ahead, bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)));
        }
        put(1, self.now());
        self.room -= length;
        self.head = head.wrapping_add(length);
        // Before the marker: a kill in between then loses a marker, and repeats no number.
        self.header().head.store(self.head, Ordering::Release);
        if marked && let Some(stream) = &mut self.stream {
            stream.mark();
        }
        true
    }

    /// Waits for it if need be. `length` is in words.
    #[inline(always)]
    pub fn has_room(&mut self, length: u32) -> bool {
        self.room >= length || self.make_room(length)
    }

    /// Passes the words by value, so that the usual path need not store them.
    #[inline(always)]
    pub fn drop_event(&self, tag: Tag, words: &[u64]) {
        let word = |index: usize| words.get(index).copied().unwrap_or(0);
        self.count_drop(tag.kind, word(0), word(1));
    }

    #[cold]
    #[inline(never)]
    fn count_drop(&self, kind: Kind, address: u64, size: u64) {
        let dropped = Dropped { kind, address, size, tid: self.tid, time: self.now() };
        drops::count(self.header(), dropped);
    }

    fn capacity(&self) -> u32 {
        self.mask + 1
    }

    fn free_words(&self) -> u32 {
        self.capacity() - self.head.wrapping_sub(self.header().tail.0.load(Ordering::Acquire))
    }

    #[cold]
    fn make_room(&mut self, length: u32) -> bool {
        let has_room = self.wait_for_room(length);
        if has_room {
            self.room = self.free_words().min(self.capacity() / 4 + length);
        }
        has_room
    }

    pub fn wait_until_read(&mut self) {
        self.wait_for_room(self.capacity());
    }

    /// Waits for the daemon if need be, but only once for a daemon that has stopped.
    #[inline(never)]
    fn wait_for_room(&mut self, length: u32) -> bool {
        if self.is_stalled() {
            return false;
        }
        self.stalled_at = None;
        let needs_daemon = self.free_words() <= (self.capacity() / 4 * 3).max(length - 1);
        let (mut naps, mut most_naps) = (0, PATIENCE_US / NAP_US);
        while naps < most_naps {
            if self.header().closed.load(Ordering::Relaxed) != 0 {
                switch::turn_off();
                return false;
            }
            if needs_daemon && naps % 256 == 0 && !daemon::wake() {
                most_naps = most_naps.min(naps + SHORT_PATIENCE_US / NAP_US);
            }
            if self.free_words() >= length {
                return true;
            }
            system::nap(NAP_US);
            naps += 1;
        }
        self.stalled_at = Some(self.header().tail.0.load(Ordering::Relaxed));
        self.room = 0;
        false
    }

    #[inline(never)]
    fn has_stream(&mut self) -> bool {
        // The stream may be another thread's by now, in another recording.
        if self.header().closed.load(Ordering::Relaxed) != 0 {
            switch::turn_off();
            return false;
        }
        if self.stream.is_none() {
            self.stream = Stream::borrow(self.number);
            if self.stream.is_none() {
                self.flags &= !Grant::MARKERS;
            }
        }
        self.stream.is_some()
    }
}

impl Stream {
    #[cold]
    fn borrow(ring: u64) -> Option<Self> {
        let mut grant = Grant::default();
        let file = daemon::ask(Request::STREAM, ring, &mut grant)?;
        let size = MarkerWindow::STREAM_SIZE as usize;
        let start = file.map(grant.stream_offset, size, libc::PROT_READ)?;
        let next = Mark { stream: grant.stream as u16, sequence: grant.first_sequence };
        Some(Self {
            origin: start.wrapping_sub(grant.stream as usize * size),
            window: grant.window,
            next,
        })
    }

    #[inline(always)]
    fn mark(&mut self) {
        let line = self.origin.wrapping_add(self.window.offset(self.next) as usize);
        self.next.sequence += 1;
        // SAFETY: the offset lies in this stream, which is mapped. The fences keep the program's
        // own reads on their side of the marker.
        unsafe {
            _mm_lfence();
            line.read_volatile();
            _mm_lfence();
        }
    }
}

#[inline(never)]
fn monotonic() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid, and with this clock the call cannot fail and set `errno`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
