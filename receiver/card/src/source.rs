//! What every card offers the receiver.

use std::io;

use hmtt_protocol::BusRecord;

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

    /// The share of its buffer that is unread, for a card that loses records when it is full.
    fn backlog(&self) -> f64 {
        0.0
    }
}
