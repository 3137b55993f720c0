//! Puts events together from their columns.

use std::io;

use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent, StackId};
use hmtt_protocol::{Frame, Mark, Nanos, SpaceId, VirtAddr};

use super::layout::{
    ALLOCATORS, Columns, HAS_MARK, HAS_NEW_THREAD, HAS_SPAN, LOCK_KINDS, ORIGINS, Recent, SLOTS,
    STEP_BYTES, Slot, kind,
};
use super::rows::{RowDecoder, unreadable};
use crate::codec::columns::{Unpacker, malformed};
use crate::codec::numbers::{MAX_NUMBER, step_by, take};
use crate::frame::MAX_PAYLOAD;

/// The first format whose events are in columns.
const FIRST_VERSION: u64 = 3;
/// The most numbers that one event has in a column.
const MAX_NUMBERS: usize = 5;

#[derive(Default)]
pub(crate) struct EventDecoder {
    columns: Columns<Vec<u8>>,
    unpacker: Unpacker,
    rows: RowDecoder,
}

impl EventDecoder {
    /// `version` is the capture's.
    pub fn decode(
        &mut self,
        mut payload: &[u8],
        count: u32,
        version: u64,
        events: &mut Vec<Event>,
    ) -> io::Result<()> {
        events.clear();
        if version < FIRST_VERSION {
            return self.rows.decode(payload, count, version, events);
        }
        let [numbers @ .., others] = self.columns.in_order();
        for column in numbers {
            self.unpacker.unpack(
                &mut payload,
                count as usize * MAX_NUMBERS * MAX_NUMBER,
                column,
            )?;
        }
        self.unpacker.unpack(&mut payload, MAX_PAYLOAD, others)?;
        let [times, forms, threads, addresses, fields, heads, others] =
            self.columns.in_order().map(|column| column.as_slice());
        if forms.len() != count as usize {
            return Err(malformed());
        }
        let mut rest = Columns { forms: &[][..], threads, times, addresses, fields, heads, others };
        let mut recent = Recent::default();
        events.reserve(forms.len());
        for &form in forms {
            recent.time = if form == kind::OTHER {
                events
                    .push_mut(Event::decode(&mut rest.others, recent.time).map_err(unreadable)?)
                    .time
            } else {
                events
                    .push_mut(take_event(form, &mut rest, &mut recent).ok_or_else(malformed)?)
                    .time
            };
        }
        let is_used_up = rest.in_order().iter().all(|column| column.is_empty());
        if is_used_up { Ok(()) } else { Err(malformed()) }
    }
}

#[inline(always)]
fn take_event(form: u8, rest: &mut Columns<&[u8]>, recent: &mut Recent) -> Option<Event> {
    let thread = *rest.threads.split_off_first()?;
    let (slot, heads) = (&mut recent.slots[usize::from(thread) % SLOTS], &mut rest.heads);
    if thread & HAS_NEW_THREAD != 0 {
        (slot.pid, slot.tid) = (narrow(heads)?, narrow(heads)?);
    }
    let span = Nanos(if thread & HAS_SPAN != 0 { take(heads)? } else { 0 });
    let mut mark = None;
    if thread & HAS_MARK != 0 {
        let stream = narrow(heads)?;
        mark = Some(Mark { stream, sequence: step_by(&mut slot.sequence, take(heads)?) });
    }
    let time = Nanos(recent.time.0.wrapping_add(take(&mut rest.times)?));
    let step = take_step(&mut rest.addresses, STEP_BYTES[usize::from(form >> kind::BITS)])?;
    let vaddr = VirtAddr(step_by(&mut slot.address, step));
    let body = take_body(form % (1 << kind::BITS), vaddr, slot, &mut rest.fields)?;
    Some(Event { time, span, pid: slot.pid, tid: slot.tid, mark, body })
}

#[inline(always)]
fn take_step(addresses: &mut &[u8], length: usize) -> Option<u64> {
    let word = match addresses.first_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => addresses.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    addresses.split_off(..length)?;
    Some(word & ((1_u128 << (8 * length)) - 1) as u64)
}

#[inline(always)]
fn take_body(kind: u8, vaddr: VirtAddr, slot: &mut Slot, fields: &mut &[u8]) -> Option<Body> {
    let allocator = |first: u8| ALLOCATORS[usize::from(kind - first)];
    Some(match kind {
        kind::ALLOC..kind::FREE => {
            let (size, stack) = (take(fields)?, StackId(narrow(fields)?));
            let allocator = allocator(kind::ALLOC);
            Body::Program(ProgramEvent::Alloc { vaddr, size, stack, allocator })
        }
        kind::FREE..kind::MAP => {
            Body::Program(ProgramEvent::Free { vaddr, size: 0, allocator: allocator(kind::FREE) })
        }
        kind::MAP | kind::UNMAP => {
            let space = SpaceId(narrow(fields)?);
            let paddr = Frame(step_by(&mut slot.frame, take(fields)?)).start();
            let size = take(fields)?;
            if kind == kind::UNMAP {
                return Some(Body::Kernel(KernelEvent::Unmap { space, vaddr, paddr, size }));
            }
            let manner: usize = narrow(fields)?;
            let (origin, huge) = (*ORIGINS.get(manner / 2)?, manner % 2 == 1);
            Body::Kernel(KernelEvent::Map { space, vaddr, paddr, size, huge, origin })
        }
        kind::LOCK => {
            let (kind, wait_ns) = (*LOCK_KINDS.get(narrow::<usize>(fields)?)?, take(fields)?);
            let (holder, stack) = (optional(fields)?, StackId(narrow(fields)?));
            Body::Program(ProgramEvent::Lock { vaddr, kind, wait_ns, holder, stack })
        }
        kind::UNLOCK => Body::Program(ProgramEvent::Unlock { vaddr }),
        kind::FUNCTION_ENTER => {
            Body::Program(ProgramEvent::FunctionEnter { function: StackId(narrow(fields)?) })
        }
        kind::FUNCTION_EXIT => Body::Program(ProgramEvent::FunctionExit),
        kind::SWITCH => {
            let (cpu, space) = (narrow(fields)?, optional(fields)?.map(SpaceId));
            Body::Kernel(KernelEvent::Switch { cpu, space })
        }
        _ => return None,
    })
}

#[inline(always)]
fn narrow<T: TryFrom<u64>>(column: &mut &[u8]) -> Option<T> {
    take(column)?.try_into().ok()
}

/// Stored as one more, with 0 for none.
#[inline(always)]
fn optional(column: &mut &[u8]) -> Option<Option<u32>> {
    take(column)?.checked_sub(1).map(u32::try_from).transpose().ok()
}
