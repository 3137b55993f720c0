//! The types of objects, and the names of the members that their bytes lie in.

use std::ops::Range;

use hmtt_protocol::event::{Elements, Member, Shape, StackId, Type, TypeIndex};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A name lists no more members.
const MOST_LISTED: usize = 12;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Types {
    /// No two are equal, and each refers only to those before it.
    pub list: Vec<Type>,
    /// What the objects of each stack hold.
    pub elements: FxHashMap<StackId, Elements>,
}

/// The way into a type: each structure, and the number of its member. Where members overlap, as in
/// a union, the last structure comes once for each.
pub(crate) type Path = SmallVec<[(TypeIndex, u32); 6]>;

/// A structure's name, and the member's, as `Particle` and `position.x`.
type Names<'a> = (&'a str, String);

/// A row by field, and where it lies in the structure that it is named after.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Field {
    pub name: String,
    pub structure: TypeIndex,
    /// The place among its members. For a union, the first of several.
    pub member: usize,
}

impl Types {
    pub fn describe(&self, path: &Path) -> Option<Field> {
        let is_own = |(index, _): &&(TypeIndex, u32)| {
            matches!(self.get(*index).shape, Shape::Members { is_library: false, .. })
        };
        let &(structure, member) = path.iter().find(is_own).or(path.last())?;
        Some(Field { name: self.name([path.clone()])?, structure, member: member as usize })
    }

    fn get(&self, index: TypeIndex) -> &Type {
        &self.list[index as usize]
    }

    fn members(&self, index: TypeIndex) -> &[Member] {
        if let Shape::Members { members, .. } = &self.get(index).shape { members } else { &[] }
    }

    /// Where this byte of an object of `size` lies in its element, if it lies in one.
    #[inline]
    pub fn within(&self, elements: &Elements, size: u64, offset: u64) -> Option<u64> {
        let (size, offset) =
            (size.checked_sub(elements.start)?, offset.checked_sub(elements.start)?);
        let own = Some(self.get(elements.element).size).filter(|own| (1..=size).contains(own))?;
        let is_open = || self.members(elements.element).last().is_some_and(|it| it.size.is_none());
        match () {
            _ if offset >= size => None,
            _ if offset < own => Some(offset),
            _ if elements.is_inferred && is_open() => Some(offset),
            _ => (elements.may_repeat && size % own == 0).then_some(offset % own),
        }
    }

    #[inline]
    pub fn path(&self, mut index: TypeIndex, mut offset: u64) -> Path {
        let mut path = Path::new();
        loop {
            if let Shape::Array { element } = self.get(index).shape {
                (index, offset) = (element, offset % self.get(element).size.max(1));
                continue;
            }
            let (members, depth) = (self.members(index), path.len());
            let has_it = |it: &Member| {
                offset
                    .checked_sub(it.offset)
                    .is_some_and(|into| it.size.is_none_or(|size| into < size))
            };
            let found = (0..).zip(members).filter(|(_, member)| has_it(member));
            path.extend(found.take(MOST_LISTED + 1).map(|(number, _)| (index, number)));
            let [(_, number)] = path[depth..] else { return path };
            let member = &members[number as usize];
            (index, offset) = (member.of, offset - member.offset);
        }
    }

    /// `Order.price`, or `Order.{id, price}` for several.
    pub fn name(&self, paths: impl IntoIterator<Item = Path>) -> Option<String> {
        let mut fields: Vec<Names> = Vec::new();
        for field in paths.into_iter().flat_map(|path| self.fields(&path)) {
            fields.extend((!fields.contains(&field)).then_some(field));
        }
        let groups = fields.chunk_by(|one, other| one.0 == other.0).map(|group| {
            let names = group.iter().take(MOST_LISTED).map(|(_, member)| member.as_str());
            let list =
                Vec::from_iter(names.chain((group.len() > MOST_LISTED).then_some("…"))).join(", ");
            let structure = if group[0].0.is_empty() { "struct" } else { group[0].0 };
            if group.len() == 1 {
                format!("{structure}.{list}")
            } else {
                format!("{structure}.{{{list}}}")
            }
        });
        Some(Vec::from_iter(groups).join(", ")).filter(|name| !name.is_empty())
    }

    /// The paths to these bytes of an object of `size`, in order.
    pub fn paths(&self, elements: &Elements, size: u64, bytes: Range<u64>) -> Vec<Path> {
        let offsets = bytes.filter_map(|offset| self.within(elements, size, offset));
        let mut paths = Vec::from_iter(offsets.map(|offset| self.path(elements.element, offset)));
        paths.sort();
        paths.dedup();
        paths
    }

    fn fields(&self, path: &Path) -> Vec<Names<'_>> {
        let Some(&(last, _)) = path.last() else { return Vec::new() };
        let (outer, choices) = path.split_at(path.partition_point(|(index, _)| *index != last));
        choices.iter().filter_map(|choice| self.field(outer.iter().chain([choice]))).collect()
    }

    /// From the outermost of the user's own structures on, and through theirs alone. Where there is
    /// none, the innermost of a library's.
    fn field<'a>(&self, path: impl Iterator<Item = &'a (TypeIndex, u32)>) -> Option<Names<'_>> {
        let (mut root, mut own, mut of_library) = (None, Vec::new(), None);
        for &(index, number) in path {
            let Shape::Members { name, is_library, members } = &self.get(index).shape else {
                continue;
            };
            let member = Some(members[number as usize].name.as_str()).filter(|it| !it.is_empty());
            if *is_library {
                let outer = of_library.filter(|_| name.is_empty()).map(|(outer, _)| outer);
                of_library =
                    member.map(|member| (outer.unwrap_or(name.as_str()), member)).or(of_library);
            } else {
                root = root.or(Some(name.as_str()));
                own.extend(member);
            }
        }
        match own[..] {
            [] => of_library.map(|(name, member)| (root.unwrap_or(name), member.into())),
            _ => Some((root?, own.join("."))),
        }
    }
}
