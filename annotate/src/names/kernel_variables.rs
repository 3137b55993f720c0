//! The kernel's static and per-CPU variables, by their physical addresses.

use std::ops::Range;

use hmtt_protocol::event;
use hmtt_protocol::{Frame, PAGE_SIZE};
use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::ids::VariableId;

/// Variables that lie one behind the other.
#[derive(Serialize, Deserialize)]
struct Table {
    kind: String,
    /// The id of its first.
    first: usize,
    /// Where each ends, from the table's start.
    ends: Vec<u32>,
    /// With a space between them. Few are ever needed, so they are not split.
    names: String,
    has_name: Vec<bool>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KernelVariables {
    tables: Vec<Table>,
    /// Which table lies there, and where it starts.
    places: RangeMap<u64, (usize, u64)>,
}

impl KernelVariables {
    pub fn add(
        &mut self,
        event::KernelVariables { kind, bases, sizes, names }: &event::KernelVariables,
    ) {
        let ends = sizes.iter().scan(0_u32, |end, size| {
            *end = end.checked_add(*size)?;
            Some(*end)
        });
        let ends = Vec::from_iter(ends);
        let size = u64::from(ends.last().copied().unwrap_or(0));
        for place in
            bases.iter().map(|base| base.0..base.0.saturating_add(size)).filter(|it| !it.is_empty())
        {
            self.places.insert(place.clone(), (self.tables.len(), place.start));
        }
        let first = self.tables.last().map_or(0, |last| last.first + last.ends.len());
        let has_name = names.split(' ').map(|name| !name.is_empty()).collect();
        self.tables.push(Table { kind: kind.clone(), first, ends, names: names.clone(), has_name });
    }

    pub fn lie_in(&self, frame: Frame) -> bool {
        let start = frame.0 * PAGE_SIZE;
        self.places.overlaps(&(start..start.saturating_add(PAGE_SIZE)))
    }

    /// The one that has all of these bytes.
    pub fn holding(&self, bytes: Range<u64>) -> Option<VariableId> {
        let &(table, start) = self.places.get(&bytes.start)?;
        let table = &self.tables[table];
        let index = table.ends.partition_point(|end| u64::from(*end) <= bytes.start - start);
        let has_all = bytes.end - start <= u64::from(*table.ends.get(index)?);
        (has_all && *table.has_name.get(index)?)
            .then(|| VariableId::from_index(table.first + index))
    }

    /// Such as `[per-cpu] runqueues`.
    pub fn name(&self, id: VariableId) -> String {
        let table =
            &self.tables[self.tables.partition_point(|table| table.first <= id.index()) - 1];
        format!(
            "[{}] {}",
            table.kind,
            table.names.split(' ').nth(id.index() - table.first).unwrap_or_default()
        )
    }
}
