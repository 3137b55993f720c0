//! Each lane's traffic in steps of time.

use std::ops::{AddAssign, Range};

use hmtt_protocol::{Cycles, LINE_SIZE};

pub const BINS: u16 = 1024;
/// With more, a thread joins neighbouring bins.
const MOST_CELLS: usize = 1 << 21;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub reads: u64,
    pub writes: u64,
    pub stall_ns: u64,
    /// The reads whose use is known, and their bytes that were touched.
    pub judged: u64,
    pub used_bytes: u64,
}

impl Sums {
    #[inline(always)]
    pub fn accesses(&self) -> u64 {
        self.reads + self.writes
    }

    pub fn used(&self) -> Option<f64> {
        (self.judged > 0).then(|| self.used_bytes as f64 / (LINE_SIZE * self.judged) as f64)
    }
}

impl AddAssign for Sums {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.reads += other.reads;
        self.writes += other.writes;
        self.stall_ns += other.stall_ns;
        self.judged += other.judged;
        self.used_bytes += other.used_bytes;
    }
}

#[derive(Clone, Copy)]
pub struct TimedSums {
    pub bin: u16,
    pub lane: u32,
    pub sums: Sums,
}

impl TimedSums {
    /// Gives each the first of its `joined` bins, and makes one of those that are then alike.
    pub fn join(cells: &mut Vec<Self>, joined: u16) {
        cells.iter_mut().for_each(|cell| cell.bin -= cell.bin % joined);
        cells.sort_unstable_by_key(|cell| (cell.bin, cell.lane));
        cells.dedup_by(|cell, kept| {
            let is_alike = (cell.bin, cell.lane) == (kept.bin, kept.lane);
            if is_alike {
                kept.sums += cell.sums;
            }
            is_alike
        });
    }
}

#[derive(Clone, Copy)]
pub struct Bins {
    start: u64,
    cycles: u64,
    /// A cell's time is known only to so many bins, which is a power of two.
    pub joined: u16,
}

impl Bins {
    pub(super) fn over(span: Range<Cycles>) -> Self {
        let cycles = span.end.0.saturating_sub(span.start.0).div_ceil(BINS.into()).max(1);
        Self { start: span.start.0, cycles, joined: 1 }
    }

    pub fn of(self, cycle: Cycles) -> u16 {
        (cycle.0.saturating_sub(self.start) / self.cycles).min(u64::from(BINS) - 1) as u16
    }

    pub fn start_of(self, bin: u16) -> Cycles {
        Cycles(self.start.saturating_add(self.cycles.saturating_mul(bin.into())))
    }
}

pub(super) struct Cells {
    bins: Bins,
    bin: u16,
    bin_end: Cycles,
    /// By lane, the sums of the present bin; and the lanes that have any.
    open: Vec<Sums>,
    touched: Vec<u32>,
    closed: Vec<TimedSums>,
}

impl Cells {
    pub fn new(bins: Bins) -> Self {
        let (open, touched, closed) = Default::default();
        Self { bins, bin: 0, bin_end: Cycles(0), open, touched, closed }
    }

    pub fn make_room(&mut self, lanes: usize) {
        self.open.resize(lanes, Sums::default());
    }

    #[inline(always)]
    pub fn add(&mut self, cycle: Cycles, lane: u32, sums: Sums) {
        if cycle >= self.bin_end {
            self.close();
            self.bin = self.bins.of(cycle);
            self.bin_end = self.bins.start_of(self.bin + 1);
        }
        let open = &mut self.open[lane as usize];
        if open.accesses() == 0 {
            self.touched.push(lane);
        }
        *open += sums;
    }

    #[cold]
    fn close(&mut self) {
        let cell = |lane: u32| TimedSums {
            bin: self.bin,
            lane,
            sums: std::mem::take(&mut self.open[lane as usize]),
        };
        self.closed.extend(self.touched.drain(..).map(cell));
        if self.closed.len() > MOST_CELLS.max(4 * self.open.len()) {
            TimedSums::join(&mut self.closed, self.bins.joined);
            while self.closed.len() > MOST_CELLS.max(4 * self.open.len()) * 3 / 4 {
                self.bins.joined *= 2;
                TimedSums::join(&mut self.closed, self.bins.joined);
            }
        }
    }

    /// With how many bins have been joined.
    pub fn finish(mut self) -> (Vec<TimedSums>, u16) {
        self.close();
        (self.closed, self.bins.joined)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_cells_are_joined_and_still_add_up() {
        let (mut cells, lanes) = (Cells::new(Bins::over(Cycles(0)..Cycles(BINS.into()))), 3000);
        cells.make_room(lanes as usize);
        for cycle in 0..BINS.into() {
            (0..lanes).for_each(|lane| {
                cells.add(Cycles(cycle), lane, Sums { reads: cycle + 1, ..Sums::default() })
            });
        }
        let (mut all, joined) = cells.finish();
        assert!(all.len() <= MOST_CELLS && joined == 2);
        TimedSums::join(&mut all, joined);
        assert_eq!(all.len(), lanes as usize * usize::from(BINS / 2));
        assert!(all.iter().all(|cell| cell.sums.reads == 2 * u64::from(cell.bin) + 3));
    }
}
