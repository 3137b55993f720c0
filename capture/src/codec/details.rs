//! The details of one block of records. Each that any record has is its number and two columns:
//! which records have it, and their values.

use std::io;

use rustc_hash::FxHashMap;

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
    /// Counted from 1.
    listed: FxHashMap<u64, u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Coding {
    Plain,
    /// As its distance from the one before, for values that lie close together.
    Relative,
    /// For few values that come often. A new one is 0 and its distance from the last new one, and
    /// afterwards its number among the new ones.
    Listed,
}

#[inline(always)]
fn coding(detail: Detail) -> Coding {
    match detail {
        Detail::Instruction | Detail::SampledAddress | Detail::StoredAfter => Coding::Relative,
        Detail::Code => Coding::Listed,
        _ => Coding::Plain,
    }
}

/// Prepares a block of details, so that threads can share the work.
#[derive(Default)]
pub struct DetailEncoder {
    /// By the detail's number.
    columns: [Columns; Detail::ALL.len()],
    pub(crate) block: Encoded,
    /// Those that `block` has.
    pub(crate) present: Vec<Detail>,
    packer: Packer,
}

impl DetailEncoder {
    /// Takes the details of the block's record at `position`, which lies after those so far.
    #[inline(always)]
    pub fn push(&mut self, position: usize, details: &RecordDetails) {
        details.for_each_known(
            #[inline(always)]
            |detail, word| {
                let Columns { known, values, previous, listed } =
                    &mut self.columns[detail as usize];
                known.resize(position, 0);
                known.push(1);
                match coding(detail) {
                    Coding::Plain => put(values, word),
                    Coding::Relative => put(values, step_to(previous, word)),
                    Coding::Listed => match listed.get(&word) {
                        Some(&number) => put(values, number),
                        None => {
                            listed.insert(word, listed.len() as u64 + 1);
                            put(values, 0);
                            put(values, step_to(previous, word));
                        }
                    },
                }
            },
        );
    }

    /// The values of [`Detail::Code`] that have been pushed since the last block.
    pub fn codes(&self) -> impl Iterator<Item = u64> {
        self.columns[Detail::Code as usize].listed.keys().copied()
    }

    /// Ends a block of `count` records.
    pub fn encode(&mut self, count: usize) {
        let payload = &mut self.block.payload;
        payload.clear();
        self.present.clear();
        for (&detail, columns) in Detail::ALL.iter().zip(&mut self.columns) {
            let Columns { known, values, previous, listed } = columns;
            if known.is_empty() {
                continue;
            }
            known.resize(count, 0);
            self.present.push(detail);
            payload.push(detail as u8);
            self.packer.pack(if known.contains(&0) { known } else { &[] }, payload);
            self.packer.pack(values, payload);
            known.clear();
            values.clear();
            listed.clear();
            *previous = 0;
        }
        self.block.count = count as u32;
    }
}

#[derive(Default)]
pub(crate) struct DetailDecoder {
    known: Vec<u8>,
    values: Vec<u8>,
    words: Vec<Option<u64>>,
    listed: Vec<u64>,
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
            self.unpacker.unpack(&mut payload, count * (1 + MAX_NUMBER), &mut self.values)?;
            if self.known.is_empty() {
                self.known.resize(count, 1);
            }
            if self.known.len() != count {
                return Err(malformed());
            }
            if coding(detail) == Coding::Plain && self.has_a_byte_each() {
                details.column_mut(detail).replace_by_bytes(&self.known, &self.values);
            } else {
                self.read_words(coding(detail)).ok_or_else(malformed)?;
                details.column_mut(detail).replace(&self.words);
            }
        }
        Ok(())
    }

    fn has_a_byte_each(&self) -> bool {
        self.values.is_ascii()
            && self.known.iter().filter(|it| **it != 0).count() == self.values.len()
    }

    fn read_words(&mut self, coding: Coding) -> Option<()> {
        let (mut values, mut previous) = (self.values.as_slice(), 0_u64);
        self.listed.clear();
        self.words.clear();
        self.words.resize(self.known.len(), None);
        for (slot, _) in self.words.iter_mut().zip(&self.known).filter(|(_, known)| **known != 0) {
            *slot = Some(match (coding, take(&mut values)?) {
                (Coding::Plain, word) => word,
                (Coding::Relative, step) => step_by(&mut previous, step),
                (Coding::Listed, 0) => {
                    self.listed.push(step_by(&mut previous, take(&mut values)?));
                    previous
                }
                (Coding::Listed, number) => *self.listed.get(number as usize - 1)?,
            });
        }
        values.is_empty().then_some(())
    }
}
