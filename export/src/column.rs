//! The columns of the tabular formats.

use std::str::FromStr;

use hmtt_annotate::{
    Access, Catalogue, Class, FunctionId, MappingId, Needs, ObjectId, ProcessId, RegionId, SiteId,
    Source, ThreadId, Trace,
};
use hmtt_protocol::Op;
use rustc_hash::FxHashMap;

/// Stands for a cell with no value. No address, time or id is this large.
pub const EMPTY: u64 = u64::MAX;

pub struct Column {
    pub name: &'static str,
    pub kind: Kind,
    /// Appends one cell an access.
    pub cells: fn(&Trace, &[Access], &mut Vec<u64>),
}

#[derive(Clone, Copy)]
pub enum Kind {
    Number,
    Address,
    /// The cell is a key, which this turns into text.
    Text(Namer),
}

pub type Namer = fn(&Catalogue, usize) -> String;

macro_rules! columns {
    (|$trace:ident, $access:ident| $($name:ident: $kind:expr => $cell:expr,)*) => {
        &[$(Column {
            name: stringify!($name),
            kind: $kind,
            cells: |$trace, accesses, cells| {
                let _ = $trace;
                cells.extend(accesses.iter().map(|$access| $cell.map_or(EMPTY, |cell| cell as u64)));
            },
        }),*]
    };
}

const CLASSES: [Class; 5] =
    [Class::Attributed, Class::Ambiguous, Class::Kernel, Class::Tracer, Class::Unknown];
const SOURCES: [Source; 5] =
    [Source::Cpu, Source::Preparation, Source::PageWalk, Source::Dma, Source::CpuOrDevice];

use Kind::{Address, Number, Text};

#[allow(clippy::unnecessary_cast, reason = "cells come as several types")]
const ALL: &[Column] = columns! { |trace, access|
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
    process: Text(|names, key| names.process(ProcessId::from_index(key)).name.clone())
        => access.process.map(ProcessId::index),
    tid: Number => access.thread.map(|id| trace.catalogue().thread(id).tid),
    thread: Text(|names, key| names.thread(ThreadId::from_index(key)).name.clone())
        => access.thread.map(ThreadId::index),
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

fn unsure_bits(access: &Access) -> Option<usize> {
    let unsure = access.unsure;
    let fields = [unsure.thread(), unsure.object(), unsure.region(), unsure.function()];
    let bits = fields.iter().rfold(0, |bits, field| bits << 1 | usize::from(*field));
    (bits != 0).then_some(bits)
}

fn unsure_fields(_: &Catalogue, bits: usize) -> String {
    let fields = ["thread", "object", "region", "function"].into_iter().enumerate();
    let set = fields.filter_map(|(bit, field)| (bits >> bit & 1 == 1).then_some(field));
    set.collect::<Vec<_>>().join(" ")
}

/// A choice of columns, in order. All by default.
#[derive(Clone)]
pub struct Columns(Vec<&'static Column>);

impl Default for Columns {
    fn default() -> Self {
        Self(ALL.iter().collect())
    }
}

impl Columns {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static Column> {
        self.0.iter().copied()
    }

    pub(crate) fn needs(&self) -> Needs {
        let of_objects = ["object_id", "object", "site_id", "site", "unsure"];
        Needs {
            objects: self.iter().any(|column| of_objects.contains(&column.name)),
            ..Needs::default()
        }
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.iter().map(|column| column.name).collect()
    }
}

impl FromStr for Columns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse =
            |why: String| format!("{why}; the columns are {}", Self::default().names().join(", "));
        let mut chosen = Self(Vec::new());
        let separates = |character: char| character.is_whitespace() || ",;".contains(character);
        for name in text.split(separates).filter(|name| !name.is_empty()) {
            let plain = name.to_lowercase().replace('-', "_");
            let column = ALL.iter().find(|column| column.name == plain);
            let column = column.ok_or_else(|| refuse(format!("there is no column {name:?}")))?;
            if chosen.names().contains(&column.name) {
                return Err(format!("the column {} is named twice", column.name));
            }
            chosen.0.push(column);
        }
        if chosen.0.is_empty() { Err(refuse("no column is named".into())) } else { Ok(chosen) }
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
