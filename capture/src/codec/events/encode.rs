//! Takes events apart into columns.

use std::io;

use hmtt_protocol::PhysAddr;
use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};

use super::layout::{
    Columns, HAS_MARK, HAS_NEW_THREAD, HAS_SPAN, Recent, SLOTS, STEP_BYTES, Slot, kind,
};
use crate::codec::columns::{Packer, store};
use crate::codec::numbers::{put, put_all, step_to};
use crate::frame::{Encoded, MAX_PAYLOAD};

const BLOCK_EVENTS: usize = 1 << 13;
/// Of the events that are stored whole. The others cannot add up to as much.
const BLOCK_BYTES: usize = 1 << 20;
const MAX_EVENT: usize = MAX_PAYLOAD / 2;

pub(crate) struct EventEncoder {
    columns: Columns<Vec<u8>>,
    recent: Recent,
    earliest: u64,
    latest: u64,
    packer: Packer,
    block: Encoded,
}

impl EventEncoder {
    /// `level` is zstd's.
    pub fn new(level: i32) -> Self {
        let (columns, recent, block) = Default::default();
        Self { columns, recent, earliest: u64::MAX, latest: 0, packer: Packer::at(level), block }
    }

    /// Takes events from the front until the block is full.
    pub fn fill(&mut self, events: &mut &[Event]) -> io::Result<()> {
        while !self.is_full()
            && let Some(event) = events.split_off_first()
        {
            let slot = &mut self.recent.slots[event.tid as usize % SLOTS];
            match put_fields(&event.body, slot, &mut self.columns.fields) {
                Some((kind, address)) => self.put_rest(event, kind, address),
                None => self.put_whole(event)?,
            }
            self.recent.time = event.time;
            self.earliest = self.earliest.min(event.time.0);
            self.latest = self.latest.max(event.time.0);
        }
        Ok(())
    }

    #[inline(always)]
    fn put_rest(&mut self, event: &Event, kind: u8, address: u64) {
        let Columns { forms, threads, times, addresses, heads, .. } = &mut self.columns;
        let number = event.tid as usize % SLOTS;
        let slot = &mut self.recent.slots[number];
        let is_usual = (slot.pid, slot.tid, event.span.0) == (event.pid, event.tid, 0);
        let flags = if is_usual && event.mark.is_none() { 0 } else { put_head(event, slot, heads) };
        threads.push(number as u8 | flags);
        put(times, event.time.0.wrapping_sub(self.recent.time.0));

        // Addresses jump at random, so their length must not take a branch.
        let step = step_to(&mut slot.address, address);
        let length = (u64::BITS - step.leading_zeros()).div_ceil(8).min(7) as usize;
        let end = addresses.len() + STEP_BYTES[length];
        addresses.extend_from_slice(&step.to_le_bytes());
        addresses.truncate(end);
        forms.push(kind | (length as u8) << kind::BITS);
    }

    #[inline(never)]
    fn put_whole(&mut self, event: &Event) -> io::Result<()> {
        let Columns { forms, others, .. } = &mut self.columns;
        let before = others.len();
        let outcome = match event.encode(self.recent.time, others) {
            Err(cause) => Err(io::Error::other(cause)),
            Ok(()) if others.len() - before > MAX_EVENT => {
                Err(io::Error::other("an event is larger than 4 MiB"))
            }
            Ok(()) => Ok(()),
        };
        outcome.inspect(|()| forms.push(kind::OTHER)).inspect_err(|_| others.truncate(before))
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.columns.forms.len() >= BLOCK_EVENTS || self.columns.others.len() >= BLOCK_BYTES
    }

    /// Ends the block. `None` if it is empty.
    pub fn take(&mut self) -> Option<&Encoded> {
        if self.columns.forms.is_empty() {
            return None;
        }
        self.block.count = self.columns.forms.len() as u32;
        self.block.start = std::mem::replace(&mut self.earliest, u64::MAX);
        self.block.end = std::mem::take(&mut self.latest);
        self.block.payload.clear();
        // Times are mostly noise. Compressing them would take as long as all the other columns.
        let [times, others @ ..] = self.columns.in_order();
        store(times, &mut self.block.payload);
        times.clear();
        for column in others {
            self.packer.pack(column, &mut self.block.payload);
            column.clear();
        }
        self.recent = Recent::default();
        Some(&self.block)
    }
}

/// Returns the kind and the address; or `None`, with nothing written, for an event to store whole.
///
/// The patterns name every field, so that a new one cannot be left out by mistake.
#[inline(always)]
fn put_fields(body: &Body, slot: &mut Slot, fields: &mut Vec<u8>) -> Option<(u8, u64)> {
    let is_frame = |paddr: PhysAddr| paddr.page_offset() == 0;
    Some(match *body {
        Body::Program(ProgramEvent::Alloc { vaddr, size, stack, allocator }) => {
            put(fields, size);
            put(fields, stack.0.into());
            (kind::ALLOC + allocator as u8, vaddr.0)
        }
        Body::Program(ProgramEvent::Free { vaddr, size: 0, allocator }) => {
            (kind::FREE + allocator as u8, vaddr.0)
        }
        Body::Program(ProgramEvent::Lock { vaddr, kind, wait_ns, holder, stack }) => {
            let holder = holder.map_or(0, |tid| u64::from(tid) + 1);
            put_all(fields, [kind as u64, wait_ns, holder, stack.0.into()]);
            (kind::LOCK, vaddr.0)
        }
        Body::Program(ProgramEvent::Unlock { vaddr }) => (kind::UNLOCK, vaddr.0),
        Body::Program(ProgramEvent::FunctionEnter { function }) => {
            put(fields, function.0.into());
            (kind::FUNCTION_ENTER, slot.address)
        }
        Body::Program(ProgramEvent::FunctionExit) => (kind::FUNCTION_EXIT, slot.address),
        Body::Kernel(KernelEvent::Map { space, vaddr, paddr, size, huge, origin })
            if is_frame(paddr) =>
        {
            let frame = step_to(&mut slot.frame, paddr.frame().0);
            put_all(fields, [space.0.into(), frame, size, 2 * origin as u64 + u64::from(huge)]);
            (kind::MAP, vaddr.0)
        }
        Body::Kernel(KernelEvent::Unmap { space, vaddr, paddr, size }) if is_frame(paddr) => {
            put_all(fields, [space.0.into(), step_to(&mut slot.frame, paddr.frame().0), size]);
            (kind::UNMAP, vaddr.0)
        }
        Body::Kernel(KernelEvent::Switch { cpu, space }) => {
            put_all(fields, [cpu.into(), space.map_or(0, |space| u64::from(space.0) + 1)]);
            (kind::SWITCH, slot.address)
        }
        _ => return None,
    })
}

/// Returns the flags that say what it has written.
#[inline(never)]
fn put_head(event: &Event, slot: &mut Slot, heads: &mut Vec<u8>) -> u8 {
    let Event { pid, tid, span, mark, time: _, body: _ } = *event;
    let mut flags = 0;
    if (slot.pid, slot.tid) != (pid, tid) {
        flags |= HAS_NEW_THREAD;
        (slot.pid, slot.tid) = (pid, tid);
        put_all(heads, [pid.into(), tid.into()]);
    }
    if span.0 != 0 {
        flags |= HAS_SPAN;
        put(heads, span.0);
    }
    if let Some(mark) = mark {
        flags |= HAS_MARK;
        put_all(heads, [mark.stream.into(), step_to(&mut slot.sequence, mark.sequence)]);
    }
    flags
}
