//! DWARF's units and their entries, parsed as they are asked for.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::constants::*;
use gimli::{AttributeValue, Dwarf, Operation, UnitHeader, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use crate::debug_info::{DebugInfo, Reader};

pub type Entry = gimli::DebuggingInformationEntry<Reader>;
pub type Value = AttributeValue<Reader>;
/// Whether it lies in the file that `dwz` has made, and its number there.
pub type UnitId = (bool, usize);

const LIBRARIES: [&[u8]; 6] =
    [b"std", b"__gnu_cxx", b"core", b"alloc", b"hashbrown", b"__cxxabiv1"];
/// With more than this many parsed, all are dropped, which bounds the memory.
const MOST_PARSED: usize = 64;
/// An entry may complete another, which completes a third; but not without end.
const MOST_ORIGINS: usize = 8;

pub struct Unit {
    pub id: UnitId,
    dwarf: Arc<Dwarf<Reader>>,
    unit: gimli::Unit<Reader>,
    outline: OnceCell<Outline>,
}

/// What takes a walk through the whole unit to find.
#[derive(Default)]
pub struct Outline {
    /// By their start.
    functions: Vec<(Range<u64>, UnitOffset)>,
    pub variables: Vec<(u64, UnitOffset)>,
    /// The entries that lie in the namespaces of standard libraries.
    libraries: Vec<Range<UnitOffset>>,
}

/// An entry that has not been read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link(pub UnitId, pub UnitOffset);

pub struct Die {
    pub unit: Rc<Unit>,
    pub entry: Entry,
}

pub struct Units {
    pub debug: Arc<DebugInfo>,
    /// Whether any could not be read.
    pub is_damaged: bool,
    dwarfs: [Option<Arc<Dwarf<Reader>>>; 2],
    headers: [Vec<UnitHeader<Reader>>; 2],
    /// By their start.
    code: Vec<(Range<u64>, usize)>,
    parsed: RefCell<FxHashMap<UnitId, Option<Rc<Unit>>>>,
}

fn containing<T: Copy>(ranges: &[(Range<u64>, T)], address: u64) -> Option<T> {
    let before = ranges.partition_point(|(range, _)| range.start <= address);
    ranges[..before].last().filter(|(range, _)| range.contains(&address)).map(|(_, own)| *own)
}

pub fn ranges(unit: UnitRef<Reader>, entry: &Entry) -> Vec<Range<u64>> {
    let Ok(mut all) = unit.die_ranges(entry) else { return Vec::new() };
    let all = std::iter::from_fn(|| all.next().ok()?).map(|range| range.begin..range.end);
    all.filter(|range| range.start != 0 && !range.is_empty()).collect()
}

impl Units {
    pub fn new(debug: Arc<DebugInfo>) -> Option<Self> {
        let main = debug.dwarf.clone()?;
        let mut is_damaged = false;
        let dwarfs = [Some(main.clone()), main.sup.clone()];
        let headers = dwarfs.each_ref().map(|dwarf| {
            let Some(mut all) = dwarf.as_ref().map(|it| it.units()) else { return Vec::new() };
            std::iter::from_fn(|| all.next().inspect_err(|_| is_damaged = true).ok()?).collect()
        });
        let mut code = Vec::new();
        for (number, header) in headers[0].iter().enumerate() {
            let own = main.unit(header.clone()).and_then(|unit| {
                Ok(ranges(unit.unit_ref(&main), &unit.entry(header.root_offset())?))
            });
            is_damaged |= own.is_err();
            code.extend(own.into_iter().flatten().map(|range| (range, number)));
        }
        code.sort_by_key(|(range, _)| range.start);
        is_damaged |= headers[0].is_empty();
        Some(Self { debug, is_damaged, dwarfs, headers, code, parsed: RefCell::default() })
    }

    pub fn all(&self) -> impl Iterator<Item = Rc<Unit>> {
        (0..self.headers[0].len()).filter_map(|number| self.unit((false, number)))
    }

    fn unit(&self, id: UnitId) -> Option<Rc<Unit>> {
        let mut parsed = self.parsed.borrow_mut();
        if parsed.len() >= MOST_PARSED && !parsed.contains_key(&id) {
            parsed.clear();
        }
        parsed.entry(id).or_insert_with(|| self.parse(id).map(Rc::new)).clone()
    }

    fn parse(&self, id @ (is_shared, number): UnitId) -> Option<Unit> {
        let mut dwarf = self.dwarfs[usize::from(is_shared)].clone()?;
        let mut unit = dwarf.unit(self.headers[usize::from(is_shared)][number].clone()).ok()?;
        if let Some(dwo_id) = unit.dwo_id {
            let path = unit.dwo_name().ok()?.and_then(|name| dwarf.attr_string(&unit, name).ok());
            let wanted =
                SplitDwarfLoad { dwo_id, comp_dir: unit.comp_dir.clone(), path, parent: dwarf };
            dwarf = Arc::new(self.debug.split_unit(&wanted)?);
            let mut split = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            split.copy_relocated_attributes(&unit);
            unit = split;
        }
        Some(Unit { id, dwarf, unit, outline: OnceCell::new() })
    }

    pub fn read(&self, Link(id, offset): Link) -> Option<Die> {
        let unit = self.unit(id)?;
        Some(Die { entry: unit.unit.entry(offset).ok()?, unit })
    }

    pub fn function_at(&self, address: u64) -> Option<Link> {
        (address >= self.debug.discarded_end).then_some(())?;
        let unit = self.unit((false, containing(&self.code, address)?))?;
        Some(Link(unit.id, containing(&unit.outline().functions, address)?))
    }

    /// Where an attribute of an entry of `unit` leads.
    pub fn link(&self, unit: &Unit, value: Value) -> Option<Link> {
        let (is_shared, offset) = match value {
            Value::UnitRef(offset) => return Some(Link(unit.id, offset)),
            Value::DebugInfoRef(offset) if unit.unit.dwo_id.is_none() => (unit.id.0, offset),
            Value::DebugInfoRefSup(offset) => (true, offset),
            _ => return None,
        };
        let headers = &self.headers[usize::from(is_shared)];
        let number = headers.partition_point(|it| it.debug_info_offset() <= Some(offset));
        let number = number.checked_sub(1)?;
        Some(Link((is_shared, number), offset.to_unit_offset(&headers[number])?))
    }

    /// The entry, and those that it completes: an inlined call's function, and its declaration.
    pub fn origins(&self, link: Link) -> impl Iterator<Item = Die> {
        let next = |die: &Die| {
            let origin =
                die.value(DW_AT_abstract_origin).or_else(|| die.value(DW_AT_specification));
            self.read(self.link(&die.unit, origin?)?)
        };
        std::iter::successors(self.read(link), next).take(MOST_ORIGINS)
    }

    pub fn type_of(&self, link: Link) -> Option<Link> {
        self.origins(link).find_map(|die| self.link(&die.unit, die.value(DW_AT_type)?))
    }

    /// The type that a template or a generic function has for its parameter of this name.
    pub fn parameter(&self, link: Link, name: &str) -> Option<Link> {
        let is_it = |it: &Die| {
            it.entry.tag == DW_TAG_template_type_parameter
                && it.text(DW_AT_name).is_some_and(|it| it == name)
        };
        let parameter = self.origins(link).find_map(|die| die.children().find(is_it))?;
        self.type_of(parameter.link())
    }
}

impl Unit {
    pub fn get(&self) -> UnitRef<'_, Reader> {
        self.unit.unit_ref(&self.dwarf)
    }

    pub fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| {
            let mut outline = Outline::default();
            // What comes before a damaged entry still holds.
            _ = self.survey(&mut outline);
            outline.functions.sort_by_key(|(range, _)| range.start);
            outline
        })
    }

    fn survey(&self, outline: &mut Outline) -> gimli::Result<()> {
        let (unit, mut entry) = (self.get(), Entry::null());
        let mut entries = self.unit.entries_raw(None)?;
        let mut is_in_library = false;
        while !entries.is_empty() {
            let (offset, is_outermost) = (entries.next_offset(), entries.next_depth() == 1);
            if is_outermost && std::mem::take(&mut is_in_library) {
                outline.libraries.last_mut().into_iter().for_each(|last| last.end = offset);
            }
            let Some(form) = entries.read_abbreviation()? else { continue };
            let has = |name| form.attributes().iter().any(|it| it.name() == name);
            let is_wanted = match form.tag() {
                DW_TAG_subprogram => has(DW_AT_low_pc) || has(DW_AT_ranges),
                DW_TAG_variable => has(DW_AT_location),
                DW_TAG_namespace => is_outermost,
                _ => false,
            };
            if !is_wanted {
                entries.skip_attributes(form.attributes())?;
                continue;
            }
            entries.read_attributes(form.attributes(), &mut entry.attrs)?;
            match form.tag() {
                DW_TAG_subprogram => {
                    outline
                        .functions
                        .extend(ranges(unit, &entry).into_iter().map(|it| (it, offset)));
                }
                DW_TAG_variable => {
                    outline.variables.extend(self.address(&entry).map(|it| (it, offset)))
                }
                _ => {
                    let name =
                        entry.attr_value(DW_AT_name).and_then(|it| unit.attr_string(it).ok());
                    is_in_library = name.is_some_and(|name| LIBRARIES.contains(&name.bytes()));
                    outline
                        .libraries
                        .extend(is_in_library.then_some(offset..UnitOffset(usize::MAX)));
                }
            }
        }
        Ok(())
    }

    /// Of a variable that lies whole at one.
    fn address(&self, variable: &Entry) -> Option<u64> {
        let location = variable.attr_value(DW_AT_location)?.exprloc_value()?;
        let mut steps = location.operations(self.unit.encoding());
        let address = match steps.next().ok()?? {
            Operation::Address { address } => address,
            Operation::AddressIndex { index } => self.get().address(index).ok()?,
            _ => return None,
        };
        (steps.next().ok()?.is_none() && address != 0).then_some(address)
    }
}

impl Die {
    pub fn link(&self) -> Link {
        Link(self.unit.id, self.entry.offset)
    }

    pub fn value(&self, name: DwAt) -> Option<Value> {
        self.entry.attr_value(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.value(name)?.udata_value()
    }

    pub fn text(&self, name: DwAt) -> Option<String> {
        let text = self.unit.get().attr_string(self.value(name)?).ok()?;
        Some(String::from_utf8_lossy(text.bytes()).into_owned())
    }

    pub fn is_library(&self) -> bool {
        let libraries = &self.unit.outline().libraries;
        let before = libraries.partition_point(|range| range.start <= self.entry.offset);
        libraries[..before].last().is_some_and(|range| range.contains(&self.entry.offset))
    }

    pub fn children(&self) -> impl Iterator<Item = Die> + use<> {
        let mut children = Vec::new();
        if let Ok(mut tree) = self.unit.unit.entries_tree(Some(self.entry.offset))
            && let Ok(root) = tree.root()
        {
            let mut all = root.children();
            while let Ok(Some(child)) = all.next() {
                children.push(Die { unit: self.unit.clone(), entry: child.entry().clone() });
            }
        }
        children.into_iter()
    }
}
