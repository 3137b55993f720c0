//! Which frames a chunk of changes may hold or release, so that a search for one reads few chunks.

use hmtt_protocol::Frame;
use serde::{Deserialize, Serialize};

use crate::compile::{Change, Timed};

const BITS_LOG: u32 = 15;
const WORDS: usize = 1 << BITS_LOG >> 6;

/// A bit for each hash of a frame.
#[derive(Serialize, Deserialize)]
pub(crate) struct FrameFilter(Vec<u64>);

fn place(frame: Frame) -> (usize, u64) {
    let bit = frame.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - BITS_LOG);
    (bit as usize / 64, 1 << (bit % 64))
}

impl FrameFilter {
    pub fn of(changes: &[Timed]) -> Self {
        let (mut words, mut left) = (vec![0; WORDS], 1_u32 << BITS_LOG);
        for timed in changes {
            let Change::Hold { frame, count, .. } = timed.change else { continue };
            // With more frames than bits, it would rule out too few to be worth making.
            let Some(rest) = left.checked_sub(count) else { return Self(Vec::new()) };
            left = rest;
            let frames = (frame.0..frame.0 + u64::from(count)).map(Frame);
            frames.map(place).for_each(|(word, bit)| words[word] |= bit);
        }
        Self(words)
    }

    pub fn may_have(&self, frame: Frame) -> bool {
        let (word, bit) = place(frame);
        self.0.get(word).is_none_or(|word| word & bit != 0)
    }
}
