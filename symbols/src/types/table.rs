//! DWARF's types, reduced to where their members lie and what their pointers point to.

use gimli::constants::*;
use hmtt_protocol::event::{Member, Shape, Type, TypeIndex};
use rustc_hash::FxHashMap;

use super::units::{Die, Link, Units};
use crate::mangling;

/// Only damage makes a type hold itself, or nest deeper.
const DEEPEST: usize = 48;
const POINTER_SIZE: u64 = 8;
/// libstdc++ keeps its containers' values in these arrays of bytes.
const BUFFERS: [&str; 2] = ["__aligned_membuf<", "__aligned_buffer<"];

#[derive(Default)]
pub struct Table {
    types: Vec<Type>,
    /// For each pointer or reference among them.
    targets: FxHashMap<TypeIndex, Link>,
    known: FxHashMap<Link, Option<TypeIndex>>,
}

impl Table {
    pub fn get(&self, index: TypeIndex) -> &Type {
        &self.types[index as usize]
    }

    /// `None` for `void`, a function, and what is only declared.
    pub fn of(&mut self, units: &Units, link: Link) -> Option<TypeIndex> {
        self.nested(units, link, 0)
    }

    /// Without the arrays around it.
    pub fn element(&self, mut index: TypeIndex) -> TypeIndex {
        while let Shape::Array { element } = self.get(index).shape {
            index = element;
        }
        index
    }

    pub fn has_members(&self, index: TypeIndex) -> bool {
        matches!(self.get(index).shape, Shape::Members { .. })
    }

    /// What the pointer points to that begins at this offset of the type.
    pub fn target(
        &mut self,
        units: &Units,
        (mut index, mut offset): (TypeIndex, u64),
    ) -> Option<TypeIndex> {
        (offset < self.get(index).size).then_some(())?;
        loop {
            (index, offset) = match &self.get(index).shape {
                Shape::Plain => {
                    let &target = self.targets.get(&index).filter(|_| offset == 0)?;
                    return self.of(units, target);
                }
                &Shape::Array { element } => (element, offset.checked_rem(self.get(element).size)?),
                Shape::Members { members, .. } => {
                    let has_it =
                        |it: &&Member| offset.wrapping_sub(it.offset) < it.size.unwrap_or(0);
                    let mut found = members.iter().filter(has_it);
                    let member = found.next().filter(|_| found.next().is_none())?;
                    (member.of, offset - member.offset)
                }
            };
        }
    }

    fn add(&mut self, size: u64, shape: Shape) -> TypeIndex {
        self.types.push(Type { size, shape });
        self.types.len() as TypeIndex - 1
    }

    fn nested(&mut self, units: &Units, link: Link, depth: usize) -> Option<TypeIndex> {
        if let Some(&known) = self.known.get(&link) {
            return known;
        }
        (depth < DEEPEST).then_some(())?;
        self.known.insert(link, None);
        let index = self.read(units, &units.read(link)?, depth + 1);
        self.known.insert(link, index);
        index
    }

    fn inner(&mut self, units: &Units, die: &Die, depth: usize) -> Option<TypeIndex> {
        self.nested(units, units.link(&die.unit, die.value(DW_AT_type)?)?, depth)
    }

    fn read(&mut self, units: &Units, die: &Die, depth: usize) -> Option<TypeIndex> {
        match die.entry.tag {
            DW_TAG_const_type | DW_TAG_volatile_type | DW_TAG_restrict_type
            | DW_TAG_atomic_type => self.inner(units, die, depth),
            DW_TAG_typedef => {
                let inner = self.inner(units, die, depth)?;
                let Type { size, shape: Shape::Members { name, is_library, members } } =
                    self.get(inner)
                else {
                    return Some(inner);
                };
                let Some(name) = name.is_empty().then(|| die.text(DW_AT_name)).flatten() else {
                    return Some(inner);
                };
                let (name, members) = (mangling::cut(name), members.clone());
                Some(self.add(*size, Shape::Members { name, is_library: *is_library, members }))
            }
            DW_TAG_pointer_type | DW_TAG_reference_type | DW_TAG_rvalue_reference_type => {
                let index = self.add(POINTER_SIZE, Shape::Plain);
                let target = die.value(DW_AT_type).and_then(|it| units.link(&die.unit, it));
                self.targets.extend(target.map(|target| (index, target)));
                Some(index)
            }
            DW_TAG_array_type => {
                let element = self.inner(units, die, depth)?;
                let bounds = die.children().filter(|it| it.entry.tag == DW_TAG_subrange_type);
                let counts = bounds.map(|it| {
                    it.number(DW_AT_count).or_else(|| it.number(DW_AT_upper_bound)?.checked_add(1))
                });
                let size = counts.fold(self.get(element).size, |size, count| {
                    count.and_then(|count| size.checked_mul(count)).unwrap_or(0)
                });
                Some(self.add(size, Shape::Array { element }))
            }
            DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type => {
                self.structure(units, die, depth)
            }
            _ => Some(self.add(die.number(DW_AT_byte_size)?, Shape::Plain)),
        }
    }

    fn structure(&mut self, units: &Units, die: &Die, depth: usize) -> Option<TypeIndex> {
        let size = die.number(DW_AT_byte_size)?;
        // A class may be declared in its namespace, and defined outside.
        let declared = units.origins(die.link()).last()?;
        let name = mangling::brief(declared.text(DW_AT_name).unwrap_or_default());
        if BUFFERS.iter().any(|buffer| name.starts_with(buffer))
            && let Some(value) = units.parameter(die.link(), "_Tp")
        {
            return self.nested(units, value, depth);
        }
        let mut members = Vec::new();
        for child in die.children() {
            match child.entry.tag {
                DW_TAG_member | DW_TAG_inheritance => {
                    members.extend(self.member(units, &child, depth))
                }
                // Which members a Rust enum has depends on its value.
                DW_TAG_variant_part => return Some(self.add(size, Shape::Plain)),
                _ => {}
            }
        }
        // `char data[]`, and the older ways to say that.
        if let Some(last) = members.last_mut().filter(|_| die.entry.tag != DW_TAG_union_type)
            && let Type { size, shape: Shape::Array { element } } = *self.get(last.of)
            && (size == 0 || size == self.get(element).size && last.offset > 0)
        {
            last.size = None;
        }
        members.retain(|member| member.size != Some(0));
        // Rust's tuples and slices lie in no namespace.
        let is_library = declared.is_library() || name.starts_with(['(', '&', '*']);
        Some(self.add(size, Shape::Members { name, is_library, members }))
    }

    fn member(&mut self, units: &Units, die: &Die, depth: usize) -> Option<Member> {
        (!die.entry.has_attr(DW_AT_declaration)).then_some(())?;
        let of = self.inner(units, die, depth)?;
        let size = match self.get(of) {
            Type { shape: Shape::Members { members, .. }, .. } if members.is_empty() => 0,
            other => other.size,
        };
        let offset =
            match (die.value(DW_AT_data_member_location), die.number(DW_AT_data_bit_offset)) {
                // A virtual base has an expression, since its place varies.
                (Some(location), _) => location.udata_value()?,
                // An instruction may take the whole word that holds a bit field.
                (None, Some(bit)) => (bit / 8).checked_div(size)? * size,
                (None, None) => 0,
            };
        let name = die.text(DW_AT_name).unwrap_or_default();
        // Rust calls a tuple's members `__0`, `__1` and so on.
        let number = name.strip_prefix("__").filter(|it| it.parse::<u8>().is_ok());
        Some(Member {
            name: mangling::cut(number.unwrap_or(&name).into()),
            offset,
            size: Some(size),
            of,
        })
    }
}

/// The types of one event.
#[derive(Default)]
pub struct Export {
    types: Vec<Type>,
    numbers: FxHashMap<TypeIndex, TypeIndex>,
    /// About as many as they will take.
    bytes: usize,
}

impl Export {
    const FULL: usize = 256 << 10;
    /// Well below the limit of an event.
    const MOST: usize = 1 << 20;

    pub fn is_full(&self) -> bool {
        self.bytes > Self::FULL
    }

    pub fn into_types(self) -> Vec<Type> {
        self.types
    }

    /// `None` if there is no room for it.
    pub fn add(&mut self, table: &Table, index: TypeIndex) -> Option<TypeIndex> {
        self.nested(table, index, 0)
    }

    fn nested(&mut self, table: &Table, index: TypeIndex, depth: usize) -> Option<TypeIndex> {
        if let Some(&number) = self.numbers.get(&index) {
            return Some(number);
        }
        (depth < DEEPEST).then_some(())?;
        let (mut own, mut bytes) = (table.get(index).clone(), 16);
        match &mut own.shape {
            Shape::Plain => {}
            Shape::Array { element } => *element = self.nested(table, *element, depth + 1)?,
            Shape::Members { name, members, .. } => {
                bytes += name.len();
                for member in members {
                    member.of = self.nested(table, member.of, depth + 1)?;
                    bytes += 32 + member.name.len();
                }
            }
        }
        self.bytes = Some(self.bytes + bytes).filter(|&all| all <= Self::MOST)?;
        self.types.push(own);
        self.numbers.insert(index, self.types.len() as TypeIndex - 1);
        Some(self.types.len() as TypeIndex - 1)
    }
}
