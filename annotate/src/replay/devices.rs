//! The DMA buffers that devices have, and the last that they gave back.

use std::ops::Range;

use hmtt_protocol::event::{DmaAction, DmaDirection};
use hmtt_protocol::{Cycles, Frame, Op, PAGE_SIZE, PhysAddr};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::lines::{Line, Lines, offsets_in};

/// A buffer whose end was lost must not pile up.
const MOST_IN_A_FRAME: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    pub start: PhysAddr,
    pub end: PhysAddr,
    pub device: u32,
    pub direction: DmaDirection,
    /// The CPU and the device share it. A streaming buffer belongs to one of them at a time.
    pub is_coherent: bool,
    /// When it was mapped, unless that was before the capture; and unmapped, if it has been.
    pub since: Option<Cycles>,
    pub until: Option<Cycles>,
    /// Of a streaming buffer: whether the device has the line that was asked about, or had the
    /// first line when the buffer was unmapped.
    pub is_with_device: bool,
}

impl Buffer {
    /// Whether the device, and not a CPU, makes this access to it.
    pub fn is_transfer(&self, op: Op) -> bool {
        let against =
            if op == Op::Read { DmaDirection::FromDevice } else { DmaDirection::ToDevice };
        !self.is_coherent && self.is_with_device && self.direction != against
    }

    fn addresses(&self) -> Range<u64> {
        self.start.0..self.end.0
    }

    pub(super) fn frames(&self) -> impl Iterator<Item = Frame> + use<> {
        (self.start.frame().0..self.end.0.div_ceil(PAGE_SIZE)).map(Frame)
    }
}

/// The part of a buffer that lies in one frame.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Part {
    buffer: Buffer,
    lines: Lines,
    with_device: Lines,
}

impl Part {
    fn at(&self, line: Line) -> Buffer {
        Buffer { is_with_device: self.with_device.contains(line), ..self.buffer }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Devices {
    /// The newest first.
    mapped: FxHashMap<Frame, Vec<Part>>,
    /// Until the addresses are mapped again, so there are no more than memory holds.
    returned: RangeMap<u64, Buffer>,
}

impl Devices {
    pub fn len(&self) -> usize {
        self.mapped.len() + self.returned.len()
    }

    pub fn has_buffers_in(&self, frame: Frame) -> bool {
        self.mapped.contains_key(&frame)
    }

    /// Those that hold any of the address's line.
    pub fn buffers_at(&self, address: PhysAddr) -> impl Iterator<Item = Buffer> {
        let (parts, line) = (self.mapped.get(&address.frame()), Line::at(address.0));
        let parts = parts.into_iter().flatten().filter(move |part| part.lines.contains(line));
        parts.map(move |part| part.at(line))
    }

    pub fn buffers_of(&self, device: u32) -> Vec<Buffer> {
        let parts = self.mapped.iter().flat_map(|(frame, parts)| {
            parts.iter().filter(move |part| part.buffer.start.frame() == *frame)
        });
        let own = parts.filter(|part| part.buffer.device == device);
        let mut buffers: Vec<_> = own.map(|part| part.at(Line::at(part.buffer.start.0))).collect();
        buffers.sort_by_key(|buffer| buffer.start);
        buffers
    }

    pub fn returned_buffer(&self, address: PhysAddr) -> Option<Buffer> {
        self.returned.get(&address.0).copied()
    }

    /// `named` is the buffer, or the part of one, that the event of the time `now` names.
    pub fn apply(&mut self, action: DmaAction, named: Buffer, now: Cycles) {
        let mut first = None;
        for frame in named.frames() {
            let lines = Lines::touching(offsets_in(frame.start().0, &named.addresses()));
            let parts = self.mapped.entry(frame).or_default();
            let is_meant = |part: &Part| {
                (part.buffer.device, part.buffer.is_coherent) == (named.device, named.is_coherent)
                    && !(part.lines & lines).is_empty()
            };
            match action {
                DmaAction::Map | DmaAction::AllocCoherent => {
                    let buffer = Buffer { since: Some(now), ..named };
                    parts.truncate(MOST_IN_A_FRAME);
                    parts.insert(0, Part { buffer, lines, with_device: lines });
                }
                DmaAction::Unmap | DmaAction::FreeCoherent => {
                    let exact = parts.iter().position(|it| is_meant(it) && it.lines == lines);
                    let position = exact.or_else(|| parts.iter().position(is_meant));
                    let ended = position.map(|position| parts.remove(position));
                    first = first.or(ended.map(|part| part.at(Line::at(named.start.0))));
                }
                DmaAction::SyncForCpu | DmaAction::SyncForDevice => {
                    let given =
                        if action == DmaAction::SyncForDevice { lines } else { Lines::NONE };
                    for part in parts.iter_mut().filter(|part| is_meant(part)) {
                        part.with_device = part.with_device.without(lines) | given;
                    }
                }
            }
            if parts.is_empty() {
                self.mapped.remove(&frame);
            }
        }
        match action {
            DmaAction::Map | DmaAction::AllocCoherent => self.returned.remove(named.addresses()),
            DmaAction::Unmap | DmaAction::FreeCoherent => {
                let Buffer { since, is_with_device, .. } = first.unwrap_or(named);
                let buffer = Buffer { since, until: Some(now), is_with_device, ..named };
                self.returned.insert(named.addresses(), buffer);
            }
            DmaAction::SyncForCpu | DmaAction::SyncForDevice => {}
        }
    }
}
