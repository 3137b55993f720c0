//! Accesses that are taken at random, and the same on any number of threads.

use hmtt_protocol::{BusRecord, VirtAddr};

pub struct Sample {
    pub record: BusRecord,
    pub vaddr: Option<VirtAddr>,
    pub lane: u32,
    /// Evenly spread. Those with the lowest are kept.
    pub lot: u64,
}

pub struct Samples {
    /// In the order of time, once the survey is over.
    pub list: Vec<Sample>,
    /// An access is kept with this chance in `u64::MAX`.
    pub chance: u64,
    most: usize,
}

impl Samples {
    pub(super) fn new(most: usize) -> Self {
        Self { list: Vec::new(), chance: if most == 0 { 0 } else { u64::MAX }, most }
    }

    /// For one whose lot is below the chance.
    #[inline(never)]
    pub(super) fn add(&mut self, sample: Sample) {
        self.list.push(sample);
        if self.list.len() > 2 * self.most {
            self.thin_out();
        }
    }

    /// The part's lanes now count from `first_lane`.
    pub(super) fn add_part(&mut self, part: Self, first_lane: u32) {
        self.chance = self.chance.min(part.chance);
        self.list
            .extend(part.list.into_iter().map(|it| Sample { lane: first_lane + it.lane, ..it }));
    }

    pub(super) fn finish(&mut self) {
        self.thin_out();
        self.list.sort_unstable_by_key(|sample| (sample.record.cycle, sample.lot));
    }

    fn thin_out(&mut self) {
        if self.list.len() > self.most {
            let next = self.list.select_nth_unstable_by_key(self.most, |sample| sample.lot).1.lot;
            self.chance = self.chance.min(next);
        }
        self.list.retain(|sample| sample.lot < self.chance);
    }
}
