//! What every card offers the receiver.

use std::io;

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
