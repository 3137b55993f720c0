//! Later readings of the bus trace, in order.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use hmtt_capture::{Capture, Damage};
use hmtt_protocol::BusRecord;

/// How many decoded blocks may wait.
const WAITING: usize = 2;

/// Hands each block's records to `take`. With `has_spare_thread`, they are decoded on another.
pub(crate) fn each_bus_block<E>(
    capture: &Capture,
    numbers: Range<usize>,
    has_spare_thread: bool,
    mut take: impl FnMut(usize, Result<&[BusRecord], Damage>) -> Result<(), E>,
) -> Result<(), E> {
    if !has_spare_thread || numbers.len() <= WAITING {
        let (mut reader, mut records) = (capture.reader(), Vec::new());
        return numbers.into_iter().try_for_each(|number| {
            let outcome = reader.bus(number, &mut records);
            take(number, outcome.map(|()| &records[..]))
        });
    }
    thread::scope(|scope| {
        let (decoded, waiting) = mpsc::sync_channel(WAITING);
        let (used, spare) = mpsc::channel();
        scope.spawn(move || {
            let mut reader = capture.reader();
            // Sending fails once the pass has given up.
            numbers.into_iter().try_for_each(|number| {
                let mut records: Vec<BusRecord> = spare.try_recv().unwrap_or_default();
                let outcome = reader.bus(number, &mut records);
                decoded.send((number, outcome, records)).ok()
            })
        });
        waiting.into_iter().try_for_each(|(number, outcome, records)| {
            take(number, outcome.map(|()| &records[..]))?;
            _ = used.send(records);
            Ok(())
        })
    })
}
