//! Turns batches into columns, in which each access has the number of its row.

use hmtt_annotate::{Batch, Class, Group, Key, Keys, Rows};

use super::columns::{BriefOwner, Columns};
use super::objects::ObjectRows;
use super::process::Process;
use crate::tally::slot;

/// What an analysis breaks its counts down by, beside the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// The table `objects`, and every ranking by object.
    Objects,
    /// The table `rows`, and every ranking by this key.
    By(Keys),
    /// The same, and the table `objects` too.
    ByAndObjects(Keys),
}

impl Grouping {
    pub fn key(self) -> Keys {
        match self {
            Self::Objects => Key::Object.into(),
            Self::By(key) | Self::ByAndObjects(key) => key,
        }
    }

    pub(crate) fn has_rows(self) -> bool {
        self != Self::Objects
    }

    pub(crate) fn has_objects(self) -> bool {
        !matches!(self, Self::By(_))
    }
}

/// The columns that are filled only on demand.
#[derive(Clone, Copy)]
pub(super) struct Optional {
    pub objects: bool,
    pub pages: bool,
    pub threads: bool,
    pub stalls: bool,
}

pub(super) struct Numbering {
    /// `None` if the key is the object.
    rows: Option<Rows>,
    objects: Option<ObjectRows>,
    threads: Option<Rows>,
    has_pages: bool,
    has_stalls: bool,
    /// By the annotator's number.
    owners: Vec<Option<BriefOwner>>,
    numbers: Vec<u32>,
}

impl Numbering {
    pub fn new(key: Keys, optional: Optional) -> Self {
        Self {
            rows: (key != Key::Object).then(|| Rows::new(key)),
            objects: (key == Key::Object || optional.objects).then(ObjectRows::new),
            threads: optional.threads.then(|| Rows::new(Key::Thread)),
            has_pages: optional.pages,
            has_stalls: optional.stalls,
            owners: Vec::new(),
            numbers: Vec::new(),
        }
    }

    /// What each row stands for.
    pub fn groups(&self) -> &[Group] {
        self.rows.as_ref().map_or_else(|| self.object_groups(), Rows::groups)
    }

    pub fn object_groups(&self) -> &[Group] {
        self.objects.as_ref().map_or(&[], ObjectRows::groups)
    }

    pub fn append(&mut self, batch: &Batch, columns: &mut Columns) {
        columns.records.extend_from_slice(batch.records);
        columns.selected.extend_from_slice(batch.selected);
        if self.has_pages {
            columns.pages.extend_from_slice(batch.pages);
        }
        if self.has_stalls {
            columns
                .stalls
                .extend((0..batch.records.len()).map(|at| (batch.stall_ns(at), batch.kind(at))));
        }
        columns.owners.extend(batch.owners.iter().map(|&id| {
            *slot(&mut self.owners, id.index()).get_or_insert_with(|| {
                let owner = batch.owner(id);
                BriefOwner {
                    process: Process::of_owner(owner),
                    source: owner.source,
                    has_address: owner.has_address(),
                    is_tracer: owner.class == Class::Tracer,
                }
            })
        }));
        if let Some(rows) = &mut self.rows {
            rows.number(batch, &mut self.numbers);
            columns.rows.extend_from_slice(&self.numbers);
        }
        if let Some(objects) = &mut self.objects {
            objects.number(batch, &mut self.numbers);
            let column = if self.rows.is_some() { &mut columns.objects } else { &mut columns.rows };
            column.extend_from_slice(&self.numbers);
        }
        if let Some(threads) = &mut self.threads {
            threads.number(batch, &mut self.numbers);
            let thread = |&number: &u32| match threads.groups()[number as usize] {
                Group::Thread(thread) => Some(thread),
                _ => None,
            };
            columns.threads.extend(self.numbers.iter().map(thread));
        }
    }
}
