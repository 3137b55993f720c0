//! The address that an instruction names, for one that makes no access to show it.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};

use super::plan::{is_written, number_of};

/// The general registers, in the order of their encodings.
pub type Registers = [u64; 16];

/// `base + (index << shift) + offset`, as an address or as the result of simple arithmetic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand {
    base: Option<u8>,
    index: Option<u8>,
    shift: u8,
    offset: u64,
    is_narrow: bool,
    /// Then the offset counts from the start of the instruction's page.
    pub is_relative: bool,
}

fn general(register: Register) -> Option<u8> {
    (register.is_gpr64() || register.is_gpr32()).then(|| register.number() as u8)
}

impl Operand {
    /// `None` for one in a segment, such as a thread's own.
    pub fn address_of(instruction: &Instruction) -> Option<Self> {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let is_relative = instruction.is_ip_rel_memory_operand();
        let page = if is_relative { instruction.ip() & !0xfff } else { 0 };
        (!matches!(instruction.memory_segment(), Register::FS | Register::GS)).then(|| Self {
            base: general(base),
            index: general(index),
            shift: instruction.memory_index_scale().ilog2() as u8,
            offset: instruction.memory_displacement64().wrapping_sub(page),
            is_narrow: base.is_gpr32() || index.is_gpr32(),
            is_relative,
        })
    }

    /// The register that the instruction sets, and to what, if that is simple.
    fn result_of(instruction: &Instruction) -> Option<(u8, Self)> {
        let target = general(instruction.op0_register())?;
        let (other, constant) =
            (general(instruction.op1_register()), instruction.try_immediate(1).ok());
        let own = Self { base: Some(target), ..Self::default() };
        let result = match (instruction.mnemonic(), other, constant) {
            (Mnemonic::Lea, ..) => Self::address_of(instruction)?,
            (Mnemonic::Mov, Some(_), _) => Self { base: other, ..own },
            (Mnemonic::Mov, _, Some(offset)) => Self { base: None, offset, ..own },
            (Mnemonic::Add, Some(_), _) => Self { index: other, ..own },
            (Mnemonic::Add, _, Some(offset)) => Self { offset, ..own },
            (Mnemonic::Sub, _, Some(offset)) => Self { offset: offset.wrapping_neg(), ..own },
            (Mnemonic::Shl, _, Some(shift @ ..32)) => {
                Self { base: None, index: Some(target), shift: shift as u8, ..own }
            }
            _ => return None,
        };
        Some((
            target,
            Self { is_narrow: result.is_narrow || instruction.op0_register().is_gpr32(), ..result },
        ))
    }

    pub fn registers(&self) -> impl Iterator<Item = u8> {
        self.base.into_iter().chain(self.index)
    }

    /// `page` is where the instruction's page starts, which only a relative operand needs.
    pub fn evaluate(&self, register: impl Fn(u8) -> u64, page: u64) -> u64 {
        let base = if self.is_relative { page } else { self.base.map_or(0, &register) };
        let sum = base
            .wrapping_add(self.index.map_or(0, &register) << self.shift)
            .wrapping_add(self.offset);
        if self.is_narrow { sum % (1 << 32) } else { sum }
    }
}

/// What to work out just before one instruction of a block runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calculation {
    pub instruction: usize,
    pub operand: Operand,
    /// A bit for each register that is to be taken from earlier calculations, and not from the emulator.
    pub calculated: u16,
    /// The register that this is the next value of. `None` for the address that is sought.
    pub target: Option<u8>,
}

/// How to find the address that `block[last]` names, under an emulator that stores a register only
/// if its value is still needed at the next access or at the block's end. `None` if there is no way.
pub fn recipe(block: &[Instruction], last: usize, stores_all: bool) -> Option<Vec<Calculation>> {
    let mut factory = InstructionInfoFactory::new();
    let effects = block.iter().map(|instruction| {
        let info = factory.info(instruction);
        let written = info.used_registers().iter().filter(|it| is_written(it.access()));
        let written =
            written.filter_map(|it| number_of(it.register())).fold(0_u64, |all, it| all | 1 << it);
        let is_hint = super::Hint::of(instruction).is_some();
        let accesses =
            !is_hint && info.used_memory().iter().any(|it| it.access() != OpAccess::NoMemAccess);
        (written, accesses)
    });
    let effects: Vec<(u64, bool)> = effects.collect();
    // The instruction whose value of the register, as `user` sees it, is never stored.
    let unstored = |user: usize, register: u8| {
        let writes = |index: &usize| effects[*index].0 >> register & 1 == 1;
        let (writer, next) = ((0..user).rfind(writes)?, (user..block.len()).find(writes)?);
        (!stores_all && !effects[writer + 1..=next].iter().any(|(_, accesses)| *accesses))
            .then_some(writer)
    };
    let sought = Operand::address_of(&block[last])
        .filter(|_| super::traits::has_memory_operand(&block[last]))?;
    let (mut wanted, mut recipe) = (vec![(last, sought, None)], Vec::<Calculation>::new());
    while let Some((instruction, operand, target)) = wanted.pop() {
        let mut calculated = 0;
        for register in operand.registers() {
            if let Some(writer) = unstored(instruction, register) {
                let (target, result) = Operand::result_of(&block[writer])?;
                calculated |= 1 << register;
                if !recipe.iter().any(|known| known.instruction == writer) {
                    wanted.push((writer, result, Some(target)));
                }
            }
        }
        recipe.push(Calculation { instruction, operand, calculated, target });
    }
    Some(recipe)
}
