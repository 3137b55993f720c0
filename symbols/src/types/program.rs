//! A module with debug information: its code, its global variables, and the types that have been read.

use std::rc::Rc;
use std::sync::Arc;

use hmtt_protocol::event::TypeIndex;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use rustc_hash::FxHashMap;

use super::frames::Frames;
use super::function::Function;
use super::table::Table;
use super::units::{Link, Units};
use crate::debug_info::DebugInfo;
use crate::{Elf, Module, mangling};

const MOST_FUNCTIONS: usize = 32;

pub struct Program {
    pub table: Table,
    pub(super) units: Units,
    /// Each executable segment's address and bytes.
    code: Vec<(u64, Vec<u8>)>,
    frames: Frames,
    /// By the slot that the loader fills, the function's name.
    imports: FxHashMap<u64, Box<str>>,
    /// By address.
    variables: Vec<(u64, Link)>,
    functions: FxHashMap<Link, Rc<Function>>,
}

impl Program {
    /// `None` without debug information.
    pub fn load(module: &Module, debug: Arc<DebugInfo>) -> Option<Self> {
        let units = Units::new(debug)?;
        let (code, frames, imports) = module.read(|contents| {
            let file = Elf::parse(contents.clone())?;
            let read = |it: &hmtt_protocol::event::Segment| {
                (it.address, contents.read(it.offset, it.size))
            };
            Some((file.layout.code.iter().map(read).collect(), Frames::read(&file), file.imports()))
        })?;
        let mut variables = Vec::new();
        for unit in units.all() {
            variables
                .extend(unit.outline().variables.iter().map(|&(at, it)| (at, Link(unit.id, it))));
        }
        variables.sort_by_key(|(address, _)| *address);
        let (table, functions) = Default::default();
        Some(Self { table, units, code, frames, imports, variables, functions })
    }

    pub fn is_damaged(&self) -> bool {
        self.units.is_damaged
    }

    /// That of the variable which begins here. The linker may give several one place, if they are equal.
    pub fn type_of_variable(&mut self, address: u64) -> Option<TypeIndex> {
        let from = self.variables.partition_point(|(own, _)| *own < address);
        let &(_, variable) = self.variables.get(from).filter(|(own, _)| *own == address)?;
        self.type_of(variable)
    }

    /// The type of the variable that has this byte, and its offset there.
    pub(super) fn variable_at(&mut self, address: u64) -> Option<(TypeIndex, u64)> {
        let before = self.variables.partition_point(|(own, _)| *own <= address);
        let &(start, variable) = self.variables[..before].last()?;
        let index = self.type_of(variable)?;
        (address - start < self.table.get(index).size).then_some((index, address - start))
    }

    pub(super) fn type_of(&mut self, entry: Link) -> Option<TypeIndex> {
        self.table.of(&self.units, self.units.type_of(entry)?)
    }

    /// What the pointer at this offset of the type points to.
    pub(super) fn target(&mut self, pointer: (TypeIndex, u64)) -> Option<TypeIndex> {
        self.table.target(&self.units, pointer)
    }

    /// The function that has this byte of the file, and the number of the instruction there.
    pub(super) fn instruction_at(&mut self, offset: u64) -> Option<(Rc<Function>, usize)> {
        let address = self.address_of(offset)?;
        let function = self.function_at(address)?;
        function.position(address).map(|position| (function, position))
    }

    pub(super) fn function_at(&mut self, address: u64) -> Option<Rc<Function>> {
        let link = self.units.function_at(address)?;
        if !self.functions.contains_key(&link) {
            if self.functions.len() == MOST_FUNCTIONS {
                self.functions.clear();
            }
            let function = Function::read(&self.units.read(link)?, &self.frames, |address| {
                self.bytes(address)
            });
            self.functions.insert(link, Rc::new(function));
        }
        Some(self.functions[&link].clone())
    }

    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        self.units.debug.segments.address(offset)
    }

    fn bytes(&self, address: u64) -> &[u8] {
        let from = |(start, bytes): &'_ (u64, Vec<u8>)| {
            address.checked_sub(*start).filter(|&it| it < bytes.len() as u64)
        };
        self.code.iter().find_map(|it| Some(&it.1[from(it)? as usize..])).unwrap_or_default()
    }

    /// The name of what a call calls, at once or through the loader's table.
    pub(super) fn callee(&self, call: &Instruction) -> Option<String> {
        let imported = |it: &Instruction| {
            self.imports.get(&it.is_ip_rel_memory_operand().then(|| it.ip_rel_memory_address())?)
        };
        let target = call.near_branch_target();
        let name = imported(call)
            .or_else(|| Some(&self.units.debug.function_at(target)?.name))
            .or_else(|| {
                let mut stub =
                    Decoder::with_ip(64, self.bytes(target), target, DecoderOptions::NONE);
                imported(&stub.iter().take(2).find(|it| it.mnemonic() == Mnemonic::Jmp)?)
            })?;
        Some(mangling::short(name))
    }
}
