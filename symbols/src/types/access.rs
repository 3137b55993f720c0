//! Which member of which structure an instruction reaches into.

use hmtt_protocol::event::TypeIndex;
use iced_x86::{Mnemonic, OpKind, Register};

use super::function::Function;
use super::instructions::{register, shift, slot};
use super::program::Program;

/// How many instructions a pointer is followed back through.
const MOST_STEPS: u8 = 4;

#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub target: TypeIndex,
    /// How far into it.
    pub offset: i64,
    /// A loop moves it by whole elements, so the offset counts only within one.
    is_walking: bool,
}

impl Pointer {
    fn to(target: TypeIndex, offset: i64) -> Self {
        Self { target, offset, is_walking: false }
    }
}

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

    /// The variables that the register holds as the instruction at `address` begins.
    pub(super) fn held(
        &mut self,
        function: &Function,
        address: u64,
        register: Register,
    ) -> Vec<Pointer> {
        let locals = function.locals.at(address, register).filter(|it| !it.is_in_memory);
        let pointers = locals.filter_map(|local| {
            let own = self.type_of(local.variable)?;
            Some(Pointer::to(self.target((own, local.piece.start))?, local.distance.wrapping_neg()))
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
        // A variable may come to its place only once it has been stored there.
        let instruction = &function.instructions[position];
        let after = function
            .locals
            .at(instruction.next_ip(), base)
            .filter(|_| instruction.op0_kind() == OpKind::Memory);
        let locals = after.chain(function.locals.at(instruction.ip(), base));
        let own = locals.filter(|it| it.is_in_memory).find_map(|local| {
            let offset = local
                .piece
                .start
                .checked_add(distance.checked_sub(local.distance)?.try_into().ok()?)?;
            let own = self.type_of(local.variable).filter(|_| local.piece.contains(&offset))?;
            (offset < self.table.get(own).size).then(|| self.target((own, offset)))
        });
        own.unwrap_or_else(|| {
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
        let within = self
            .shifted(function, position, (base, distance), steps)
            .into_iter()
            .filter_map(|it| {
                let size = i64::try_from(self.table.get(it.target).size).ok()?;
                let offset =
                    if it.is_walking { it.offset.checked_rem_euclid(size)? } else { it.offset };
                (0..size).contains(&offset).then_some((it.target, offset as u64))
            });
        within.max_by_key(|&(index, _)| (self.table.get(index).size, self.table.has_members(index)))
    }

    fn shifted(
        &mut self,
        function: &Function,
        position: usize,
        (base, distance): (Register, i64),
        steps: u8,
    ) -> Vec<Pointer> {
        // The decoder has made the distance an address.
        if matches!(base, Register::RIP | Register::None) {
            return Vec::from_iter(
                self.variable_at(distance as u64)
                    .map(|(index, offset)| Pointer::to(index, offset as i64)),
            );
        }
        let mut pointers = self.held(function, function.instructions[position].ip(), base);
        if steps > 0 && !pointers.iter().any(|it| self.table.has_members(it.target)) {
            pointers.extend(self.earlier(function, position, base, steps - 1));
        }
        pointers.iter_mut().for_each(|it| it.offset = it.offset.wrapping_add(distance));
        pointers
    }

    /// What the instructions before have put into the register.
    fn earlier(
        &mut self,
        function: &Function,
        position: usize,
        base: Register,
        steps: u8,
    ) -> Vec<Pointer> {
        if let Some(before) = function.last_writer(position, base) {
            let written = self.written(function, before, steps);
            if !written.is_empty() {
                return written;
            }
        }
        let Some((start, moves)) = function.loop_around(position, base) else { return Vec::new() };
        let first = function
            .writer_on_entry(start, base)
            .map(|before| self.written(function, before, steps));
        let fits = |it: &Pointer| {
            let size = self.table.get(it.target).size;
            moves.iter().all(|by| by.unsigned_abs().checked_rem(size) == Some(0))
        };
        first
            .into_iter()
            .flatten()
            .filter(fits)
            .map(|it| Pointer { is_walking: true, ..it })
            .collect()
    }

    fn written(&mut self, function: &Function, position: usize, steps: u8) -> Vec<Pointer> {
        let writer = &function.instructions[position];
        if let Some((_, from, more)) = shift(writer) {
            return self.shifted(function, position, (from, more), steps);
        }
        let from = slot(writer)
            .filter(|_| writer.mnemonic() == Mnemonic::Mov && register(writer, 0).is_some());
        Vec::from_iter(
            from.and_then(|from| self.stored(function, position, from, steps))
                .map(|index| Pointer::to(index, 0)),
        )
    }
}
