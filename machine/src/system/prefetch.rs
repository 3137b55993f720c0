//! The two prefetchers. Both watch what misses the first level, and fetch into the second. They follow
//! virtual addresses, so they stay trained from page to page, but never ask beyond the present page.

use hmtt_protocol::{LINE_SHIFT, LINE_SIZE};

use crate::spec::PrefetchSpec;

/// A stream goes on if the next miss lies within this many lines.
const REACH: u64 = 2;
/// Each miss of a stream takes it this many lines further ahead, up to its distance.
const RAMP: u64 = 2;
const INSTRUCTIONS: usize = 64;
/// How often a step must have been seen.
const PROOF: u64 = 2;

/// In virtual lines.
#[derive(Clone, Copy, Default)]
struct Stream {
    step: i64,
    /// How many steps it has made in this direction.
    length: u64,
    /// How many lines after its last have been asked for.
    ahead: u64,
    used_at: u64,
}

#[derive(Clone, Copy, Default)]
struct Stride {
    instruction: u64,
    vaddr: u64,
    step: i64,
    length: u64,
    ahead: u64,
}

/// Addresses to fetch: `count` of them, from `first` on.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first: u64,
    pub step: i64,
    pub count: u64,
}

pub(super) struct Prefetchers {
    /// The last line of each stream.
    heads: Box<[u64]>,
    streams: Box<[Stream]>,
    strides: [Stride; INSTRUCTIONS],
    misses: u64,
    spec: PrefetchSpec,
}

/// Extends what has been asked for from `ahead` steps after `vaddr` to `wanted`, within the page.
#[inline(always)]
fn extend(vaddr: u64, step: i64, ahead: &mut u64, wanted: u64, page_size: u64) -> Run {
    let offset = vaddr & (page_size - 1);
    let room = if step > 0 { page_size - 1 - offset } else { offset };
    let wanted =
        if wanted * step.unsigned_abs() <= room { wanted } else { room / step.unsigned_abs() };
    let first = vaddr.wrapping_add_signed(step * (*ahead as i64 + 1));
    let count = wanted.saturating_sub(*ahead);
    *ahead += count;
    Run { first, step, count }
}

impl Prefetchers {
    pub fn new(spec: PrefetchSpec) -> Self {
        Self {
            heads: vec![0; spec.streams as usize].into(),
            streams: vec![Stream::default(); spec.streams as usize].into(),
            strides: [Stride::default(); _],
            misses: 0,
            spec,
        }
    }

    /// `None` unless the miss fits a pattern.
    #[inline]
    pub fn after_miss(&mut self, instruction: u64, vaddr: u64, page_size: u64) -> Option<Run> {
        self.by_stride(instruction, vaddr, page_size).or_else(|| self.by_stream(vaddr, page_size))
    }

    /// `None` unless the instruction steps over whole lines.
    #[inline(always)]
    fn by_stride(&mut self, instruction: u64, vaddr: u64, page_size: u64) -> Option<Run> {
        let stride = &mut self.strides[(instruction ^ instruction >> 6) as usize % INSTRUCTIONS];
        let step = vaddr.wrapping_sub(std::mem::replace(&mut stride.vaddr, vaddr)) as i64;
        if stride.instruction != instruction || stride.step != step {
            *stride = Stride { instruction, vaddr, step, length: 1, ahead: 0 };
            return None;
        }
        stride.length += 1;
        stride.ahead = stride.ahead.saturating_sub(1);
        let is_long = (LINE_SIZE + 1..page_size).contains(&step.unsigned_abs());
        let wanted = self.spec.strides.min(RAMP * (stride.length + 1 - PROOF));
        (is_long && wanted > 0).then(|| extend(vaddr, step, &mut stride.ahead, wanted, page_size))
    }

    #[inline(always)]
    fn by_stream(&mut self, vaddr: u64, page_size: u64) -> Option<Run> {
        let line = vaddr >> LINE_SHIFT;
        self.misses += 1;
        let is_near = |head: &u64| line.wrapping_sub(*head).wrapping_add(REACH) <= 2 * REACH;
        let Some(index) = self.heads.iter().position(is_near) else {
            self.start_stream(line);
            return None;
        };
        let (stream, moved) =
            (&mut self.streams[index], line.wrapping_sub(self.heads[index]) as i64);
        stream.used_at = self.misses;
        let is_behind = stream.length >= PROOF && moved.signum() != stream.step;
        if moved == 0 || is_behind {
            return None;
        }
        self.heads[index] = line;
        if moved.signum() != stream.step {
            *stream = Stream { step: moved.signum(), length: 0, ahead: 0, ..*stream };
        }
        // Skipping a line proves nothing, or every other line would be fetched in vain.
        stream.length += u64::from(moved == stream.step);
        stream.ahead = stream.ahead.saturating_sub(moved.unsigned_abs());
        let wanted = self.spec.distance.min(RAMP * (stream.length + 1).saturating_sub(PROOF));
        let step = stream.step * LINE_SIZE as i64;
        (wanted > 0).then(|| extend(vaddr, step, &mut stream.ahead, wanted, page_size))
    }

    /// Replaces the older of two, which keeps live streams among random misses nearly as well as
    /// looking at all would.
    #[inline(always)]
    fn start_stream(&mut self, line: u64) {
        let count = self.streams.len() as u64;
        let hash = self.misses.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let [one, other] =
            [hash >> 48, hash >> 32 & 0xffff].map(|it| ((it * count) >> 16) as usize);
        let age = |index: &usize| {
            self.streams.get(*index).map(|it| it.used_at + count * it.length.min(PROOF))
        };
        let index = std::cmp::min_by_key(one, other, age);
        if let Some(stream) = self.streams.get_mut(index) {
            *stream = Stream { used_at: self.misses, ..Stream::default() };
            self.heads[index] = line;
        }
    }
}
