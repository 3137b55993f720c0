//! A quicker way to decode the allocs and frees that make up most of a large capture. A test holds
//! it equal to the general one.

use super::envelope::{Body, Event};
use super::ids::StackId;
use super::program::{Allocator, ProgramEvent};
use crate::{Mark, Nanos, VirtAddr};

const ALLOC: [u8; 2] = [1, 2];
const FREE: [u8; 2] = [1, 3];

impl Event {
    /// Like `decode`, if the next event is an alloc or a free with all its fields. Otherwise it
    /// takes nothing.
    #[inline(always)]
    pub fn decode_heap(bytes: &mut &[u8], since: Nanos) -> Option<Self> {
        let mut rest = *bytes;
        let length = number(&mut rest)?.try_into().ok()?;
        let mut own = rest.split_off(..length)?;
        let event = Self::decode_heap_format_1(&mut own, since)?;
        *bytes = rest;
        Some(event)
    }

    /// The same for `decode_format_1`.
    #[inline(always)]
    pub fn decode_heap_format_1(bytes: &mut &[u8], since: Nanos) -> Option<Self> {
        let rest = &mut &bytes[..];
        let time = Nanos(since.0.wrapping_add(number(rest)?));
        let span = Nanos(number(rest)?);
        let pid = number(rest)?.try_into().ok()?;
        let tid = number(rest)?.try_into().ok()?;
        let mark = match rest.split_off_first()? {
            0 => None,
            1 => Some(Mark { stream: number(rest)?.try_into().ok()?, sequence: number(rest)? }),
            _ => return None,
        };
        let kind = rest.split_off(..2).filter(|&kind| kind == ALLOC || kind == FREE)?;
        let (vaddr, size) = (VirtAddr(number(rest)?), number(rest)?);
        let body = if kind == ALLOC {
            let stack = StackId(number(rest)?.try_into().ok()?);
            ProgramEvent::Alloc { vaddr, size, stack, allocator: allocator(rest)? }
        } else {
            ProgramEvent::Free { vaddr, size, allocator: allocator(rest)? }
        };
        *bytes = rest;
        Some(Self { time, span, pid, tid, mark, body: Body::Program(body) })
    }
}

#[inline(always)]
fn allocator(bytes: &mut &[u8]) -> Option<Allocator> {
    let all = [Allocator::Heap, Allocator::Mmap, Allocator::Pool];
    all.get(usize::from(*bytes.split_off_first()?)).copied()
}

/// Seven bits a byte. Numbers of 2⁶³ and more are left to postcard.
#[inline(always)]
fn number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for position in 0..9 {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << (7 * position);
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
