//! The futex, DMA and heap hooks, their markers, and `hmtt doctor`.

mod dma;
mod doctor;
mod futex;
mod heap;
mod markers;

use std::collections::HashMap;
use std::path::Path;

use hmtt_capture::Capture;
use hmtt_protocol::event::Event;

use crate::support::Case;

const HERE: &str = "cli/tests/system/hooks";

pub fn cases() -> Vec<Case> {
    [dma::cases, doctor::cases, futex::cases, heap::cases, markers::cases]
        .into_iter()
        .flat_map(|cases| cases())
        .collect()
}

pub fn events(capture: &Path) -> Vec<Event> {
    let capture = Capture::open(capture).unwrap();
    let mut reader = capture.reader();
    let blocks = (0..capture.event_blocks().len()).flat_map(|block| {
        let mut events = Vec::new();
        reader.events(block, &mut events).unwrap();
        events
    });
    blocks.collect()
}

/// What a test program has printed about itself, as lines of a word and decimal numbers.
fn facts(output: &str) -> HashMap<&str, Vec<Vec<u64>>> {
    let mut facts: HashMap<_, Vec<_>> = HashMap::new();
    for mut words in output.lines().map(|line| line.split(' ')) {
        let name = words.next().unwrap();
        facts.entry(name).or_default().push(words.map(|word| word.parse().unwrap()).collect());
    }
    facts
}
