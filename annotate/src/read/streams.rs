//! The first reading of both streams, which finds the damage.

use std::mem;
use std::ops::Range;

use hmtt_capture::{Block, Capture};
use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// What damaged blocks held. The capture itself counts what lies in no block.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Losses {
    pub records: u64,
    pub events: u64,
    pub bus_blocks: Vec<usize>,
    /// A sentence for each block.
    pub damage: Vec<String>,
}

/// A block that could be read.
pub(crate) struct Read<T> {
    pub number: usize,
    /// Whether part of the stream is missing just before it.
    pub follows_loss: bool,
    pub contents: T,
}

#[derive(Default)]
struct Cursor {
    next: usize,
    has_lost: bool,
}

impl Cursor {
    fn take(&mut self, blocks: &[Block], most: usize) -> Range<usize> {
        let start = self.next;
        self.next = blocks.len().min(start + most);
        start..self.next
    }

    fn pass<T>(&mut self, number: usize, block: &Block, contents: Option<T>) -> Option<Read<T>> {
        self.has_lost |= block.lost_before > 0 || contents.is_none();
        let contents = contents.filter(|_| block.count > 0)?;
        Some(Read { number, follows_loss: mem::take(&mut self.has_lost), contents })
    }
}

#[derive(Default)]
pub(crate) struct Streams {
    bus: Cursor,
    events: Cursor,
    pub losses: Losses,
}

impl Streams {
    pub fn unread_bus<'a>(&self, capture: &'a Capture) -> &'a [Block] {
        &capture.bus_blocks()[self.bus.next..]
    }

    pub fn has_unread_events(&self, capture: &Capture) -> bool {
        self.events.next < capture.event_blocks().len()
    }

    /// Whether events are missing after the last that were read.
    pub fn ends_in_lost_events(&self) -> bool {
        self.events.has_lost
    }

    /// Decodes the next blocks side by side.
    pub fn read_events(&mut self, capture: &Capture, most: usize) -> Vec<Read<Vec<Event>>> {
        let blocks = capture.event_blocks();
        let decode = |number: usize| {
            let mut events = Vec::with_capacity(blocks[number].count as usize);
            (number, capture.reader().events(number, &mut events).map(|()| events))
        };
        let numbers = self.events.take(blocks, most);
        let decoded: Vec<_> = numbers.into_par_iter().map(decode).collect();
        let read = decoded.into_iter().filter_map(|(number, events)| {
            if let Err(damage) = &events {
                self.losses.events += damage.count;
                self.losses.damage.push(damage.to_string());
            }
            self.events.pass(number, &blocks[number], events.ok())
        });
        read.collect()
    }

    /// Decodes the next blocks side by side, and keeps what `digest` makes of each.
    pub fn read_bus<T: Send>(
        &mut self,
        capture: &Capture,
        most: usize,
        digest: impl Fn(&Block, &mut Vec<BusRecord>) -> T + Sync,
    ) -> Vec<Read<T>> {
        /// A decoder's buffers are worth filling more than once.
        const BLOCKS_A_DECODER: usize = 8;

        let blocks = capture.bus_blocks();
        let numbers = self.bus.take(blocks, most).into_par_iter().with_min_len(BLOCKS_A_DECODER);
        let decoded = numbers.map_init(
            || (capture.reader(), Vec::new()),
            |(reader, records), number| {
                (number, reader.bus(number, records).map(|()| digest(&blocks[number], records)))
            },
        );
        let decoded: Vec<_> = decoded.collect();
        let read = decoded.into_iter().filter_map(|(number, digested)| {
            if let Err(damage) = &digested {
                self.losses.records += damage.count;
                self.losses.bus_blocks.push(number);
                self.losses.damage.push(damage.to_string());
            }
            self.bus.pass(number, &blocks[number], digested.ok())
        });
        read.collect()
    }
}
