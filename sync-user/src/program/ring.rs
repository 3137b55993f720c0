//! The daemon's end of one ring. The program can write anything there at any time, so every word is
//! read once, atomically, and no position is taken from it unchecked.

use std::fs::{File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, mem};

use hmtt_protocol::event::Lost;
use hmtt_ring_abi::{self as abi, DropNote, Header, Tag};
use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::addresses;

/// Room for the words of any record.
pub type Words = [u64; u8::MAX as usize];

pub struct Ring {
    memory: MmapRaw,
    capacity: u32,
    head: u32,
    tail: u32,
    dropped: u64,
    unexplained: u32,
}

pub struct Drops {
    pub count: u64,
    /// `None` if the program is too old to tell what they were, or could not.
    pub note: Option<Note>,
}

pub struct Note {
    pub lost: Lost,
    /// As the process numbers it, or 0 for several.
    pub tid: u32,
    /// Of the first and the last.
    pub stamps: [u64; 2],
}

pub struct Corrupt;

impl Ring {
    /// Also returns the file for the program, opened apart from the one that the daemon maps.
    pub fn create(capacity: u32) -> io::Result<(Self, File)> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let own = File::from(memfd_create(abi::RING_FILE, flags)?);
        own.set_len(abi::file_size(capacity) as u64)?;
        own.set_permissions(Permissions::from_mode(0o600))?;
        // A file that shrank would kill the daemon with SIGBUS.
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&own, FcntlArg::F_ADD_SEALS(seals))?;
        let length = abi::file_size(capacity) - abi::SCRATCH_SIZE;
        let memory = MmapOptions::new().len(length).map_raw(&own)?;
        // Or a child of the daemon would hold every ring until its `exec`.
        memory.advise(memmap2::Advice::DontFork)?;
        let path = format!("/proc/self/fd/{}", own.as_raw_fd());
        let theirs = File::options().read(true).write(true).open(path)?;
        Ok((Self { memory, capacity, head: 0, tail: 0, dropped: 0, unexplained: 0 }, theirs))
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping starts with a header, which is atomics that any bytes are valid for.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    #[inline]
    fn word(&self, ahead: u32) -> u64 {
        let index = self.tail.wrapping_add(ahead) & (self.capacity - 1);
        // SAFETY: `capacity` aligned words follow the header, and the index is below that.
        unsafe {
            let words = self.memory.as_ptr().add(size_of::<Header>()).cast::<AtomicU64>();
            (*words.add(index as usize)).load(Ordering::Relaxed)
        }
    }

    pub fn tell_core_kinds(&self, kinds: &[u32]) {
        let slots = self.header().core_kinds.iter();
        slots.zip(kinds).for_each(|(slot, kind)| slot.store(*kind, Ordering::Relaxed));
    }

    /// Takes in the records that have been written so far.
    pub fn look(&mut self) {
        self.head = self.header().head.load(Ordering::Acquire);
    }

    /// The next record's tag and time stamp, with its words in `words`.
    #[inline]
    pub fn next(&mut self, words: &mut Words) -> Result<Option<(Tag, u64)>, Corrupt> {
        let waiting = self.head.wrapping_sub(self.tail);
        if waiting == 0 {
            return Ok(None);
        }
        let tag = Tag::from_word(self.word(0)).ok_or(Corrupt)?;
        let length = 2 + u32::from(tag.words);
        if waiting < length || waiting > self.capacity {
            return Err(Corrupt);
        }
        for (word, ahead) in words.iter_mut().zip(2..length) {
            *word = self.word(ahead);
        }
        let stamp = self.word(1);
        self.tail = self.tail.wrapping_add(length);
        Ok(Some((tag, stamp)))
    }

    /// Offers `take` the next four words, for as long as there are as many. It says how many of
    /// them it has taken, or `None` to leave them to [`Self::next`].
    #[inline(always)]
    pub fn take_short(&mut self, mut take: impl FnMut([u64; 4]) -> Option<u32>) {
        let (waiting, mut taken) = (self.head.wrapping_sub(self.tail), 0);
        while waiting <= self.capacity
            && taken + 4 <= waiting
            && let Some(length) = take([0, 1, 2, 3].map(|ahead| self.word(taken + ahead)))
        {
            taken += length;
        }
        self.tail = self.tail.wrapping_add(taken);
    }

    /// No more records are waiting, if the ring is intact.
    pub fn most_records(&self) -> usize {
        self.head.wrapping_sub(self.tail).min(self.capacity) as usize / 2
    }

    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// Gives the program back the room of the records that were read.
    pub fn release(&self) {
        self.header().tail.0.store(self.tail, Ordering::Release);
    }

    /// What the program has dropped since the last call.
    pub fn take_drops(&mut self) -> Option<Drops> {
        let total = self.header().dropped.load(Ordering::Acquire);
        let count = total.wrapping_sub(mem::replace(&mut self.dropped, total));
        if count == 0 {
            return None;
        }
        let unexplained = self.header().note.unexplained.load(Ordering::Relaxed);
        let is_explained = mem::replace(&mut self.unexplained, unexplained) == unexplained;
        let note = self.note().filter(|_| is_explained);
        self.header().note.reported.store(total, Ordering::Release);
        // The bound keeps a wild count from overflowing a capture's sum.
        Some(Drops { count: count.min(u32::MAX.into()), note })
    }

    fn note(&self) -> Option<Note> {
        let Header { note, dropped_ranges, .. } = self.header();
        let flags = note.flags.load(Ordering::Relaxed);
        let ranges = dropped_ranges.read().filter(|_| flags & DropNote::KEPT != 0)?;
        Some(Note {
            lost: Lost {
                ranges: addresses::sorted(ranges),
                regions: flags & DropNote::REGIONS != 0,
                functions: flags & DropNote::FUNCTIONS != 0,
            },
            tid: note.tid.load(Ordering::Relaxed),
            stamps: [&note.since, &note.until].map(|stamp| stamp.load(Ordering::Relaxed)),
        })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.header().closed.store(1, Ordering::Relaxed);
    }
}

/// The text that ends a record.
pub fn text(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take_while(|byte| *byte != 0).collect()
}
