//! The card's end on the host: takes the plugin's records, and keeps the truth apart from them.

use std::io::{self, PipeReader, Read, Write};

use hmtt_card::{Card, Poll};
use hmtt_protocol::{BusRecord, Cycles};
use hmtt_vm_abi::Truth;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use crate::flaws::{FlawedBus, Seen};
use crate::{Flaw, Model, Plugin};

const BUFFER_WORDS: usize = 32 << 10;

pub struct VirtualCard {
    input: PipeReader,
    words: Box<[u64]>,
    /// In bytes, as a read may end within a word.
    filled: usize,
    /// Gets [`Truth::to_words`] of each delivered record, little-endian.
    truth: Option<Box<dyn Write + Send>>,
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
        Ok((Self { input, words, filled: 0, truth, bus, seen: Vec::new() }, plugin))
    }

    /// Passes the whole entries that have been read on to the bus, or straight to `records`.
    fn decode(&mut self, records: &mut Vec<BusRecord>) {
        let entry_words = if self.truth.is_some() { 4 } else { 2 };
        let count = self.filled / size_of::<u64>() / entry_words;
        let words = &self.words[..count * entry_words];
        let record = |cycle, word| BusRecord { cycle: Cycles(cycle), word };
        if self.truth.is_some() {
            for &[cycle, word, who, vaddr] in words.as_chunks().0 {
                self.bus.push((record(cycle, word), Truth::from_words([who, vaddr])));
            }
        } else {
            let plain = words.as_chunks().0.iter().map(|&[cycle, word]| record(cycle, word));
            if self.bus.is_perfect() {
                records.extend(plain);
            } else {
                plain.for_each(|record| self.bus.push((record, Truth::default())));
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
        if let Some(file) = &mut self.truth {
            let words = self.seen.iter().flat_map(|(_, truth)| truth.to_words());
            file.write_all(words.map(U64::new).collect::<Vec<_>>().as_bytes())?;
        }
        Ok(Poll::Open { lost })
    }
}
