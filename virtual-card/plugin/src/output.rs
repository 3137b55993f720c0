//! The pipe to the host: two words a record, and two more if the truth is wanted.

use std::fs::File;
use std::io::Write;

use hmtt_protocol::{BusRecord, Cycles};
use hmtt_vm_abi::Truth;
use zerocopy::IntoBytes;

const BUFFER_WORDS: usize = 16 << 10;
/// For whoever follows the capture, a quiet guest's records wait no longer than this.
const MAX_WAIT: u64 = 2_000_000;

pub struct Output {
    pipe: File,
    words: Vec<u64>,
    flushed_at: Cycles,
}

impl Output {
    pub fn new(pipe: File) -> Self {
        Self { pipe, words: Vec::with_capacity(BUFFER_WORDS), flushed_at: Cycles(0) }
    }

    #[inline(always)]
    pub fn push(&mut self, record: BusRecord, truth: Option<Truth>) {
        self.words.extend([record.cycle.0, record.word]);
        if let Some(truth) = truth {
            self.words.extend(truth.to_words());
        }
        if self.words.len() >= BUFFER_WORDS {
            self.flush(record.cycle);
        }
    }

    pub fn flush_if_stale(&mut self, now: Cycles) {
        if now.0.abs_diff(self.flushed_at.0) > MAX_WAIT {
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
