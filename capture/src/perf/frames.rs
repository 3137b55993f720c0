//! Cuts perf's data into records, and unpacks those that `perf record -z` compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Take};

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::fields::Fields;

const HEADER_SIZE: usize = 8;
const TRACING_DATA: u32 = 66;
const AUXTRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_WITH_SIZE: u32 = 83;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub kind: u32,
    pub misc: u16,
    body_size: usize,
}

impl Header {
    fn parse([a, b, c, d, e, f, g, h]: [u8; HEADER_SIZE]) -> io::Result<Self> {
        let body_size = usize::from(u16::from_le_bytes([g, h])).checked_sub(HEADER_SIZE);
        let body_size = body_size.ok_or_else(|| io::Error::other("a record has no length"))?;
        let (kind, misc) = (u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([e, f]));
        Ok(Self { kind, misc, body_size })
    }
}

pub(super) struct Frames {
    data: BufReader<Take<File>>,
    unpacker: Unpacker,
}

impl Frames {
    pub fn new(data: Take<File>) -> io::Result<Self> {
        let unpacker = Unpacker {
            stream: Decoder::new()?,
            packed: Vec::new(),
            packed_used: 0,
            plain: Vec::new(),
            plain_used: 0,
        };
        Ok(Self { data: BufReader::new(data), unpacker })
    }

    /// Puts the next record's body into `body`.
    pub fn next(&mut self, body: &mut Vec<u8>) -> io::Result<Option<Header>> {
        loop {
            if let Some(header) = self.unpacker.next(body)? {
                return Ok(Some(header));
            }
            if self.data.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let mut header = [0; HEADER_SIZE];
            self.data.read_exact(&mut header).map_err(cut_short)?;
            let header = Header::parse(header)?;
            body.resize(header.body_size, 0);
            self.data.read_exact(body).map_err(cut_short)?;
            let mut fields = Fields(body);
            match header.kind {
                COMPRESSED => self.unpacker.feed(body),
                COMPRESSED_WITH_SIZE => {
                    let packed = fields.word().and_then(|size| fields.0.get(..size as usize));
                    let problem = "a compressed record is shorter than it says";
                    self.unpacker.feed(packed.ok_or_else(|| io::Error::other(problem))?);
                }
                // These two are followed by more than their header counts.
                TRACING_DATA => self.skip(fields.half().map(u64::from))?,
                AUXTRACE => self.skip(fields.word())?,
                _ => return Ok(Some(header)),
            }
        }
    }

    fn skip(&mut self, count: Option<u64>) -> io::Result<()> {
        let skipped = io::copy(&mut (&mut self.data).take(count.unwrap_or(0)), &mut io::sink())?;
        if Some(skipped) == count {
            Ok(())
        } else {
            Err(cut_short(io::ErrorKind::UnexpectedEof.into()))
        }
    }
}

pub(super) fn cut_short(cause: io::Error) -> io::Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it is cut short"),
        _ => cause,
    }
}

/// All compressed records are one zstd stream, and a record in it may span two of them.
struct Unpacker {
    stream: Decoder<'static>,
    packed: Vec<u8>,
    packed_used: usize,
    plain: Vec<u8>,
    plain_used: usize,
}

impl Unpacker {
    fn feed(&mut self, packed: &[u8]) {
        packed.clone_into(&mut self.packed);
        self.packed_used = 0;
    }

    fn next(&mut self, body: &mut Vec<u8>) -> io::Result<Option<Header>> {
        while !self.packed.is_empty() {
            if let Some((&header, rest)) = self.plain[self.plain_used..].split_first_chunk() {
                let header = Header::parse(header)?;
                if let Some(whole) = rest.get(..header.body_size) {
                    whole.clone_into(body);
                    self.plain_used += HEADER_SIZE + whole.len();
                    return Ok(Some(header));
                }
            }
            self.unpack_some()?;
        }
        Ok(None)
    }

    /// Leaves `packed` empty once it gives no more.
    fn unpack_some(&mut self) -> io::Result<()> {
        self.plain.drain(..std::mem::take(&mut self.plain_used));
        self.plain.reserve(1 << 17);
        let had = self.plain.len();
        let mut input = InBuffer::around(&self.packed[self.packed_used..]);
        self.stream.run(&mut input, &mut OutBuffer::around_pos(&mut self.plain, had))?;
        self.packed_used += input.pos();
        if input.pos() == 0 && self.plain.len() == had {
            self.packed.clear();
        }
        Ok(())
    }
}
