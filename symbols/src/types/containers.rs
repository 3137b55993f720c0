//! The functions of standard libraries that allocate for a type which they name.

use gimli::constants::*;
use hmtt_protocol::event::TypeIndex;

use super::program::Program;
use super::units::Link;
use crate::mangling;

/// What Rust's containers reach the allocator through, with only a size.
const RUST_PLUMBING: [&str; 8] = [
    "alloc::alloc::",
    "alloc::raw_vec::",
    "alloc::boxed::box_new_uninit",
    "std::alloc::",
    "std::sys::",
    "__rustc::",
    "__rust_",
    "__rdl_",
];
const OF_VECTORS: [&str; 7] =
    ["with_capacity", "try_with_capacity", "reserve", "try_reserve", "grow_", "push", "insert"];

pub enum Role {
    /// It allocates an array of this type, if that could be read.
    Array(Option<TypeIndex>),
    Single(Option<TypeIndex>),
    /// It passes a size on.
    Plumbing,
    Other,
}

pub fn is_plumbing(function: &str) -> bool {
    let path = function.trim_start_matches('<');
    RUST_PLUMBING.iter().any(|it| path.starts_with(it)) || function.ends_with("__libcpp_allocate")
}

impl Program {
    /// Of a function, or an inlined call.
    pub(super) fn role(&mut self, call: Link) -> Role {
        let text = |name| self.units.origins(call).find_map(|die| die.text(name));
        let (name, path) = (text(DW_AT_name).unwrap_or_default(), text(DW_AT_linkage_name));
        let path = mangling::short(&path.unwrap_or_default());
        let path = path.trim_start_matches('<');
        if name == "allocate"
            && !path.starts_with("alloc::")
            && self.units.origins(call).last().is_some_and(|declared| declared.is_library())
        {
            return Role::Array(self.type_of(call).and_then(|result| self.target((result, 0))));
        }
        let mut element = || self.table.of(&self.units, self.units.parameter(call, "T")?);
        let is_of = |kind| path.strip_prefix(kind).is_some_and(|rest: &str| rest.starts_with('<'));
        match () {
            _ if is_of("alloc::raw_vec::RawVec") => Role::Array(element()),
            _ if is_of("alloc::vec::Vec") && OF_VECTORS.iter().any(|it| name.starts_with(it)) => {
                Role::Array(element())
            }
            _ if is_of("alloc::boxed::Box") && name.starts_with("new<") => Role::Single(element()),
            _ if is_plumbing(path) || name.starts_with("__libcpp_") => Role::Plumbing,
            _ => Role::Other,
        }
    }
}
