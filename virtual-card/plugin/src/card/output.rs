//! The pipe to the host: two words a record, one more for details, and two more for the truth.

use std::fs::File;
use std::io::Write;

use hmtt_protocol::{BusRecord, Cycles, LINE_SIZE};
use hmtt_vm_abi::{Definition, Message, Origin, Truth, USES_AN_ENTRY};
use zerocopy::IntoBytes;

use super::store_times::StoreTimes;
use crate::settings::Settings;

const BUFFER_WORDS: usize = 16 << 10;

pub struct Output {
    /// How many have been pushed.
    pub records: u64,
    /// Whether accesses are to be pushed. Markers always are.
    pub is_recording: bool,
    pub store_times: StoreTimes,
    /// What the host has last been told of those.
    stored_after: Cycles,
    pipe: File,
    has_details: bool,
    has_truth: bool,
    words: Vec<u64>,
    /// The lines of the last level: all, and those that nothing has filled since it was empty.
    lines: u64,
    empty_lines: u64,
    cold_reads: u64,
}

impl Output {
    pub fn new(settings: &mut Settings) -> Self {
        let lines = settings.last_level / LINE_SIZE;
        Self {
            records: 0,
            is_recording: false,
            store_times: StoreTimes::new(settings),
            stored_after: Cycles(0),
            pipe: settings.output.take().expect("there is one card"),
            has_details: settings.details,
            has_truth: settings.truth,
            words: Vec::with_capacity(BUFFER_WORDS),
            lines,
            empty_lines: lines,
            cold_reads: 0,
        }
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
            self.flush();
        }
    }

    /// Comes before a write-back.
    #[inline(always)]
    pub fn tell_store_time(&mut self, after: Cycles) {
        if std::mem::replace(&mut self.stored_after, after) != after {
            self.tell(Message::StoredAfter, after.0);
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

    pub fn push_legend(&mut self, definitions: &[u8]) {
        for [low, high] in Definition::pieces(definitions) {
            let entry = [Message::Legend.to_word(), low, high, 0, 0];
            self.words.extend(&entry[..4 + usize::from(self.has_details)]);
        }
    }

    pub fn tell(&mut self, message: Message, value: u64) {
        let padding = usize::from(self.has_details) + 2 * usize::from(self.has_truth);
        self.words.extend(&[message.to_word(), value, 0, 0, 0][..2 + padding]);
    }

    /// Times are the machine's, in nanoseconds.
    pub fn tell_reading(&mut self, counter: u64, time: u64) {
        self.tell(Message::Counter, counter);
        self.tell(Message::Time, time);
        if self.words.len() >= BUFFER_WORDS {
            self.flush();
        }
    }

    pub fn set_recording(&mut self, is_on: bool, time: u64) {
        self.is_recording = is_on;
        self.tell(if is_on { Message::Recording } else { Message::NotRecording }, time);
    }

    pub fn note_empty_caches(&mut self) {
        self.empty_lines = self.lines;
    }

    /// A line has been read into the last level, whether recorded or not.
    #[inline(always)]
    pub fn count_fill(&mut self) {
        if self.empty_lines > 0 {
            self.empty_lines -= 1;
            self.cold_reads += u64::from(self.is_recording);
        }
    }

    /// Waits for a slow host, so nothing is lost. A host that has gone is about to end QEMU.
    #[cold]
    pub fn flush(&mut self) {
        let _ = self.pipe.write_all(self.words.as_bytes());
        self.words.clear();
    }

    pub fn finish(&mut self) {
        self.tell(Message::ColdReads, self.cold_reads);
        self.flush();
    }
}
