//! A payload as a row of byte columns, each compressed if that pays.

use std::io;

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

/// Marks the length of a column that is a zstd frame.
const COMPRESSED: u32 = 1 << 31;

pub(super) struct Packer(CCtx<'static>);

impl Default for Packer {
    fn default() -> Self {
        Self::at(1)
    }
}

impl Packer {
    /// `level` is zstd's.
    pub fn at(level: i32) -> Self {
        let mut context = CCtx::create();
        // Short matches cost the decoder more time than they save space.
        for parameter in [CParameter::CompressionLevel(level), CParameter::MinMatch(7)] {
            context.set_parameter(parameter).expect("the parameters are in range");
        }
        Self(context)
    }

    pub fn pack(&mut self, column: &[u8], payload: &mut Vec<u8>) {
        let start = payload.len() + size_of::<u32>();
        payload.resize(start + column.len(), 0);
        let room = &mut payload[start..][..column.len() - column.len() / 32];
        let length = match self.0.compress2(room, column) {
            Ok(length) => {
                payload.truncate(start + length);
                length as u32 | COMPRESSED
            }
            Err(_) => {
                payload[start..].copy_from_slice(column);
                column.len() as u32
            }
        };
        payload[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
    }
}

/// For a column that is not worth the time.
pub(super) fn store(column: &[u8], payload: &mut Vec<u8>) {
    payload.extend((column.len() as u32).to_le_bytes());
    payload.extend_from_slice(column);
}

#[derive(Default)]
pub(super) struct Unpacker(DCtx<'static>);

impl Unpacker {
    /// Takes the next column from `payload`. It holds at most `limit` bytes.
    pub fn unpack(
        &mut self,
        payload: &mut &[u8],
        limit: usize,
        column: &mut Vec<u8>,
    ) -> io::Result<()> {
        let (stored, is_compressed) = take(payload)?;
        column.clear();
        if !is_compressed {
            column.extend_from_slice(stored);
        } else {
            column.reserve(limit);
            let name = |code| io::Error::other(zstd_safe::get_error_name(code));
            self.0.decompress(column, stored).map_err(name)?;
        }
        Ok(())
    }
}

/// The next column as it is stored, and whether it is compressed.
fn take<'a>(payload: &mut &'a [u8]) -> io::Result<(&'a [u8], bool)> {
    let (length, rest) = payload.split_first_chunk().ok_or_else(malformed)?;
    let length = u32::from_le_bytes(*length);
    *payload = rest;
    let stored = payload.split_off(..(length & !COMPRESSED) as usize).ok_or_else(malformed)?;
    Ok((stored, length & COMPRESSED != 0))
}

pub(super) fn skip(payload: &mut &[u8]) -> io::Result<()> {
    take(payload).map(drop)
}

pub(super) fn malformed() -> io::Error {
    io::Error::other("its columns do not fit together")
}
