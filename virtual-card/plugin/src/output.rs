//! The pipe to the host: two words a record, one more for details, and two more for the truth.

use std::fs::File;
use std::io::Write;

use hmtt_protocol::{BusRecord, Cycles};
use hmtt_vm_abi::{Message, Origin, Truth, USES_AN_ENTRY};
use zerocopy::IntoBytes;

const BUFFER_WORDS: usize = 16 << 10;
/// For whoever follows the capture, a quiet guest's records wait no longer than this.
const MAX_WAIT: u64 = 2_000_000;

pub struct Output {
    /// How many have been pushed.
    pub records: u64,
    pipe: File,
    has_details: bool,
    has_truth: bool,
    words: Vec<u64>,
    flushed_at: Cycles,
}

impl Output {
    pub fn new(pipe: File, has_details: bool, has_truth: bool) -> Self {
        let words = Vec::with_capacity(BUFFER_WORDS);
        Self { records: 0, pipe, has_details, has_truth, words, flushed_at: Cycles(0) }
    }

    #[inline(always)]
    pub fn push(&mut self, record: BusRecord, origin: Origin, truth: Option<Truth>) {
        self.records += 1;
        self.words.extend([record.cycle.0, record.word]);
        if self.has_details {
            self.words.push(origin.0);
        }
        if let Some(truth) = truth {
            self.words.extend(truth.to_words());
        }
        if self.words.len() >= BUFFER_WORDS {
            self.flush(record.cycle);
        }
    }

    /// Only the last call's may fill no whole number of entries.
    pub fn push_uses(&mut self, uses: &[u8]) {
        for part in uses.chunks(USES_AN_ENTRY) {
            let mut entry = [Message::Uses.to_word(), 0, 0, 0, 0];
            entry[1..].as_mut_bytes()[..part.len()].copy_from_slice(part);
            self.words.extend(&entry[..if self.has_truth { 5 } else { 3 }]);
        }
    }

    pub fn tell(&mut self, message: Message, value: u64) {
        let padding = usize::from(self.has_details) + 2 * usize::from(self.has_truth);
        self.words.extend(&[message.to_word(), value, 0, 0, 0][..2 + padding]);
    }

    pub fn is_stale(&self, now: Cycles) -> bool {
        now.0.abs_diff(self.flushed_at.0) > MAX_WAIT || self.words.len() >= BUFFER_WORDS
    }

    pub fn flush_if_stale(&mut self, now: Cycles) {
        if self.is_stale(now) {
            self.flush(now);
        }
    }

    /// Waits for a slow host, so nothing is lost. A host that has gone is about to end QEMU.
    #[cold]
    pub fn flush(&mut self, now: Cycles) {
        let _ = self.pipe.write_all(self.words.as_bytes());
        self.words.clear();
        self.flushed_at = now;
    }
}
