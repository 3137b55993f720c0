//! The card's end on the host: takes the plugin's records, and keeps the truth apart from them.

use std::collections::HashSet;
use std::io::{self, PipeReader, Read, Write};
use std::sync::mpsc::Receiver;

use hmtt_capture::DetailEncoder;
use hmtt_card::{Card, Poll};
use hmtt_protocol::{BusRecord, Cycles};
use hmtt_vm_abi::{Origin, Truth, USES};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use crate::details::DetailQueue;
use crate::flaws::{FlawedBus, Known, Seen};
use crate::{Flaw, Model, Plugin};

const BUFFER_WORDS: usize = 32 << 10;

pub struct VirtualCard {
    input: PipeReader,
    words: Box<[u64]>,
    /// In bytes, as a read may end within a word.
    filled: usize,
    /// Gets [`Truth::to_words`] of each delivered record, little-endian.
    truth: Option<Box<dyn Write + Send>>,
    details: Option<DetailQueue>,
    codes: Option<Receiver<HashSet<u64>>>,
    bus: FlawedBus,
    seen: Vec<Seen>,
}

impl VirtualCard {
    /// `truth` must be there exactly if `model` asks for it.
    pub fn new(
        model: Model,
        flaws: &[Flaw],
        truth: Option<Box<dyn Write + Send>>,
    ) -> io::Result<(Self, Plugin)> {
        assert_eq!(model.truth, truth.is_some());
        let (plugin, input) = Plugin::new(model)?;
        fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let (words, bus) = (vec![0; BUFFER_WORDS].into(), FlawedBus::new(flaws));
        let (details, codes) = model.details.then(DetailQueue::new).unzip();
        Ok((Self { input, words, filled: 0, truth, details, codes, bus, seen: Vec::new() }, plugin))
    }

    /// With details: once the card has been dropped, it gets each instruction that they name.
    pub(crate) fn codes(&mut self) -> Option<Receiver<HashSet<u64>>> {
        self.codes.take()
    }

    /// Passes the whole entries that have been read on to the bus, or straight to `records`.
    fn decode(&mut self, records: &mut Vec<BusRecord>) {
        let truth_at = 2 + usize::from(self.details.is_some());
        let entry_words = truth_at + if self.truth.is_some() { 2 } else { 0 };
        let count = self.filled / size_of::<u64>() / entry_words;
        let words = &self.words[..count * entry_words];
        let is_perfect = self.bus.is_perfect();
        for entry in words.chunks_exact(entry_words) {
            let record = BusRecord { cycle: Cycles(entry[0]), word: entry[1] };
            let mut origin = Origin::NOBODY;
            match &mut self.details {
                // The plugin counts records, and a flaw adds, drops or moves some.
                Some(details) if entry[0] == USES => {
                    details.push_uses(if is_perfect { entry[1..3].as_bytes() } else { &[] });
                    continue;
                }
                Some(details) => {
                    origin = Origin(entry[2]);
                    if is_perfect {
                        details.push(record, origin);
                    }
                }
                None => {}
            }
            match entry[truth_at..] {
                [who, vaddr] => self
                    .bus
                    .push((record, Known { origin, truth: Truth::from_words([who, vaddr]) })),
                _ if is_perfect => records.push(record),
                _ => self.bus.push((record, Known { origin, ..Known::default() })),
            }
        }
        let whole = size_of_val(words);
        self.words.as_mut_bytes().copy_within(whole..self.filled, 0);
        self.filled -= whole;
    }
}

impl Card for VirtualCard {
    fn poll(&mut self, records: &mut Vec<BusRecord>) -> io::Result<Poll> {
        if self.bus.is_empty() {
            match self.input.read(&mut self.words.as_mut_bytes()[self.filled..]) {
                Ok(0) => {
                    self.truth.take().map_or(Ok(()), |mut truth| truth.flush())?;
                    return Ok(Poll::Ended);
                }
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => {
                    return Err(io::Error::other(format!("cannot read the card: {error}")));
                }
            }
            self.decode(records);
        }
        let lost = self.bus.take(&mut self.seen);
        records.extend(self.seen.iter().map(|(record, _)| *record));
        if let Some(details) = self.details.as_mut().filter(|_| !self.bus.is_perfect()) {
            self.seen.iter().for_each(|(record, known)| details.push(*record, known.origin));
        }
        if let Some(file) = &mut self.truth {
            let words = self.seen.iter().flat_map(|(_, known)| known.truth.to_words());
            file.write_all(words.map(U64::new).collect::<Vec<_>>().as_bytes())?;
        }
        Ok(Poll::Open { lost })
    }

    fn take_details(&mut self, count: usize, encoder: &mut DetailEncoder) {
        self.details.iter_mut().for_each(|details| details.take(count, encoder));
    }

    fn take_uses(&mut self) -> Vec<u8> {
        self.details.as_mut().map(DetailQueue::take_uses).unwrap_or_default()
    }
}
