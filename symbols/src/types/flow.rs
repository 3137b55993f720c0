//! Follows a new object's address onwards from the call that returned it, to the variables that get it.

use hmtt_protocol::event::TypeIndex;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use super::function::Function;
use super::instructions::{overwrites, register, shift, slot};
use super::program::Program;

const MOST_INSTRUCTIONS: usize = 200;
const MOST_IN_A_CALLEE: usize = 16;
const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
const STEPS_BACK: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Register(Register),
    /// So far from where a register points.
    Memory(Register, i64),
}

/// Each place that has the address, and how far into the object it points.
type Holders = Vec<(Place, i64)>;

#[derive(Default)]
pub struct Fate {
    /// What the pointers that get it point to, and how far into the object that lies.
    pub targets: Vec<(TypeIndex, i64)>,
    /// How far into the object the function's own result points.
    pub returned: Option<i64>,
}

fn find(holders: &Holders, place: Place) -> Option<i64> {
    holders.iter().find(|(own, _)| *own == place).map(|(_, offset)| *offset)
}

impl Program {
    /// `start` has the address as the instruction after `call` begins.
    pub(super) fn follow(&mut self, function: &Function, call: usize, start: (Place, i64)) -> Fate {
        self.follow_from(function, (function.instructions[call].next_ip(), vec![start]), true)
    }

    /// What a function that is called with the address, such as a constructor, takes it for.
    fn passed(&mut self, call: &Instruction, holders: &Holders) -> Vec<(TypeIndex, i64)> {
        let is_argument = |(place, _): &(Place, i64)| matches!(place, Place::Register(it) if ARGUMENTS.contains(it));
        let (arguments, entry) = (
            Vec::from_iter(holders.iter().copied().filter(is_argument)),
            call.near_branch_target(),
        );
        let callee = (!arguments.is_empty()).then(|| self.function_at(entry)).flatten();
        callee
            .map(|callee| self.follow_from(&callee, (entry, arguments), false).targets)
            .unwrap_or_default()
    }

    fn follow_from(
        &mut self,
        function: &Function,
        start: (u64, Holders),
        enters_calls: bool,
    ) -> Fate {
        let (mut fate, mut seen, mut ways) = (Fate::default(), FxHashSet::default(), vec![start]);
        let most = if enters_calls { MOST_INSTRUCTIONS } else { MOST_IN_A_CALLEE };
        while let Some((address, mut holders)) = ways.pop().filter(|_| seen.len() < most) {
            let Some(position) = function.position(address) else { continue };
            if holders.is_empty() || !seen.insert(address) {
                continue;
            }
            for &(place, offset) in &holders {
                if let Place::Register(holder) = place {
                    let held = self.held(function, address, holder).into_iter();
                    fate.targets.extend(held.map(|it| (it.target, offset.wrapping_sub(it.offset))));
                }
            }
            let instruction = &function.instructions[position];
            fate.targets.extend(self.store(function, position, &holders));
            if enters_calls && instruction.flow_control() == FlowControl::Call {
                fate.targets.extend(self.passed(instruction, &holders));
            }
            let was_tested =
                function.instructions[..position].last().is_some_and(|it| is_test(it, &holders));
            step(instruction, &mut holders);
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            // Where the allocation has failed, the register holds a 0 that may serve for anything.
            let onwards = match (instruction.flow_control(), instruction.mnemonic()) {
                (FlowControl::Return, _) => {
                    fate.returned =
                        fate.returned.or(find(&holders, Place::Register(Register::RAX)));
                    vec![]
                }
                (FlowControl::UnconditionalBranch, _) => vec![target],
                (_, Mnemonic::Je) if was_tested => vec![next],
                (_, Mnemonic::Jne) if was_tested => vec![target],
                (FlowControl::ConditionalBranch, _) => vec![target, next],
                (FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall, _) => {
                    vec![next]
                }
                _ => vec![],
            };
            ways.extend(onwards.into_iter().map(|address| (address, holders.clone())));
        }
        fate
    }

    /// If the instruction stores the address, what a pointer there points to.
    fn store(
        &mut self,
        function: &Function,
        position: usize,
        holders: &Holders,
    ) -> Option<(TypeIndex, i64)> {
        let instruction = &function.instructions[position];
        (instruction.mnemonic() == Mnemonic::Mov && instruction.op0_kind() == OpKind::Memory)
            .then_some(())?;
        let offset = find(holders, Place::Register(register(instruction, 1)?))?;
        if let Some(place) = slot(instruction) {
            return Some((self.stored(function, position, place, STEPS_BACK)?, offset));
        }
        // With an index, all that lies there must be alike.
        let place = (instruction.memory_base(), instruction.memory_displacement64() as i64);
        let (all, _) = self.reached(function, position, place, STEPS_BACK)?;
        let element = Some(self.table.element(all)).filter(|&it| !self.table.has_members(it))?;
        Some((self.target((element, 0))?, offset))
    }
}

fn is_test(instruction: &Instruction, holders: &Holders) -> bool {
    let tested = register(instruction, 0).filter(|_| instruction.mnemonic() == Mnemonic::Test);
    tested.is_some_and(|it| {
        register(instruction, 1) == Some(it) && find(holders, Place::Register(it)).is_some()
    })
}

fn step(instruction: &Instruction, holders: &mut Holders) {
    let memory = slot(instruction).map(|(base, distance)| Place::Memory(base, distance));
    let operand = |number| {
        register(instruction, number)
            .map(Place::Register)
            .or(memory.filter(|_| instruction.op_kind(number) == OpKind::Memory))
    };
    let gained = match shift(instruction) {
        Some((to, from, more)) => find(holders, Place::Register(from))
            .map(|it| (Place::Register(to), it.wrapping_add(more))),
        None if instruction.mnemonic() == Mnemonic::Mov => {
            operand(0).zip(operand(1).and_then(|from| find(holders, from)))
        }
        None => None,
    };
    let only_reads = matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
    let stored_to = memory.filter(|_| instruction.op0_kind() == OpKind::Memory && !only_reads);
    holders.retain(|&(place, _)| {
        let (Place::Register(own) | Place::Memory(own, _)) = place;
        Some(place) != stored_to && !overwrites(instruction, own)
    });
    holders.extend(gained);
}
