//! Questions about the running kernel's types.

use std::ffi::OsStr;

use libbpf_rs::btf::types::{Composite, Enum, Func, FuncProto, MemberAttr, Ptr};
use libbpf_rs::btf::{Btf, BtfKind, BtfType, HasSize, ReferencesType, TypeId};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use crate::Error;
use crate::error::BTF_PATH;

/// The kernel's BTF, indexed once: libbpf would search all of it for each name.
pub struct KernelTypes<'a> {
    btf: &'a Btf<'static>,
    types: FxHashMap<&'a OsStr, TypeId>,
    functions: FxHashMap<&'a OsStr, TypeId>,
}

impl<'a> KernelTypes<'a> {
    /// Reads those of the running kernel, and lends them out.
    pub fn with<T>(user: impl FnOnce(&KernelTypes) -> T) -> Result<T, Error> {
        std::fs::metadata(BTF_PATH).map_err(|cause| Error::NoBtf(cause.into()))?;
        let btf = Btf::from_path(BTF_PATH).map_err(|cause| Error::NoBtf(cause.into()))?;
        Ok(user(&KernelTypes::index(&btf)))
    }

    fn index(btf: &'a Btf<'static>) -> Self {
        let mut index = Self { btf, types: FxHashMap::default(), functions: FxHashMap::default() };
        index.functions.reserve(btf.len() / 2);
        for described in btf.type_by_kind::<BtfType>() {
            let names = match described.kind() {
                BtfKind::Struct | BtfKind::Enum => &mut index.types,
                BtfKind::Func => &mut index.functions,
                _ => continue,
            };
            if let Some(name) = described.name() {
                names.entry(name).or_insert(described.type_id());
            }
        }
        index
    }

    /// Where a member lies, in bytes: `offset("file.f_path.dentry")`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let start = (0, self.named::<BtfType>(names.next()?)?.type_id());
        let (offset, _) = names.try_fold(start, |(offset, outer), name| {
            self.member(outer, name).map(|(inner, member)| (offset + inner, member))
        })?;
        Some(offset)
    }

    /// Answers a query of [`hmtt_hook_abi::Layout`].
    pub fn answer(&self, query: &'static str) -> Result<u32, Error> {
        let one = |query: &str| match query.split_once(' ') {
            Some(("sizeof", name)) => Some(self.named::<Composite>(name)?.size() as u32),
            Some((_, constant)) => {
                let (name, constant) = constant.split_once('.')?;
                let values = self.named::<Enum>(name)?;
                let found = values.iter().find(|value| value.name == Some(constant.as_ref()));
                Some(found?.value as u32)
            }
            None => self.offset(query),
        };
        let missing = query.ends_with('?').then_some(hmtt_hook_abi::Layout::MISSING);
        let answer = query.trim_end_matches('?').split('|').find_map(one);
        answer.or(missing).ok_or(Error::UnknownKernel(query))
    }

    /// Whether the function exists and its first parameters are as `expected` has them: the name of
    /// the struct that one points to, `n` for a number, `_` for anything, or `.` for the list's end.
    pub(crate) fn has_function(&self, name: &str, expected: &str) -> bool {
        let function = self.functions.get(OsStr::new(name));
        let function = function.and_then(|id| self.btf.type_by_id::<Func>(*id));
        let prototype = function.and_then(|f| FuncProto::try_from(f.referenced_type()).ok());
        let Some(prototype) = prototype else { return false };
        expected.split(' ').enumerate().all(|(position, expected)| {
            if expected == "." {
                return prototype.len() == position;
            }
            let actual = prototype.get(position).and_then(|parameter| self.plain(parameter.ty));
            actual.is_some_and(|actual| match (expected, Ptr::try_from(actual)) {
                ("_", _) => true,
                (_, Ok(to)) => {
                    to.referenced_type().skip_mods_and_typedefs().name() == Some(expected.as_ref())
                }
                (_, Err(_)) => expected == "n",
            })
        })
    }

    pub(crate) fn has_tracepoint(&self, name: &str, expected: &str) -> bool {
        self.has_function(&format!("__traceiter_{name}"), &format!("_ {expected}"))
    }

    /// aya takes a function to hook from a `Btf` of its own, and only to learn its id. This one has
    /// nothing but these functions, at the kernel's ids, which spares parsing the kernel's again.
    pub(crate) fn ids_for_aya<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> aya::Btf {
        const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
        const HEADER_SIZE: u32 = 24;
        let nameless_pointer = [0, (BtfKind::Ptr as u32) << 24, 0];
        let (mut types, mut texts) = (Vec::new(), vec![0]);
        for name in names {
            let Some(&id) = self.functions.get(OsStr::new(name)) else { continue };
            // The first type has the id 1.
            let count = u32::from(id) as usize;
            types.resize(types.len().max(count), nameless_pointer);
            types[count - 1] = [texts.len() as u32, (BtfKind::Func as u32) << 24, 0];
            texts.extend(name.bytes().chain([0]));
        }
        let types = types.as_bytes();
        let size = types.len() as u32;
        let header = [MAGIC_AND_VERSION, HEADER_SIZE, 0, size, size, texts.len() as u32];
        let file = [header.as_bytes(), types, &texts].concat();
        aya::Btf::parse(&file, aya::Endianness::Little).expect("it is well formed")
    }

    fn named<T: TryFrom<BtfType<'a>>>(&self, name: &str) -> Option<T> {
        self.btf.type_by_id(*self.types.get(OsStr::new(name))?)
    }

    fn plain(&self, id: TypeId) -> Option<BtfType<'a>> {
        Some(self.btf.type_by_id::<BtfType>(id)?.skip_mods_and_typedefs())
    }

    /// Looks inside anonymous structs and unions too.
    fn member(&self, outer: TypeId, name: &str) -> Option<(u32, TypeId)> {
        Composite::try_from(self.plain(outer)?).ok()?.iter().find_map(|member| {
            let (MemberAttr::Normal { offset } | MemberAttr::BitField { offset, .. }) = member.attr;
            let (inner, found) = match member.name.filter(|name| !name.is_empty()) {
                Some(actual) => (actual == name).then_some((0, member.ty))?,
                None => self.member(member.ty, name)?,
            };
            Some((offset / 8 + inner, found))
        })
    }
}
