//! One function: its instructions, the calls that are inlined in it, and where its variables lie.

use std::ops::Range;

use gimli::constants::*;
use gimli::{Expression, Operation};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::units::{self, Die, Entry, Link, Unit};
use crate::debug_info::Reader;

/// By DWARF's numbers.
const REGISTERS: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
const KEPT_BY_CALLS: [Register; 7] = {
    use Register::*;
    [RBX, RBP, RSP, R12, R13, R14, R15]
};
/// A larger one is not decoded.
const LARGEST: u64 = 4 << 20;
/// After `push rbp` and `mov rbp, rsp`, the caller's stack begins this far above `rbp`.
const CALLERS_STACK: i64 = 16;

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

pub struct Function {
    /// Of all its stretches, in order.
    pub instructions: Vec<Instruction>,
    /// Those that can be reached from elsewhere than the one before.
    entries: FxHashSet<u64>,
    /// The function and its inlined calls, each before those within it.
    calls: Vec<(Vec<Range<u64>>, Link)>,
    locals: FxHashMap<Register, Vec<Local>>,
}

/// The register and the distance of an operand in memory, unless it has an index or a segment.
pub fn slot(instruction: &Instruction) -> Option<(Register, i64)> {
    let is_plain = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_index() == Register::None
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    is_plain.then(|| (instruction.memory_base(), instruction.memory_displacement64() as i64))
}

/// The operand's register, if it is one that can hold a pointer.
pub fn register(instruction: &Instruction, operand: u32) -> Option<Register> {
    let is_register =
        operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register;
    is_register.then(|| instruction.op_register(operand)).filter(|it| it.is_gpr64())
}

/// For an instruction that gives a register the value of one and a constant: the two, and that.
pub fn shift(instruction: &Instruction) -> Option<(Register, Register, i64)> {
    let (to, constant) = (register(instruction, 0)?, || instruction.try_immediate(1).ok());
    match instruction.mnemonic() {
        Mnemonic::Mov => Some((to, register(instruction, 1)?, 0)),
        Mnemonic::Lea => slot(instruction).map(|(from, distance)| (to, from, distance)),
        Mnemonic::Add => Some((to, to, constant()? as i64)),
        Mnemonic::Sub => Some((to, to, (constant()? as i64).wrapping_neg())),
        _ => None,
    }
}

pub fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

pub fn overwrites(instruction: &Instruction, register: Register) -> bool {
    if is_call(instruction) {
        return !KEPT_BY_CALLS.contains(&register);
    }
    let mut factory = InstructionInfoFactory::new();
    factory.info(instruction).used_registers().iter().any(|used| {
        let is_read = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
        !is_read && used.register().full_register() == register
    })
}

impl Function {
    /// `code` gives the bytes from an address on.
    pub fn read<'a>(die: &Die, code: impl Fn(u64) -> &'a [u8]) -> Self {
        let mut stretches = units::ranges(die.unit.get(), &die.entry);
        let mut instructions = Vec::new();
        let mut room = LARGEST;
        for stretch in &stretches {
            let (bytes, size) = (code(stretch.start), (stretch.end - stretch.start).min(room));
            let bytes = &bytes[..bytes.len().min(size as usize)];
            instructions.extend(Decoder::with_ip(64, bytes, stretch.start, DecoderOptions::NONE));
            room -= size;
        }
        let frame = frame_base(die, &instructions);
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
        stretches.sort_by_key(|stretch| stretch.start);
        let calls = vec![(stretches, die.link())];
        let mut function = Self { instructions, entries, calls, locals: FxHashMap::default() };
        // What comes before a damaged entry still holds.
        _ = function.read_scopes(die, frame);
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

    /// Innermost first.
    pub fn calls_at(&self, address: u64) -> impl Iterator<Item = Link> {
        let has_it = move |code: &[Range<u64>]| code.iter().any(|range| range.contains(&address));
        self.calls.iter().rev().filter(move |(code, _)| has_it(code)).map(|(_, link)| *link)
    }

    pub fn locals_at(&self, address: u64, register: Register) -> impl Iterator<Item = &Local> {
        self.locals
            .get(&register)
            .into_iter()
            .flatten()
            .filter(move |it| it.code.contains(&address))
    }

    fn read_scopes(&mut self, die: &Die, frame: Option<(Register, i64)>) -> gimli::Result<()> {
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
                    for (code, location) in locations(&die.unit, &entry, outer) {
                        self.add_pieces(&die.unit, (code, link), location, frame);
                    }
                }
                _ => {}
            }
            scopes.push(own);
        }
        Ok(())
    }

    fn add_pieces(
        &mut self,
        unit: &Unit,
        (code, variable): (Range<u64>, Link),
        location: Expression<Reader>,
        frame: Option<(Register, i64)>,
    ) {
        let mut steps = location.operations(unit.get().encoding());
        let (mut piece, mut start) = (Vec::new(), 0_u64);
        loop {
            let end = match steps.next() {
                Ok(Some(Operation::Piece { size_in_bits, bit_offset: None })) => {
                    start.saturating_add(size_in_bits / 8)
                }
                Ok(Some(Operation::Piece { .. })) | Err(_) => return,
                Ok(Some(step)) => {
                    piece.push(step);
                    continue;
                }
                Ok(None) => u64::MAX,
            };
            if let Some((register, distance, is_in_memory)) = place(&piece, frame) {
                let local = Local {
                    code: code.clone(),
                    variable,
                    piece: start..end,
                    distance,
                    is_in_memory,
                };
                self.locals.entry(register).or_default().push(local);
            }
            if end == u64::MAX {
                return;
            }
            piece.clear();
            start = end;
        }
    }
}

fn known(register: gimli::Register) -> Option<Register> {
    REGISTERS.get(usize::from(register.0)).copied()
}

/// As the fields of a [`Local`].
fn place(
    steps: &[Operation<Reader>],
    frame: Option<(Register, i64)>,
) -> Option<(Register, i64, bool)> {
    let (base, distance) = match *steps.first()? {
        Operation::Register { register } if steps.len() == 1 => {
            return Some((known(register)?, 0, false));
        }
        Operation::RegisterOffset { register, offset, .. } => (known(register)?, offset),
        Operation::FrameOffset { offset } => (frame?.0, frame?.1.wrapping_add(offset)),
        _ => return None,
    };
    matches!(steps[1..], [] | [Operation::StackValue]).then_some((base, distance, steps.len() == 1))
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

/// What the places of variables on the stack count from, unless that moves with the stack pointer.
fn frame_base(function: &Die, instructions: &[Instruction]) -> Option<(Register, i64)> {
    let base = function.value(DW_AT_frame_base)?.exprloc_value()?;
    match base.operations(function.unit.get().encoding()).next().ok()?? {
        Operation::Register { register } => Some((known(register)?, 0)),
        Operation::CallFrameCFA => {
            let mut start = instructions.iter().skip_while(|it| it.mnemonic() == Mnemonic::Endbr64);
            let (push, copy) = (start.next()?, start.next()?);
            let keeps_frame = push.mnemonic() == Mnemonic::Push
                && shift(copy) == Some((Register::RBP, Register::RSP, 0));
            keeps_frame.then_some((Register::RBP, CALLERS_STACK))
        }
        _ => None,
    }
}
