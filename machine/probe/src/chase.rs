//! Chains of dependent loads in random order, which neither overlap nor can be prefetched.

use std::hint::black_box;
use std::io;
use std::time::Instant;

use memmap2::{Advice, MmapMut};

const HUGE_PAGE: usize = 2 << 20;
/// A timing is far shorter than a time slice, so the best of a few was not interrupted.
const LOADS_A_TIMING: usize = 8192;
const TIMINGS: usize = 6;
/// Linking a longer chain has itself pushed everything older out of the caches.
const MOST_WARMING_LOADS: usize = 1 << 20;

pub enum Pages {
    Huge,
    Small,
}

pub struct Arena {
    memory: MmapMut,
    /// Where the first whole huge page starts.
    start: usize,
    random: fastrand::Rng,
}

impl Arena {
    pub fn new(size: usize, pages: Pages) -> io::Result<Self> {
        let memory = MmapMut::map_anon(size + HUGE_PAGE)?;
        // A kernel without huge pages refuses either advice, and gives small pages.
        let _ = memory.advise(match pages {
            Pages::Huge => Advice::HugePage,
            Pages::Small => Advice::NoHugePage,
        });
        let start = memory.as_ptr().align_offset(HUGE_PAGE);
        Ok(Self { memory, start, random: fastrand::Rng::with_seed(1) })
    }

    pub fn size(&self) -> usize {
        self.memory.len() - HUGE_PAGE
    }

    /// Writes all of it first, so that each page is one of its own.
    pub fn bytes(&mut self) -> &[u8] {
        let size = self.size();
        self.memory.fill(1);
        &self.memory[self.start..][..size]
    }

    /// Nanoseconds a load, going round `offsets` in random order.
    pub fn time_loads(&mut self, mut offsets: Vec<usize>) -> f64 {
        self.random.shuffle(&mut offsets);
        self.time_round(&offsets)
    }

    /// The same, with a load `gap` bytes further on just before each.
    pub fn time_pairs(&mut self, mut offsets: Vec<usize>, gap: usize) -> f64 {
        self.random.shuffle(&mut offsets);
        let pairs = offsets.iter().flat_map(|offset| [offset + gap, *offset]);
        self.time_round(&pairs.collect::<Vec<_>>())
    }

    fn time_round(&mut self, offsets: &[usize]) -> f64 {
        let size = self.size();
        let base = self.memory[self.start..].as_mut_ptr();
        let link = |offset: usize| {
            assert!(
                offset + size_of::<usize>() <= size && offset.is_multiple_of(size_of::<usize>())
            );
            base.wrapping_add(offset).cast::<Link>()
        };
        for (offset, next) in offsets.iter().zip(offsets.iter().cycle().skip(1)) {
            // SAFETY: `link` checked that the place is aligned and inside the mapping.
            unsafe { link(*offset).write(Link(link(*next))) };
        }
        let mut at = link(offsets[0]).cast_const();
        let mut follow = |loads: usize| {
            let started = Instant::now();
            for _ in 0..loads {
                // SAFETY: every link of the round was just written, and points to another.
                at = unsafe { at.read_volatile().0 };
            }
            black_box(at);
            started.elapsed().as_nanos() as f64 / loads as f64
        };
        if offsets.len() < MOST_WARMING_LOADS {
            follow(offsets.len());
        }
        (0..TIMINGS).map(|_| follow(LOADS_A_TIMING)).fold(f64::INFINITY, f64::min)
    }
}

#[repr(transparent)]
struct Link(*const Link);
