//! The card's end on the host: takes the plugin's records, and keeps the truth apart from them.

use std::collections::HashSet;
use std::io::{self, PipeReader, Read, Write};
use std::sync::mpsc::{self, Receiver, Sender};

use hmtt_capture::DetailEncoder;
use hmtt_card::{Card, Poll};
use hmtt_protocol::{BusRecord, Cycles, PhysAddr};
use hmtt_vm_abi::{Message, Origin, Truth, UPPER_SHIFT};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use crate::details::DetailQueue;
use crate::flaws::{FlawedBus, Known, Seen};
use crate::retime::{Report, Retimer};
use crate::{Flaw, Model, Plugin};

const BUFFER_WORDS: usize = 32 << 10;

pub struct VirtualCard {
    input: PipeReader,
    words: Box<[u64]>,
    /// In bytes, as a read may end within a word.
    filled: usize,
    /// Gets [`Truth::to_words`] of each delivered record, and the legend, little-endian.
    truth: Option<Box<dyn Write + Send>>,
    details: Option<DetailQueue>,
    codes: Option<Receiver<HashSet<u64>>>,
    bus: FlawedBus,
    seen: Vec<Seen>,
    reporter: Reporter,
}

/// Turns the plugin's messages into reports.
struct Reporter {
    counter: u64,
    time: u64,
    walks: Vec<(PhysAddr, u64)>,
    reports: Vec<Report>,
    retimer: Sender<Vec<Report>>,
}

impl Reporter {
    fn take(&mut self, message: Message, value: u64) {
        let report = match message {
            Message::Counter => return self.counter = value,
            Message::CachedWalks => {
                return self.walks.push((PhysAddr(value % (1 << UPPER_SHIFT)), value >> UPPER_SHIFT));
            }
            Message::Time => {
                self.time = value;
                Report::Reading { counter: self.counter, time: value }
            }
            Message::EndOfWalks => {
                self.walks.sort_unstable();
                Report::CachedWalks { end: self.time, length: value, lines: std::mem::take(&mut self.walks) }
            }
            Message::UnknownHints if value > 0 => Report::Notice(format!(
                "{value} flushes or software prefetches of programs were not modelled: this QEMU did not show their addresses."
            )),
            Message::LongTurns => Report::Notice(
                "This QEMU gives no way to end a CPU's turn, so CPUs ran one after another in modelled time.".into(),
            ),
            Message::Recording | Message::NotRecording => {
                Report::Recording { is_on: message == Message::Recording, time: value }
            }
            Message::ColdReads => Report::ColdReads(value),
            Message::Uses | Message::Legend | Message::StoredAfter | Message::UnknownHints => return,
        };
        self.reports.push(report);
    }
}

impl VirtualCard {
    /// `truth` must be there exactly if `model` asks for it.
    /// Its events must pass through the retimer.
    pub(crate) fn new(
        model: &Model,
        flaws: &[Flaw],
        truth: Option<Box<dyn Write + Send>>,
    ) -> io::Result<(Self, Plugin, Retimer)> {
        assert_eq!(model.truth, truth.is_some());
        let (plugin, input) = Plugin::new(model.clone())?;
        fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let (words, bus) = (vec![0; BUFFER_WORDS].into(), FlawedBus::new(flaws));
        let (details, codes) = model.details.then(DetailQueue::new).unzip();
        let (sender, reports) = mpsc::channel();
        let reporter = Reporter {
            counter: 0,
            time: 0,
            walks: Vec::new(),
            reports: Vec::new(),
            retimer: sender,
        };
        let retimer = Retimer::new(reports, !model.part.is_whole_run());
        let seen = Vec::new();
        Ok((
            Self { input, words, filled: 0, truth, details, codes, bus, seen, reporter },
            plugin,
            retimer,
        ))
    }

    /// With details: once the card has been dropped, it gets each instruction that they name.
    pub(crate) fn codes(&mut self) -> Option<Receiver<HashSet<u64>>> {
        self.codes.take()
    }

    /// Passes the whole entries that have been read on to the bus, or straight to `records`.
    fn decode(&mut self, records: &mut Vec<BusRecord>) -> io::Result<()> {
        let truth_at = 2 + usize::from(self.details.is_some());
        let entry_words = truth_at + if self.truth.is_some() { 2 } else { 0 };
        let count = self.filled / size_of::<u64>() / entry_words;
        let words = &self.words[..count * entry_words];
        let is_perfect = self.bus.is_perfect();
        for entry in words.chunks_exact(entry_words) {
            if let Some(message) = Message::from_word(entry[0]) {
                match (message, &mut self.details) {
                    // The plugin counts records, and a flaw adds, drops or moves some.
                    (Message::Uses, Some(details)) if is_perfect => {
                        details.push_uses(entry[1..3].as_bytes())
                    }
                    (Message::StoredAfter, Some(details)) => details.stored_after = entry[1],
                    (Message::Legend, _) => {
                        let piece = [entry[1], entry[2]].map(U64::new);
                        self.truth.iter_mut().try_for_each(|it| it.write_all(piece.as_bytes()))?;
                    }
                    _ => self.reporter.take(message, entry[1]),
                }
                continue;
            }
            let record = BusRecord { cycle: Cycles(entry[0]), word: entry[1] % (1 << UPPER_SHIFT) };
            let mut known =
                Known { stall_ns: (entry[1] >> UPPER_SHIFT) as u32, ..Known::default() };
            if let Some(details) = &mut self.details {
                known.origin = Origin(entry[2]);
                if is_perfect {
                    details.push(record, known.origin, known.stall_ns);
                }
            }
            match entry[truth_at..] {
                [head, place] => {
                    known.truth = Truth::from_words([head, place]).unwrap_or_default();
                    self.bus.push((record, known));
                }
                _ if is_perfect => records.push(record),
                _ => self.bus.push((record, known)),
            }
        }
        if !self.reporter.reports.is_empty() {
            _ = self.reporter.retimer.send(std::mem::take(&mut self.reporter.reports));
        }
        let whole = size_of_val(words);
        self.words.as_mut_bytes().copy_within(whole..self.filled, 0);
        self.filled -= whole;
        Ok(())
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
            self.decode(records)?;
        }
        let lost = self.bus.take(&mut self.seen);
        records.extend(self.seen.iter().map(|(record, _)| *record));
        if let Some(details) = self.details.as_mut().filter(|_| !self.bus.is_perfect()) {
            self.seen
                .iter()
                .for_each(|(record, known)| details.push(*record, known.origin, known.stall_ns));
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
