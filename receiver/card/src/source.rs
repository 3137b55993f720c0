//! What every card offers the receiver.

use std::io;

use hmtt_capture::DetailEncoder;
use hmtt_protocol::BusRecord;
use hmtt_protocol::packed::PackedRun;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// This many records were lost just before the ones delivered, which may be none yet.
    Open { lost: u64 },
    /// The card has stopped, and earlier calls delivered all its records.
    Ended,
}

pub trait Card: Send {
    /// Appends the records that have arrived, in order, without waiting for more.
    fn poll(&mut self, records: &mut Vec<BusRecord>) -> io::Result<Poll>;

    /// Hands over what else it knows of the next `count` of the records that it has delivered.
    fn take_details(&mut self, _count: usize, _details: &mut DetailEncoder) {}

    /// For each record in turn, long after it: how many bytes were used of its line, or 0.
    fn take_uses(&mut self) -> Vec<u8> {
        Vec::new()
    }

    /// The real card, which never waits, has a quicker way to be read.
    fn packed(&mut self) -> Option<&mut dyn PackedCard> {
        None
    }
}

/// Calls of `poll_packed` and of [`Card::poll`] may be mixed: each goes on where the last ended.
pub trait PackedCard {
    /// Takes up to `limit` records as the card wrote them. With a loss there come none.
    fn poll_packed(&mut self, limit: usize) -> io::Result<(Poll, PackedRun<'_>)>;

    /// The share of its buffer that is unread. It loses records when that is full.
    fn backlog(&self) -> f64;
}
