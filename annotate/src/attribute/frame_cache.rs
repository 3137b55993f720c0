//! The last verdicts for each frame, so that most accesses cost one look-up and no rule.
//!
//! It is direct-mapped, and changes no answer: an entry is dropped as soon as a change outdates it.

use std::io;

use hmtt_protocol::{BusRecord, Frame, PAGE_SHIFT, PAGE_SIZE, VirtAddr};
use memmap2::MmapMut;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::judge::Lasts;
use crate::names::{ObjectId, OwnerId, SiteId};
use crate::replay::{ObjectAnswer, Stale};

/// No two frames of a machine with 4 GiB share an entry. Memory is taken only for those in use.
const FEWEST_BITS: u32 = 20;
/// Of `Entry::page`: whether `object` and `site` hold for every line.
const HAS_OBJECT: u64 = 1;
/// The rest of its offset is the generation, which drops all entries at once.
const GENERATION: u64 = PAGE_SIZE - 1 - HAS_OBJECT;
/// With this many frames in use, misses of the TLB cost more than the memory that huge pages waste.
const FEWEST_FOR_HUGE_PAGES: usize = 1 << 17;
const MOST_UNSTABLE: usize = 1 << 20;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Entry {
    page: u64,
    object: u64,
    site: u32,
    /// The bits of the frame above [`FEWEST_BITS`].
    tag: u32,
    /// For reads and for writes. 0 for no verdict.
    owners: [u32; 2],
}

impl Entry {
    #[inline(always)]
    pub fn page(&self) -> VirtAddr {
        VirtAddr(self.page & !(PAGE_SIZE - 1))
    }

    #[inline(always)]
    pub fn has_object(&self) -> bool {
        self.page & HAS_OBJECT != 0
    }

    #[inline(always)]
    pub fn object(&self) -> ObjectAnswer {
        ObjectAnswer::settled(ObjectId::from_raw(self.object), SiteId::from_raw(self.site))
    }
}

/// The cache, for a loop that only reads it.
#[derive(Clone, Copy)]
pub(super) struct Entries<'a> {
    all: &'a [Entry],
    generation: u64,
}

#[inline(always)]
fn tag(frame: Frame) -> u32 {
    (frame.0 >> FEWEST_BITS) as u32
}

/// Neighbouring frames get neighbouring entries.
#[inline(always)]
fn position(frame: Frame, count: usize) -> usize {
    (frame.0 ^ u64::from(tag(frame).wrapping_mul(0x9e37_79b9) >> (32 - FEWEST_BITS))) as usize
        & (count - 1)
}

impl<'a> Entries<'a> {
    #[inline(always)]
    pub fn prefetch(self, record: &BusRecord) {
        prefetch_index::prefetch_index(self.all, position(frame_of(record), self.all.len()));
    }

    #[inline(always)]
    fn of(self, frame: Frame) -> Option<&'a Entry> {
        let entry = &self.all[position(frame, self.all.len())];
        (entry.tag == tag(frame) && entry.page & GENERATION == self.generation).then_some(entry)
    }

    #[inline(always)]
    pub fn get(self, record: &BusRecord) -> Option<(OwnerId, &'a Entry)> {
        let entry = self.of(frame_of(record))?;
        Some((OwnerId::from_raw(entry.owners[record.op() as usize])?, entry))
    }

    /// The verdict for the other operation, which the record's would have to share an entry with.
    pub fn other(self, record: &BusRecord) -> Option<(OwnerId, &'a Entry)> {
        self.get(&BusRecord { word: record.word ^ 1, ..*record })
    }
}

#[inline(always)]
fn frame_of(record: &BusRecord) -> Frame {
    Frame(record.word >> PAGE_SHIFT)
}

pub(super) struct FrameCache {
    memory: MmapMut,
    /// With this many frames in use, it is to be made anew.
    room: usize,
    generation: u64,
    /// The frames with a verdict that lasts only so long.
    until_switch: Vec<Frame>,
    while_unowned: Vec<Frame>,
}

impl FrameCache {
    pub fn for_frames(frames: usize) -> io::Result<Self> {
        let count = (2 * frames).next_power_of_two().max(1 << FEWEST_BITS);
        let memory = MmapMut::map_anon(count * size_of::<Entry>())?;
        let room = if frames < FEWEST_FOR_HUGE_PAGES { FEWEST_FOR_HUGE_PAGES } else { count };
        #[cfg(target_os = "linux")]
        if room == count {
            // A refusal costs only time.
            _ = memory.advise(memmap2::Advice::HugePage);
        }
        Ok(Self {
            memory,
            room,
            generation: 0,
            until_switch: Vec::new(),
            while_unowned: Vec::new(),
        })
    }

    pub fn has_room_for(&self, frames: usize) -> bool {
        frames < self.room
    }

    #[inline(always)]
    pub fn entries(&self) -> Entries<'_> {
        let all = <[Entry]>::ref_from_bytes(&self.memory).expect("a mapping is aligned");
        Entries { all, generation: self.generation }
    }

    #[inline]
    fn slot(&mut self, frame: Frame) -> &mut Entry {
        let all = <[Entry]>::mut_from_bytes(&mut self.memory).expect("a mapping is aligned");
        &mut all[position(frame, all.len())]
    }

    #[inline]
    fn entry(&mut self, frame: Frame) -> Option<&mut Entry> {
        self.entries().of(frame)?;
        Some(self.slot(frame))
    }

    /// The other operation's verdict, if there is one, must have the same page and objects.
    pub fn keep(&mut self, record: &BusRecord, owner: OwnerId, page: VirtAddr, lasts: Lasts) {
        let frame = frame_of(record);
        if self.entries().other(record).is_none() {
            let page = page.0 | self.generation;
            *self.slot(frame) = Entry { page, tag: tag(frame), ..Entry::new_zeroed() };
        }
        self.slot(frame).owners[record.op() as usize] = OwnerId::to_raw(Some(owner));
        match lasts {
            Lasts::UntilSwitch => self.until_switch.push(frame),
            Lasts::WhileUnowned => self.while_unowned.push(frame),
            _ => {}
        }
        if self.until_switch.len() + self.while_unowned.len() == MOST_UNSTABLE {
            self.drop_stale(Stale::Unstable);
        }
    }

    /// Gives every line of the record's frame this object, if the frame still has this verdict.
    pub fn keep_object(
        &mut self,
        record: &BusRecord,
        verdict: (OwnerId, VirtAddr),
        answer: ObjectAnswer,
    ) {
        if self.entries().get(record).is_some_and(|(owner, it)| (owner, it.page()) == verdict) {
            let entry = self.slot(frame_of(record));
            entry.page |= HAS_OBJECT;
            entry.object = ObjectId::to_raw(answer.object);
            entry.site = SiteId::to_raw(answer.site);
        }
    }

    #[inline]
    pub fn drop_stale(&mut self, stale: Stale) {
        match stale {
            Stale::Frame(frame) => self.entry(frame).into_iter().for_each(|it| it.owners = [0; 2]),
            Stale::ObjectsOf(frame) => {
                self.entry(frame).into_iter().for_each(|entry| entry.page &= !HAS_OBJECT);
            }
            Stale::Running | Stale::Unstable => {
                if matches!(stale, Stale::Unstable) {
                    self.until_switch.append(&mut self.while_unowned);
                }
                while let Some(frame) = self.until_switch.pop() {
                    self.drop_stale(Stale::Frame(frame));
                }
            }
            Stale::Everything => self.drop_all(),
        }
    }

    #[cold]
    fn drop_all(&mut self) {
        self.until_switch.clear();
        self.while_unowned.clear();
        self.generation = (self.generation + HAS_OBJECT + 1) & GENERATION;
        if self.generation == 0 {
            // Writing to every entry would take memory for those that were never used.
            let all = <[Entry]>::mut_from_bytes(&mut self.memory).expect("a mapping is aligned");
            all.iter_mut().filter(|it| it.owners != [0; 2]).for_each(|it| it.owners = [0; 2]);
        }
    }
}
