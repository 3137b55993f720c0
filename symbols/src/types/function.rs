//! One function: its instructions, the calls that are inlined in it, and where its variables lie.

use std::ops::Range;

use gimli::constants::*;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Register};
use rustc_hash::FxHashSet;

use super::frames::Frames;
use super::instructions::{is_call, overwrites, shift};
use super::locals::Locals;
use super::units::{self, Die, Entry, Link};

/// A larger one is not decoded.
const LARGEST: u64 = 4 << 20;

pub struct Function {
    /// Of all its stretches, in order.
    pub instructions: Vec<Instruction>,
    /// Those that can be reached from elsewhere than the one before.
    entries: FxHashSet<u64>,
    /// Each jump's target and its own address, in order.
    jumps: Vec<(u64, u64)>,
    /// The function and its inlined calls, each before those within it.
    calls: Vec<(Vec<Range<u64>>, Link)>,
    pub locals: Locals,
}

impl Function {
    /// `code` gives the bytes from an address on.
    pub fn read<'a>(die: &Die, frames: &Frames, code: impl Fn(u64) -> &'a [u8]) -> Self {
        let mut stretches = units::ranges(die.unit.get(), &die.entry);
        let mut instructions = Vec::new();
        let mut room = LARGEST;
        for stretch in &stretches {
            let (bytes, size) = (code(stretch.start), (stretch.end - stretch.start).min(room));
            let bytes = &bytes[..bytes.len().min(size as usize)];
            instructions.extend(Decoder::with_ip(64, bytes, stretch.start, DecoderOptions::NONE));
            room -= size;
        }
        instructions.sort_by_key(Instruction::ip);
        let mut entries: FxHashSet<u64> = stretches.iter().map(|it| it.start).collect();
        for instruction in &instructions {
            entries.insert(instruction.near_branch_target());
            let flow = instruction.flow_control();
            if !(is_call(instruction)
                || matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch))
            {
                entries.insert(instruction.next_ip());
            }
        }
        let branches =
            instructions.iter().filter(|it| !is_call(it) && it.near_branch_target() != 0);
        let mut jumps = Vec::from_iter(branches.map(|it| (it.near_branch_target(), it.ip())));
        jumps.sort_unstable();
        stretches.sort_by_key(|stretch| stretch.start);
        let locals = Locals::new(die, &stretches, frames);
        let calls = vec![(stretches, die.link())];
        let mut function = Self { instructions, entries, jumps, calls, locals };
        // What comes before a damaged entry still holds.
        _ = function.read_scopes(die);
        function
    }

    /// The number of the instruction that has this byte.
    pub fn position(&self, address: u64) -> Option<usize> {
        let position = self.instructions.partition_point(|it| it.ip() <= address).checked_sub(1)?;
        (address < self.instructions[position].next_ip()).then_some(position)
    }

    /// The instruction that last wrote the register, if only one way leads here from it.
    pub fn last_writer(&self, position: usize, register: Register) -> Option<usize> {
        const FURTHEST: usize = 24;
        let is_only_way =
            |before: &usize| !self.entries.contains(&self.instructions[before + 1].ip());
        let mut earlier = (0..position).rev().take(FURTHEST).take_while(is_only_way);
        earlier.find(|&before| overwrites(&self.instructions[before], register))
    }

    /// The same for the way into the loop that begins at `start`.
    pub fn writer_on_entry(&self, start: usize, register: Register) -> Option<usize> {
        let before = start.checked_sub(1)?;
        let instruction = &self.instructions[before];
        let goes_on = matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch
        );
        (goes_on && instruction.next_ip() == self.instructions[start].ip()).then_some(())?;
        if overwrites(instruction, register) {
            Some(before)
        } else {
            self.last_writer(before, register)
        }
    }

    /// If the instruction lies in a loop that only moves the register on, and that is entered only at
    /// its start: the number of its first instruction, and how far each step moves.
    pub fn loop_around(&self, position: usize, register: Register) -> Option<(usize, Vec<i64>)> {
        const LONGEST: usize = 256;
        let here = self.instructions[position].ip();
        let goes_back =
            |it: &Instruction| !is_call(it) && (1..=here).contains(&it.near_branch_target());
        let last =
            position + self.instructions[position..].iter().take(LONGEST).position(goes_back)?;
        let code = self.instructions[last].near_branch_target()..=self.instructions[last].ip();
        let start = self.position(*code.start()).filter(|start| last - start < LONGEST)?;
        let into =
            self.jumps[self.jumps.partition_point(|(target, _)| target < code.start())..].iter();
        into.take_while(|(target, _)| code.contains(target))
            .all(|(_, from)| code.contains(from))
            .then_some(())?;
        let writers = self.instructions[start..=last].iter().filter(|it| overwrites(it, register));
        let moves =
            writers.map(|it| shift(it).filter(|(to, from, _)| to == from).map(|(.., by)| by));
        Some((start, moves.collect::<Option<Vec<_>>>().filter(|moves| !moves.is_empty())?))
    }

    /// Innermost first.
    pub fn calls_at(&self, address: u64) -> impl Iterator<Item = Link> {
        let has_it = move |code: &[Range<u64>]| code.iter().any(|range| range.contains(&address));
        self.calls.iter().rev().filter(move |(code, _)| has_it(code)).map(|(_, link)| *link)
    }

    fn read_scopes(&mut self, die: &Die) -> gimli::Result<()> {
        let (unit, mut entry) = (die.unit.get(), Entry::null());
        let mut entries = unit.unit.entries_raw(Some(die.entry.offset))?;
        entries.read_entry(&mut entry)?;
        // The code of the entry at each depth around the present one. A nested function has none.
        let mut scopes = vec![self.calls[0].0.clone()];
        while entries.next_depth() > 0 {
            scopes.truncate(entries.next_depth() as usize);
            if !entries.read_entry(&mut entry)? {
                continue;
            }
            let (link, mut own) = (Link(die.unit.id, entry.offset), Vec::new());
            let outer = scopes.last().map_or(&[][..], Vec::as_slice);
            match entry.tag {
                _ if outer.is_empty() => {}
                DW_TAG_inlined_subroutine => {
                    own = units::ranges(unit, &entry);
                    self.calls.push((own.clone(), link));
                }
                DW_TAG_lexical_block
                    if entry.has_attr(DW_AT_low_pc) || entry.has_attr(DW_AT_ranges) =>
                {
                    own = units::ranges(unit, &entry);
                }
                DW_TAG_lexical_block => own = outer.into(),
                DW_TAG_variable | DW_TAG_formal_parameter => {
                    self.locals.add(&die.unit, &entry, outer)
                }
                _ => {}
            }
            scopes.push(own);
        }
        Ok(())
    }
}
