//! What a code object says: whose it is, its names, and the line of an instruction.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::{ptr, slice};

use hmtt_protocol::Authorship;
use hmtt_ring_abi::MAX_TEXT;

use super::layout::{BYTES, FILE, FUNCTION, LENGTH, LINE_TABLE, Layout, STRING_STATE, read};

const SLOT_BITS: u32 = 11;
/// A slot has, from its lowest bit: a [`Role`], the rest of an address, and a count.
const ROLE: u64 = 7;
const ADDRESS: u64 = (1 << 47) - 1 - ROLE;
const COUNT_SHIFT: u32 = 47;

/// For a hash of addresses: the code object that was last seen, and how many have ended.
static SLOTS: [AtomicU64; 1 << SLOT_BITS] = [const { AtomicU64::new(0) }; _];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The interpreter's own, which no traceback shows.
    Hidden,
    Library,
    /// It has no file, and may be the user's.
    Text,
    User,
}

/// A code object that a frame of this thread keeps alive.
#[derive(Clone, Copy)]
pub struct Code {
    address: usize,
    layout: &'static Layout,
}

enum Text<'a> {
    Narrow(&'a [u8]),
    Medium(&'a [u16]),
    Wide(&'a [u32]),
}

#[inline(always)]
fn slot(object: usize) -> &'static AtomicU64 {
    &SLOTS[object.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOT_BITS)]
}

pub fn forget(object: usize) {
    let next = |old: u64| Some(((old >> COUNT_SHIFT) + 1) << COUNT_SHIFT);
    _ = slot(object).fetch_update(Relaxed, Relaxed, next);
}

impl Code {
    /// # Safety
    /// `address` must be a code object of this layout that outlives the result.
    #[inline(always)]
    pub unsafe fn at(address: usize, layout: &'static Layout) -> Self {
        Self { address, layout }
    }

    /// With bits above any address that tell it from the objects that lay there before.
    #[inline(always)]
    pub fn role(self) -> (Role, u64) {
        let mut known = slot(self.address).load(Relaxed);
        if known & ADDRESS != self.address as u64 {
            known = self.enter(known);
        }
        let role = match known & 3 {
            0 => Role::Hidden,
            1 => Role::Library,
            2 => Role::Text,
            _ => Role::User,
        };
        (role, known & !(ADDRESS | ROLE))
    }

    #[cold]
    #[inline(never)]
    fn enter(self, old: u64) -> u64 {
        let authorship = match self.text(FILE) {
            Text::Narrow(path) => Authorship::of(path),
            Text::Medium(path) => Authorship::of(path),
            Text::Wide(path) => Authorship::of(path),
        };
        let role = match authorship {
            _ if self.first_line() <= 0 => Role::Hidden,
            Authorship::User => Role::User,
            Authorship::Text => Role::Text,
            Authorship::Package | Authorship::Standard => Role::Library,
        };
        let new = old & !(ADDRESS | ROLE) | self.address as u64 | role as u64;
        // Another thread may have counted an end meanwhile.
        _ = slot(self.address).compare_exchange(old, new, Relaxed, Relaxed);
        new
    }

    fn first_line(self) -> i32 {
        // SAFETY: it is a field of the object.
        unsafe { read(self.address, self.layout.first_line) }
    }

    fn text(&self, field: usize) -> Text<'_> {
        const IS_COMPACT: u8 = 1 << 5;
        const IS_ASCII: u8 = 1 << 6;
        // SAFETY: the field is a string, which never changes. A compact one has its letters behind it.
        unsafe {
            let string = read::<usize>(self.address, field);
            let (state, length) = (read::<u8>(string, STRING_STATE), read(string, LENGTH));
            let header =
                if state & IS_ASCII != 0 { self.layout.ascii } else { self.layout.letters };
            let start = ptr::with_exposed_provenance::<u8>(string + header);
            match state >> 2 & 7 {
                _ if state & IS_COMPACT == 0 => Text::Narrow(b"<unknown>"),
                1 => Text::Narrow(slice::from_raw_parts(start, length)),
                2 => Text::Medium(slice::from_raw_parts(start.cast(), length)),
                _ => Text::Wide(slice::from_raw_parts(start.cast(), length)),
            }
        }
    }

    pub fn function(self, room: &mut [u8; MAX_TEXT]) -> &[u8] {
        self.text(FUNCTION).encode(room)
    }

    pub fn file(self, room: &mut [u8; MAX_TEXT]) -> &[u8] {
        Some(self.text(FILE).encode(room)).filter(|it| !it.is_empty()).unwrap_or(b"<unknown>")
    }

    /// An instruction without a line of its own gets that of the last before it.
    pub fn line(self, instruction: usize) -> u32 {
        // SAFETY: the field is a `bytes`, which never changes.
        let table = unsafe {
            let table = read::<usize>(self.address, LINE_TABLE);
            slice::from_raw_parts(ptr::with_exposed_provenance(table + BYTES), read(table, LENGTH))
        };
        let index = instruction.saturating_sub(self.address + self.layout.instructions) / 2;
        let (mut line, mut end) = (self.first_line(), 0);
        // Only an entry's first byte has the top bit. It gives a form, and a number of instructions.
        for entry in table.chunk_by(|_: &u8, next| next & 0x80 == 0) {
            line = line.wrapping_add(match entry[0] >> 3 & 15 {
                form @ 10..=12 => i32::from(form) - 10,
                13 | 14 => signed_number(&entry[1..]),
                _ => 0,
            });
            end += usize::from(entry[0] & 7) + 1;
            if index < end {
                break;
            }
        }
        line.max(1) as u32
    }
}

/// Six bits a byte, the lowest first, and a seventh that says more follow. The lowest is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 64 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rfold(0_u32, |all, byte| all << 6 | u32::from(byte & 63));
    if number & 1 == 0 { (number >> 1) as i32 } else { -((number >> 1) as i32) }
}

impl Text<'_> {
    /// In UTF-8, as much of its end as fits.
    fn encode(self, room: &mut [u8; MAX_TEXT]) -> &[u8] {
        fn from_the_end<T: Copy + Into<u32>>(letters: &[T], room: &mut [u8]) -> usize {
            let mut start = room.len();
            for &letter in letters.iter().rev() {
                let letter = char::from_u32(letter.into()).unwrap_or(char::REPLACEMENT_CHARACTER);
                let Some(before) = start.checked_sub(letter.len_utf8()) else { break };
                start = before;
                letter.encode_utf8(&mut room[start..]);
            }
            start
        }
        let start = match self {
            Self::Narrow(letters) => from_the_end(letters, room),
            Self::Medium(letters) => from_the_end(letters, room),
            Self::Wide(letters) => from_the_end(letters, room),
        };
        &room[start..]
    }
}
