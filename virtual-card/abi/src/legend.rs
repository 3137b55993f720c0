//! What the numbers of a [`Truth`](crate::Truth) stand for.

use serde::{Deserialize, Serialize};

/// The first byte of a piece. No record's words begin with it.
const MARK: u8 = 0x7f;
const PIECE: usize = 16;

/// Each kind but `Owner` is numbered from 0, in order. One may come after the records that need it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Definition {
    /// A zero byte, which fills a piece.
    Nothing,
    /// `life` is how many address spaces the pid had before, as after `exec`.
    Process {
        pid: u32,
        life: u32,
    },
    /// One without a `pid` is a thread of the kernel's, or has given up its memory.
    Thread {
        tid: u32,
        pid: Option<u32>,
    },
    /// The process has had the frame at this page, in this use of it. A frame that is not anonymous is
    /// the kernel's as well, as the page cache is. It has no page if the kernel has taken it away.
    Owner {
        frame: u32,
        process: u32,
        page: Option<u64>,
        is_anonymous: bool,
    },
    /// Return addresses, the innermost first. Only their places in their pages, which no loader changes.
    Calls(Vec<u16>),
    Object {
        start: u64,
        size: u64,
        calls: u32,
    },
    /// The objects that share a line.
    Line(Vec<u32>),
}

impl Definition {
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        *bytes = postcard::to_extend(self, std::mem::take(bytes)).expect("a vector takes anything");
    }

    /// `bytes` are whole definitions.
    pub fn pieces(bytes: &[u8]) -> impl Iterator<Item = [u64; 2]> {
        bytes.chunks(PIECE - 1).map(|part| {
            let mut piece = [0; PIECE];
            piece[0] = MARK;
            piece[1..=part.len()].copy_from_slice(part);
            let whole = u128::from_le_bytes(piece);
            [whole as u64, (whole >> 64) as u64]
        })
    }

    /// `None` for the words of a record.
    pub fn bytes_of([low, high]: [u64; 2]) -> Option<[u8; PIECE - 1]> {
        let [mark, bytes @ ..] = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
        (mark == MARK).then_some(bytes)
    }

    /// Up to the first that is cut short.
    pub fn all_in(mut bytes: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let definition;
            (definition, bytes) = postcard::take_from_bytes(bytes).ok()?;
            Some(definition)
        })
    }
}
