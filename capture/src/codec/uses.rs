//! A block of uses: one column, with a byte for each of some consecutive records.

use std::io;

use super::columns::{Packer, Unpacker, malformed};
use crate::frame::Encoded;

#[derive(Default)]
pub(crate) struct UseEncoder {
    block: Encoded,
    packer: Packer,
}

impl UseEncoder {
    /// `first` records precede these, of which there is at least one.
    pub fn encode(&mut self, first: u64, uses: &[u8]) -> &Encoded {
        self.block.payload.clear();
        self.packer.pack(uses, &mut self.block.payload);
        self.block.count = uses.len() as u32;
        self.block.start = first;
        self.block.end = first + uses.len() as u64 - 1;
        &self.block
    }
}

#[derive(Default)]
pub(crate) struct UseDecoder {
    uses: Vec<u8>,
    unpacker: Unpacker,
}

impl UseDecoder {
    pub fn decode(&mut self, mut payload: &[u8], count: usize) -> io::Result<&[u8]> {
        self.unpacker.unpack(&mut payload, count, &mut self.uses)?;
        if self.uses.len() == count { Ok(&self.uses) } else { Err(malformed()) }
    }
}
