//! Which member of which structure an instruction reaches into.

use hmtt_protocol::event::TypeIndex;
use iced_x86::{Mnemonic, Register};

use super::function::{Function, register, shift, slot};
use super::program::Program;

/// How many instructions a pointer is followed back through.
const MOST_STEPS: u8 = 4;

/// What a pointer points into, and how far.
pub(super) type Pointer = (TypeIndex, i64);

impl Program {
    /// For the instruction that begins at this offset of the file.
    pub fn member(&mut self, offset: u64) -> Option<(TypeIndex, u64)> {
        let (function, position) = self.instruction_at(offset)?;
        let instruction = &function.instructions[position];
        // One that pushes or calls reaches into the stack too.
        let is_plain = Some(instruction.ip()) == self.address_of(offset)
            && instruction.stack_pointer_increment() == 0
            && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
        let (base, distance) = slot(instruction).filter(|(base, _)| is_plain && base.is_gpr64())?;
        let (index, offset) = self.reached(&function, position, (base, distance), MOST_STEPS)?;
        self.table.has_members(self.table.element(index)).then_some((index, offset))
    }

    /// What the variables point to that the register holds as the instruction at `address` begins.
    pub(super) fn held(
        &mut self,
        function: &Function,
        address: u64,
        register: Register,
    ) -> Vec<Pointer> {
        let locals = function.locals_at(address, register).filter(|it| !it.is_in_memory);
        let pointers = locals.filter_map(|local| {
            let own = self.type_of(local.variable)?;
            Some((self.target((own, local.piece.start))?, local.distance.wrapping_neg()))
        });
        pointers.collect()
    }

    /// What the pointer in this place points to, by the type of what lies around it.
    pub(super) fn stored(
        &mut self,
        function: &Function,
        position: usize,
        (base, distance): (Register, i64),
        steps: u8,
    ) -> Option<TypeIndex> {
        let locals = function.locals_at(function.instructions[position].ip(), base);
        let own = locals.filter(|it| it.is_in_memory).find_map(|local| {
            let offset = local
                .piece
                .start
                .checked_add(distance.checked_sub(local.distance)?.try_into().ok()?)?;
            let own = self.type_of(local.variable).filter(|_| local.piece.contains(&offset))?;
            self.target((own, offset))
        });
        own.or_else(|| {
            let around = self.reached(function, position, (base, distance), steps)?;
            self.target(around)
        })
    }

    /// The largest thing that the address is known to lie in, and its offset there.
    pub(super) fn reached(
        &mut self,
        function: &Function,
        position: usize,
        (base, distance): (Register, i64),
        steps: u8,
    ) -> Option<(TypeIndex, u64)> {
        // The decoder has made the distance an address.
        if matches!(base, Register::RIP | Register::None) {
            return self.variable_at(distance as u64);
        }
        let mut pointers = self.held(function, function.instructions[position].ip(), base);
        if !pointers.iter().any(|&(index, _)| self.table.has_members(index))
            && steps > 0
            && let Some(before) = function.last_writer(position, base)
        {
            let writer = &function.instructions[before];
            if let Some((_, from, more)) = shift(writer) {
                let earlier =
                    self.reached(function, before, (from, distance.wrapping_add(more)), steps - 1);
                pointers.extend(
                    earlier.map(|(index, offset)| (index, (offset as i64).wrapping_sub(distance))),
                );
            } else if writer.mnemonic() == Mnemonic::Mov && register(writer, 0).is_some() {
                let loaded =
                    slot(writer).and_then(|from| self.stored(function, before, from, steps - 1));
                pointers.extend(loaded.map(|index| (index, 0)));
            }
        }
        let within = pointers
            .into_iter()
            .map(|(index, offset)| (index, offset.wrapping_add(distance) as u64));
        let within = within.filter(|&(index, offset)| offset < self.table.get(index).size);
        within.max_by_key(|&(index, _)| (self.table.get(index).size, self.table.has_members(index)))
    }
}
