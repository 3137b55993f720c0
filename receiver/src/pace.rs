//! Decides for each block whether there is time to compress it.
//!
//! Compressing takes several times as long as storing the card's own records, and leaves a third
//! of the bytes. So the receiver hurries when it falls behind, and when it would take the CPU from
//! a reader that follows the capture; but not if the disk is so slow that this would be no quicker.

use std::time::{Duration, Instant};

/// With this share of the card's buffer unread, speed counts for more than size.
const BEHIND: f64 = 0.25;
/// And for this long afterwards: an overrun empties the buffer, though the rate is still too high.
const CAUTION: Duration = Duration::from_secs(1);
/// While a reader follows the capture, compressing may take this share of one CPU.
const SHARE: f64 = 0.15;
/// The most time for compressing that can be saved up, in seconds.
const MAX_CREDIT: f64 = 0.005;
const PACKED_BYTES: f64 = 5.0;
/// What each block leaves of the weight of those before it.
const DECAY: f64 = 0.999;

/// The recent ratio of two amounts.
#[derive(Default)]
struct Ratio {
    above: f64,
    below: f64,
}

impl Ratio {
    fn add(&mut self, above: f64, below: f64) {
        self.above = self.above * DECAY + above;
        self.below = self.below * DECAY + below;
    }

    fn get(&self) -> Option<f64> {
        (self.below > 0.0).then(|| self.above / self.below)
    }
}

pub(crate) struct Pace {
    workers: f64,
    /// Seconds of compressing, and bytes after it, for a record.
    compressing: Ratio,
    compressed_size: Ratio,
    /// Seconds for a byte.
    writing: Ratio,
    /// Seconds that compressing may take, as of `credited`.
    credit: f64,
    credited: Instant,
    cautious_until: Instant,
}

impl Pace {
    pub fn new(workers: usize, now: Instant) -> Self {
        Self {
            workers: workers as f64,
            compressing: Ratio::default(),
            compressed_size: Ratio::default(),
            writing: Ratio::default(),
            credit: MAX_CREDIT,
            credited: now,
            cautious_until: now,
        }
    }

    pub fn note_compressed(&mut self, records: usize, bytes: u64, took: Duration) {
        self.compressing.add(took.as_secs_f64(), records as f64);
        self.compressed_size.add(bytes as f64, records as f64);
        self.credit -= took.as_secs_f64();
    }

    pub fn note_written(&mut self, bytes: u64, took: Duration) {
        self.writing.add(took.as_secs_f64(), bytes as f64);
    }

    pub fn should_hurry(&mut self, backlog: f64, is_followed: bool, now: Instant) -> bool {
        let earned = now.duration_since(self.credited).as_secs_f64() * SHARE;
        self.credit = if is_followed { MAX_CREDIT.min(self.credit + earned) } else { MAX_CREDIT };
        self.credited = now;
        if backlog > BEHIND {
            self.cautious_until = now + CAUTION;
        }
        (now < self.cautious_until || self.credit < 0.0)
            && self.is_hurrying_quicker().unwrap_or(true)
    }

    /// Workers compress at the same time, but write in turn.
    fn is_hurrying_quicker(&self) -> Option<bool> {
        let writing = self.writing.get()?;
        let compressed =
            (self.compressing.get()? + self.compressed_size.get()? * writing) / self.workers;
        Some(PACKED_BYTES * writing < compressed.max(self.compressed_size.get()? * writing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compresses a million records to 1.5 bytes each in 20 ms.
    fn measured(workers: usize, disk_megabytes_a_second: u64, now: Instant) -> Pace {
        let mut pace = Pace::new(workers, now);
        pace.note_compressed(1_000_000, 1_500_000, Duration::from_millis(20));
        pace.note_written(disk_megabytes_a_second * 1_000_000, Duration::from_secs(1));
        pace
    }

    #[test]
    fn a_receiver_that_is_behind_hurries_unless_the_disk_holds_it_up() {
        let now = Instant::now();
        assert!(Pace::new(1, now).should_hurry(0.3, false, now));
        assert!(!measured(1, 1500, now).should_hurry(0.2, false, now));
        for (workers, disk, hurries) in
            [(1, 1500, true), (1, 300, true), (1, 100, false), (4, 1500, true), (4, 300, false)]
        {
            let mut pace = measured(workers, disk, now);
            assert_eq!(pace.should_hurry(0.3, false, now), hurries, "{workers} {disk}");
        }
    }

    #[test]
    fn an_empty_buffer_ends_the_hurry_only_after_a_while() {
        let now = Instant::now();
        let mut pace = measured(1, 1500, now);
        assert!(pace.should_hurry(0.9, false, now));
        assert!(pace.should_hurry(0.0, false, now + CAUTION / 2));
        assert!(!pace.should_hurry(0.0, false, now + CAUTION));
    }

    #[test]
    fn beside_a_follower_compressing_keeps_to_its_share() {
        let (start, step) = (Instant::now(), Duration::from_millis(1));
        // A block comes each millisecond, and takes so long to compress.
        for (micros, expected) in [(100, 10_000..10_001), (600, 2_450..2_550)] {
            let (mut pace, mut compressed) = (Pace::new(2, start), 0);
            for number in 0..10_000 {
                if !pace.should_hurry(0.0, true, start + step * number) {
                    pace.note_compressed(30_000, 45_000, Duration::from_micros(micros));
                    compressed += 1;
                }
            }
            assert!(expected.contains(&compressed), "{compressed}");
        }
    }
}
