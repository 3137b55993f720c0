//! What single instructions do with pointers.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

const KEPT_BY_CALLS: [Register; 7] = {
    use Register::*;
    [RBX, RBP, RSP, R12, R13, R14, R15]
};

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
