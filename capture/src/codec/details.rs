//! The details of one block of records. Each that any record has is its number and two columns:
//! which records have it, and their values.

use std::io;

use super::columns::{Packer, Unpacker, malformed, skip};
use super::numbers::{MAX_NUMBER, put, step_by, step_to, take};
use crate::details::{Detail, Details, RecordDetails};
use crate::frame::Encoded;

#[derive(Default)]
struct Columns {
    /// For each record, 1 if it has a value.
    known: Vec<u8>,
    values: Vec<u8>,
    previous: u64,
}

/// Instructions lie close together, so each is stored as its distance from the one before.
fn is_relative(detail: Detail) -> bool {
    detail == Detail::Instruction
}

#[derive(Default)]
pub(crate) struct DetailEncoder {
    /// By the detail's number.
    columns: [Columns; Detail::ALL.len()],
    block: Encoded,
    packer: Packer,
}

impl DetailEncoder {
    /// Takes the details of the block's record at `position`, which lies after those so far.
    #[inline]
    pub fn push(&mut self, position: usize, details: &RecordDetails) {
        details.for_each_known(|detail, word| {
            let Columns { known, values, previous } = &mut self.columns[detail as usize];
            known.resize(position, 0);
            known.push(1);
            put(values, if is_relative(detail) { step_to(previous, word) } else { word });
        });
    }

    /// The details that the block has so far.
    pub fn present(&self) -> impl Iterator<Item = Detail> {
        Detail::ALL.iter().copied().filter(|&it| !self.columns[it as usize].known.is_empty())
    }

    /// Ends a block of `count` records, which `first` others precede. `None` if it has no details.
    pub fn take(&mut self, first: u64, count: usize) -> Option<&Encoded> {
        let payload = &mut self.block.payload;
        payload.clear();
        for (number, Columns { known, values, previous }) in (0..).zip(&mut self.columns) {
            if known.is_empty() {
                continue;
            }
            known.resize(count, 0);
            payload.push(number);
            self.packer.pack(if known.contains(&0) { known } else { &[] }, payload);
            self.packer.pack(values, payload);
            known.clear();
            values.clear();
            *previous = 0;
        }
        self.block.count = count as u32;
        self.block.start = first;
        self.block.end = first + count as u64 - 1;
        (!self.block.payload.is_empty()).then_some(&self.block)
    }
}

#[derive(Default)]
pub(crate) struct DetailDecoder {
    known: Vec<u8>,
    values: Vec<u8>,
    words: Vec<Option<u64>>,
    unpacker: Unpacker,
}

impl DetailDecoder {
    /// Fills the `wanted` columns that the payload has.
    pub fn decode(
        &mut self,
        mut payload: &[u8],
        count: usize,
        wanted: &[Detail],
        details: &mut Details,
    ) -> io::Result<()> {
        while let Some(&number) = payload.split_off_first() {
            let Some(&detail) = wanted.iter().find(|&&detail| detail as u8 == number) else {
                skip(&mut payload)?;
                skip(&mut payload)?;
                continue;
            };
            self.unpacker.unpack(&mut payload, count, &mut self.known)?;
            self.unpacker.unpack(&mut payload, count * MAX_NUMBER, &mut self.values)?;
            if self.known.is_empty() {
                self.known.resize(count, 1);
            }
            if self.known.len() != count {
                return Err(malformed());
            }
            self.read_words(is_relative(detail)).ok_or_else(malformed)?;
            details.column_mut(detail).replace(&self.words);
        }
        Ok(())
    }

    fn read_words(&mut self, is_relative: bool) -> Option<()> {
        let (mut values, mut previous) = (self.values.as_slice(), 0_u64);
        self.words.clear();
        self.words.resize(self.known.len(), None);
        for (slot, _) in self.words.iter_mut().zip(&self.known).filter(|(_, known)| **known != 0) {
            let word = take(&mut values)?;
            *slot = Some(if is_relative { step_by(&mut previous, word) } else { word });
        }
        values.is_empty().then_some(())
    }
}
