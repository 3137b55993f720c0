//! The card's end on the host: takes the plugin's records, and keeps the truth apart from them.

use std::io::{self, PipeReader, Read, Write};

use hmtt_card::{Card, Poll};
use hmtt_protocol::{BusRecord, Cycles};
use hmtt_vm_abi::Truth;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::flaws::{FlawedBus, Seen};
use crate::{Flaw, Model, Plugin};

const BUFFER_SIZE: usize = 256 << 10;

pub struct VirtualCard {
    input: PipeReader,
    buffer: Box<[u8]>,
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
        let (buffer, bus) = (vec![0; BUFFER_SIZE].into(), FlawedBus::new(flaws));
        Ok((Self { input, buffer, filled: 0, truth, bus, seen: Vec::new() }, plugin))
    }

    /// Passes the whole entries that have been read on to the bus, or straight to `records`.
    fn decode(&mut self, records: &mut Vec<BusRecord>) {
        let size = if self.truth.is_some() { 32 } else { 16 };
        let whole = self.filled - self.filled % size;
        let entries = self.buffer[..whole].chunks_exact(size).map(|entry| entry.as_chunks::<8>().0);
        let word =
            |entry: &[[u8; 8]], index| entry.get(index).map_or(0, |b| u64::from_le_bytes(*b));
        let record = |entry| BusRecord { cycle: Cycles(word(entry, 0)), word: word(entry, 1) };
        if self.truth.is_none() && self.bus.is_perfect() {
            records.extend(entries.map(record));
        } else {
            let truth = |entry| Truth::from_words([word(entry, 2), word(entry, 3)]);
            entries.for_each(|entry| self.bus.push((record(entry), truth(entry))));
        }
        self.buffer.copy_within(whole..self.filled, 0);
        self.filled -= whole;
    }
}

impl Card for VirtualCard {
    fn poll(&mut self, records: &mut Vec<BusRecord>) -> io::Result<Poll> {
        if self.bus.is_empty() {
            match self.input.read(&mut self.buffer[self.filled..]) {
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
            file.write_all(words.map(u64::to_le_bytes).collect::<Vec<_>>().as_flattened())?;
        }
        Ok(Poll::Open { lost })
    }
}
