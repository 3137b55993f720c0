//! The columns of the tabular formats.

use std::ops::Range;
use std::str::FromStr;

use hmtt_annotate::{
    Access, Actor, Batch, Catalogue, Class, FunctionId, Group, Key, Keys, MappingId, Needs,
    ObjectId, Party, ProcessId, RegionId, SiteId, Source, TermId, ThreadId, Trace, VariableId,
};
use hmtt_capture::{Detail, RecordDetails};
use hmtt_protocol::Op;
use hmtt_protocol::event::MemoryLevel;
use rustc_hash::FxHashMap;

/// Stands for a cell with no value. No address, time or id is this large.
pub const EMPTY: u64 = u64::MAX;

/// Consecutive accesses, with what the chosen columns need besides.
#[derive(Default)]
pub struct Rows {
    accesses: Vec<Access>,
    actors: Vec<Actor>,
    details: Vec<RecordDetails>,
    kernel_rows: Vec<Option<Group>>,
    /// Both by the place of their key in [`KEYS`].
    terms: Vec<[Option<TermId>; 3]>,
    numberings: [Option<hmtt_annotate::Rows>; 3],
    numbers: Vec<u32>,
}

impl Rows {
    pub fn add(&mut self, batch: &Batch, positions: &[usize], columns: &Columns) {
        let positions = || positions.iter().copied();
        self.accesses.extend(positions().map(|at| batch.access(at)));
        if columns.has_actors {
            self.actors.extend(positions().map(|at| batch.actor(at)));
        }
        if columns.has_details {
            self.details.extend(positions().map(|at| batch.details(at)));
        }
        if columns.has_kernel_names {
            self.kernel_rows.extend(positions().map(|at| batch.kernel_row(at)));
        }
        if columns.has_terms {
            let start = self.terms.len();
            self.terms.resize(self.accesses.len(), [None; 3]);
            for (place, key) in
                KEYS.into_iter().enumerate().filter(|(_, key)| columns.keys.contains(key))
            {
                let rows =
                    self.numberings[place].get_or_insert_with(|| hmtt_annotate::Rows::new(key));
                rows.number(batch, &mut self.numbers);
                for (terms, at) in self.terms[start..].iter_mut().zip(positions()) {
                    if let Group::Term { term, .. } = rows.groups()[self.numbers[at] as usize] {
                        terms[place] = Some(term);
                    }
                }
            }
        }
    }

    pub fn count(&self) -> usize {
        self.accesses.len()
    }

    pub fn clear(&mut self) {
        self.accesses.clear();
        self.actors.clear();
        self.details.clear();
        self.kernel_rows.clear();
        self.terms.clear();
    }
}

pub struct Column {
    pub name: &'static str,
    pub kind: Kind,
    /// Appends a cell for each of these rows.
    pub cells: fn(&Trace, &Rows, Range<usize>, &mut Vec<u64>),
}

#[derive(Clone, Copy)]
pub enum Kind {
    Number,
    Address,
    /// The cell is a key, which this turns into text.
    Text(Namer),
}

pub type Namer = fn(&Catalogue, usize) -> String;

/// Columns whose cells come from one list of [`Rows`].
macro_rules! columns {
    (|$trace:ident, $item:ident in $list:ident| $($name:ident: $kind:expr => $cell:expr,)*) => {
        &[$(Column {
            name: stringify!($name),
            kind: $kind,
            cells: |$trace, rows, part, cells| {
                let _ = $trace;
                let items = rows.$list[part].iter();
                cells.extend(items.map(|$item| $cell.map_or(EMPTY, |cell| cell as u64)));
            },
        }),*]
    };
}

const CLASSES: [Class; 5] =
    [Class::Attributed, Class::Ambiguous, Class::Kernel, Class::Tracer, Class::Unknown];
const SOURCES: [Source; 5] =
    [Source::Cpu, Source::Preparation, Source::PageWalk, Source::Dma, Source::CpuOrDevice];
const PARTIES: [Party; 4] = [Party::Process, Party::Kernel, Party::Device, Party::Unknown];
/// By their numbers in a capture.
const KINDS: [&str; 5] = ["demand", "prefetch", "walk", "write-back", "device"];

use Kind::{Address, Number, Text};

#[allow(clippy::unnecessary_cast, reason = "cells come as several types")]
const DEFAULT: &[Column] = columns! { |trace, access in accesses|
    cycle: Number => Some(access.cycle().0),
    time_ns: Number => Some(trace.nanos(access.cycle())),
    op: Text(|_, write| ["R", "W"][write].into()) => Some(access.op() == Op::Write),
    paddr: Address => Some(access.paddr().0),
    class: Text(|_, key| CLASSES[key].name().into())
        => CLASSES.iter().position(|class| *class == access.class),
    source: Text(|_, key| SOURCES[key].name().into())
        => SOURCES.iter().position(|source| *source == access.source),
    process_id: Number => access.process.map(ProcessId::index),
    pid: Number => access.process.map(|id| trace.catalogue().process(id).pid),
    process: Text(process_name) => access.process.map(ProcessId::index),
    tid: Number => access.thread.map(|id| trace.catalogue().thread(id).tid),
    thread: Text(thread_name) => access.thread.map(ThreadId::index),
    vaddr: Address => access.vaddr().map(|vaddr| vaddr.0),
    mapping: Text(|names, key| names.mapping(MappingId::from_index(key)).name.clone())
        => access.mapping.map(MappingId::index),
    object_id: Number => access.object.map(ObjectId::index),
    object: Text(|names, key| names.object_name(ObjectId::from_index(key)))
        => access.object.map(ObjectId::index),
    site_id: Number => access.site.map(SiteId::index),
    site: Text(|names, key| names.site_name(SiteId::from_index(key))) => access.site.map(SiteId::index),
    region: Text(|names, key| names.region(RegionId::from_index(key)).into())
        => access.region.map(RegionId::index),
    function: Text(|names, key| names.function(FunctionId::from_index(key)).into())
        => access.function.map(FunctionId::index),
    unsure: Text(unsure_fields) => unsure_bits(access),
};

const KEYS: [Key; 3] = [Key::Line, Key::Symbol, Key::Field];

/// They come last wherever the default's do, so that no other column has moved for them.
const OF_TERMS: &[Column] = columns! { |trace, terms in terms|
    line: Text(term_name) => terms[0].map(TermId::index),
    symbol: Text(term_name) => terms[1].map(TermId::index),
    field: Text(term_name) => terms[2].map(TermId::index),
};

const OF_ACTORS: &[Column] = columns! { |trace, actor in actors|
    actor: Text(|_, key| PARTIES[key].name().into())
        => PARTIES.iter().position(|party| *party == actor.party),
    actor_pid: Number => actor.pid,
    actor_process: Text(process_name) => actor.process.map(ProcessId::index),
    actor_tid: Number => actor.thread.map(|id| trace.catalogue().thread(id).tid),
    actor_thread: Text(thread_name) => actor.thread.map(ThreadId::index),
    actor_device: Text(|names, key| names.device(key as u32).unwrap_or("unnamed device").into())
        => actor.device,
};

/// Each has the name of its [`Detail`].
#[allow(clippy::unnecessary_cast, reason = "cells come as several types")]
const OF_DETAILS: &[Column] = columns! { |trace, known in details|
    cpu: Number => known.cpu,
    instruction: Address => known.instruction.map(|address| address.0),
    in_kernel: Number => known.in_kernel,
    byte: Number => known.byte,
    kind: Text(|_, key| KINDS[key].into()) => known.kind,
    bytes_used: Number => known.bytes_used,
    latency: Number => known.latency,
    weight: Number => known.weight,
    level: Text(|_, key| MemoryLevel::ALL[key].name().into()) => known.level,
    stall: Number => known.stall,
};

const OF_KERNEL: &[Column] = columns! { |trace, row in kernel_rows|
    kernel_name: Text(kernel_name) => match *row {
        Some(Group::Kernel(name)) => Some(2 * name.index()),
        Some(Group::KernelVariable(variable)) => Some(2 * variable.index() + 1),
        _ => None,
    },
};

fn kernel_name(names: &Catalogue, key: usize) -> String {
    let row = match key % 2 {
        0 => Group::Kernel(MappingId::from_index(key / 2)),
        _ => Group::KernelVariable(VariableId::from_index(key / 2)),
    };
    names.label(row).name
}

fn term_name(names: &Catalogue, key: usize) -> String {
    names.term_name(TermId::from_index(key))
}

fn process_name(names: &Catalogue, key: usize) -> String {
    names.process(ProcessId::from_index(key)).name.clone()
}

fn thread_name(names: &Catalogue, key: usize) -> String {
    names.thread(ThreadId::from_index(key)).name.clone()
}

fn unsure_bits(access: &Access) -> Option<usize> {
    let unsure = access.unsure;
    let fields =
        [unsure.thread(), unsure.object(), unsure.region(), unsure.function(), unsure.address()];
    let bits = fields.iter().rfold(0, |bits, field| bits << 1 | usize::from(*field));
    (bits != 0).then_some(bits)
}

fn unsure_fields(_: &Catalogue, bits: usize) -> String {
    let fields = ["thread", "object", "region", "function", "vaddr"].into_iter().enumerate();
    let set = fields.filter_map(|(bit, field)| (bits >> bit & 1 == 1).then_some(field));
    set.collect::<Vec<_>>().join(" ")
}

/// A choice of columns, in order.
#[derive(Clone)]
pub struct Columns {
    list: Vec<&'static Column>,
    has_actors: bool,
    has_details: bool,
    has_kernel_names: bool,
    has_terms: bool,
    /// Those of the terms that can have a value.
    keys: Vec<Key>,
}

impl Default for Columns {
    fn default() -> Self {
        Self::new(DEFAULT.iter().chain(OF_TERMS).collect())
    }
}

impl Columns {
    fn new(list: Vec<&'static Column>) -> Self {
        let has_any =
            |of: &[Column]| list.iter().any(|own| of.iter().any(|it| it.name == own.name));
        let keys = Vec::from_iter(
            KEYS.into_iter().filter(|key| list.iter().any(|it| it.name == key.name())),
        );
        Self {
            has_actors: has_any(OF_ACTORS),
            has_details: has_any(OF_DETAILS),
            has_kernel_names: has_any(OF_KERNEL),
            has_terms: !keys.is_empty(),
            keys,
            list,
        }
    }

    /// Spares the work for those that this trace leaves empty.
    pub(crate) fn within(mut self, trace: &Trace) -> Self {
        let (has_code, has_types) =
            (trace.manifest().knows(Detail::Instruction), trace.catalogue().has_types());
        self.keys.retain(|&key| has_code || key == Key::Field && has_types);
        self
    }

    /// Those that are not in the default: the actor's, the details, and the name of the kernel's memory.
    pub fn optional() -> Self {
        Self::new(OF_ACTORS.iter().chain(OF_DETAILS).chain(OF_KERNEL).collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static Column> {
        self.list.iter().copied()
    }

    pub(crate) fn details(&self) -> impl Iterator<Item = Detail> {
        let is_chosen = |detail: &Detail| self.iter().any(|column| column.name == detail.name());
        Detail::ALL.iter().copied().filter(is_chosen)
    }

    pub(crate) fn needs(&self) -> Needs {
        let of_objects = ["object_id", "object", "site_id", "site", "unsure", "kernel_name"];
        let any =
            |need: fn(Needs) -> bool| self.keys.iter().any(|&key| need(Keys::from(key).needs()));
        Needs {
            objects: self.iter().any(|column| of_objects.contains(&column.name))
                || any(|it| it.objects),
            details: self.has_details,
            code: self.has_actors || any(|it| it.code),
            fields: any(|it| it.fields),
            ..Needs::default()
        }
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.iter().map(|column| column.name).collect()
    }
}

impl FromStr for Columns {
    type Err = String;

    /// The word `default` stands for all of the default's.
    fn from_str(text: &str) -> Result<Self, String> {
        let all = Self::new(Self::default().iter().chain(Self::optional().iter()).collect());
        let refuse = |why: String| format!("{why}; the columns are {}", all.names().join(", "));
        let (mut chosen, mut has_default): (Vec<&Column>, _) = (Vec::new(), false);
        let separates = |character: char| character.is_whitespace() || ",;".contains(character);
        for name in text.split(separates).filter(|name| !name.is_empty()) {
            let plain = name.to_lowercase().replace('-', "_");
            let meant = match all.iter().find(|column| column.name == plain) {
                Some(column) => std::slice::from_ref(column),
                None if plain == "default" => {
                    has_default = true;
                    DEFAULT
                }
                None => return Err(refuse(format!("there is no column {name:?}"))),
            };
            for column in meant {
                if chosen.iter().any(|earlier| earlier.name == column.name) {
                    return Err(format!("the column {} is named twice", column.name));
                }
                chosen.push(column);
            }
        }
        let unnamed = OF_TERMS
            .iter()
            .filter(|it| has_default && chosen.iter().all(|own| own.name != it.name));
        chosen.extend(Vec::from_iter(unnamed));
        if chosen.is_empty() {
            Err(refuse("no column is named".into()))
        } else {
            Ok(Self::new(chosen))
        }
    }
}

/// The texts of one column, each encoded once. There may be billions of objects, so it forgets.
pub struct Texts<T> {
    namer: Namer,
    encode: fn(String) -> T,
    known: FxHashMap<u64, T>,
}

impl<T> Texts<T> {
    const MOST: usize = 1 << 16;

    pub fn new(namer: Namer, encode: fn(String) -> T) -> Self {
        Self { namer, encode, known: FxHashMap::default() }
    }

    #[inline]
    pub fn get(&mut self, catalogue: &Catalogue, key: u64) -> &T {
        if self.known.len() == Self::MOST {
            self.known.clear();
        }
        self.known
            .entry(key)
            .or_insert_with(|| (self.encode)((self.namer)(catalogue, key as usize)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_detail_has_a_column() {
        // Those say in other words what `instruction`, `tid` and `vaddr` do.
        // `stored_after` serves only to find a write-back's owner.
        let is_own = |it: &&Detail| {
            !matches!(it, Detail::Code | Detail::StoredAfter) && !it.name().starts_with("sampled_")
        };
        assert!(Columns::optional().details().eq(Detail::ALL.iter().filter(is_own).copied()));
    }
}
