//! Where a function's variables lie, as far as that is a register or a place near where one points.

use std::ops::Range;

use gimli::constants::*;
use gimli::{Expression, Operation};
use iced_x86::Register;
use rustc_hash::FxHashMap;

use super::frames::{Base, Frames};
use super::units::{Die, Entry, Link, Unit};
use crate::debug_info::Reader;

/// By DWARF's numbers.
const REGISTERS: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};

/// Where a variable lies, or a piece of it, while the function is in `code`.
pub struct Local {
    pub code: Range<u64>,
    pub variable: Link,
    /// The bytes of the variable that this is about.
    pub piece: Range<u64>,
    /// Added to the register, it gives the piece's value, or with `is_in_memory` its address.
    pub distance: i64,
    pub is_in_memory: bool,
}

pub struct Locals {
    by_register: FxHashMap<Register, Vec<Local>>,
    /// What the places on the stack count from, in order.
    frame: Vec<Base>,
}

impl Locals {
    pub fn new(function: &Die, stretches: &[Range<u64>], frames: &Frames) -> Self {
        let base = function.value(DW_AT_frame_base).and_then(|it| it.exprloc_value());
        let frame =
            match base.and_then(|it| it.operations(function.unit.get().encoding()).next().ok()?) {
                Some(Operation::Register { register }) => vec![(0..u64::MAX, register, 0)],
                Some(Operation::CallFrameCFA) => {
                    stretches.iter().flat_map(|it| frames.bases_from(it.start)).collect()
                }
                _ => Vec::new(),
            };
        Self { by_register: FxHashMap::default(), frame }
    }

    pub fn at(&self, address: u64, register: Register) -> impl Iterator<Item = &Local> {
        self.by_register
            .get(&register)
            .into_iter()
            .flatten()
            .filter(move |it| it.code.contains(&address))
    }

    pub fn add(&mut self, unit: &Unit, variable: &Entry, scope: &[Range<u64>]) {
        for (code, location) in locations(unit, variable, scope) {
            let mut steps = location.operations(unit.get().encoding());
            let (mut own, mut start) = (Vec::new(), 0_u64);
            while start != u64::MAX {
                let end = match steps.next() {
                    Ok(Some(Operation::Piece { size_in_bits, bit_offset: None })) => {
                        start.saturating_add(size_in_bits / 8)
                    }
                    Ok(Some(Operation::Piece { .. })) | Err(_) => break,
                    Ok(Some(step)) => {
                        own.push(step);
                        continue;
                    }
                    Ok(None) => u64::MAX,
                };
                self.add_piece(&own, &code, Link(unit.id, variable.offset), start..end);
                own.clear();
                start = end;
            }
        }
    }

    fn add_piece(
        &mut self,
        steps: &[Operation<Reader>],
        code: &Range<u64>,
        variable: Link,
        piece: Range<u64>,
    ) {
        let mut add = |code, register: gimli::Register, distance, is_in_memory| {
            if let Some(&register) = REGISTERS.get(usize::from(register.0)) {
                let local = Local { code, variable, piece: piece.clone(), distance, is_in_memory };
                self.by_register.entry(register).or_default().push(local);
            }
        };
        let is_in_memory = steps.len() == 1;
        match *steps {
            [Operation::Register { register }] => add(code.clone(), register, 0, false),
            [Operation::RegisterOffset { register, offset, .. }]
            | [Operation::RegisterOffset { register, offset, .. }, Operation::StackValue] => {
                add(code.clone(), register, offset, is_in_memory);
            }
            [Operation::FrameOffset { offset }]
            | [Operation::FrameOffset { offset }, Operation::StackValue] => {
                let later =
                    &self.frame[self.frame.partition_point(|(own, ..)| own.end <= code.start)..];
                for (own, register, base) in
                    later.iter().take_while(|(own, ..)| own.start < code.end)
                {
                    let both = own.start.max(code.start)..own.end.min(code.end);
                    add(both, *register, base.wrapping_add(offset), is_in_memory);
                }
            }
            _ => {}
        }
    }
}

fn locations(
    unit: &Unit,
    variable: &Entry,
    scope: &[Range<u64>],
) -> Vec<(Range<u64>, Expression<Reader>)> {
    let Some(location) = variable.attr_value(DW_AT_location) else { return Vec::new() };
    if let Some(everywhere) = location.exprloc_value() {
        return scope.iter().map(|code| (code.clone(), everywhere.clone())).collect();
    }
    let Ok(Some(mut list)) = unit.get().attr_locations(location) else { return Vec::new() };
    std::iter::from_fn(|| list.next().ok()?)
        .map(|it| (it.range.begin..it.range.end, it.data))
        .collect()
}
