//! The columns of some consecutive batches, as they go from the annotating thread to the models.

use std::ops::Range;

use hmtt_annotate::{Source, ThreadId};
use hmtt_capture::AccessKind;
use hmtt_protocol::{BusRecord, Frame, LINE_SHIFT, Op, PhysAddr, VirtAddr};

use super::process::Process;

/// A row of a table. They are numbered in the order in which the trace comes to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Row(pub u32);

impl Row {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where an access is counted in each table of a breakdown.
#[derive(Clone, Copy, Default)]
pub(crate) struct Labels {
    pub process: Process,
    pub row: Row,
    /// Only if the pass has rows by object, and they are not those of `row`.
    pub object: Option<Row>,
}

/// What the models need of an [`Owner`](hmtt_annotate::Owner).
#[derive(Clone, Copy)]
pub(super) struct BriefOwner {
    pub process: Process,
    pub source: Source,
    pub has_address: bool,
    pub is_tracer: bool,
}

#[derive(Default)]
pub(crate) struct Columns {
    pub(super) ns_per_cycle: f64,
    pub(super) records: Vec<BusRecord>,
    pub(super) owners: Vec<BriefOwner>,
    pub(super) selected: Vec<bool>,
    pub(super) rows: Vec<u32>,
    /// These are empty unless they are wanted.
    pub(super) objects: Vec<u32>,
    pub(super) pages: Vec<VirtAddr>,
    pub(super) threads: Vec<Option<ThreadId>>,
    pub(super) stalls: Vec<(u32, Option<AccessKind>)>,
}

impl Columns {
    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub(super) fn clear(&mut self) {
        self.records.clear();
        self.owners.clear();
        self.selected.clear();
        self.rows.clear();
        self.objects.clear();
        self.pages.clear();
        self.threads.clear();
        self.stalls.clear();
    }

    pub(super) fn accesses(&self, positions: Range<usize>) -> Accesses<'_> {
        Accesses { columns: self, positions }
    }
}

/// Yields consecutive accesses, selected or not. The tracer's own are left out, since the program
/// would not have met them in a run of its own.
pub(crate) struct Accesses<'a> {
    columns: &'a Columns,
    positions: Range<usize>,
}

impl<'a> Iterator for Accesses<'a> {
    type Item = Cursor<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Cursor<'a>> {
        let columns = self.columns;
        let position = self.positions.find(|&position| !columns.owners[position].is_tracer)?;
        Some(Cursor { columns, position, record: columns.records[position] })
    }
}

/// Stands at one access, and reads only the columns that it is asked for.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    columns: &'a Columns,
    position: usize,
    record: BusRecord,
}

impl Cursor<'_> {
    /// Nanoseconds since the start of the trace.
    #[inline(always)]
    pub fn time(self) -> u64 {
        // Signed numbers convert in one instruction.
        (self.record.cycle.0 as i64 as f64 * self.columns.ns_per_cycle) as i64 as u64
    }

    #[inline(always)]
    pub fn paddr(self) -> PhysAddr {
        self.record.address()
    }

    #[inline(always)]
    pub fn frame(self) -> Frame {
        self.paddr().frame()
    }

    /// Its place among the lines of its frame.
    #[inline(always)]
    pub fn line_in_frame(self) -> usize {
        (self.paddr().page_offset() >> LINE_SHIFT) as usize
    }

    #[inline(always)]
    pub fn is_write(self) -> bool {
        self.record.op() == Op::Write
    }

    /// A read and a write, one of which is 1.
    #[inline(always)]
    pub fn counts(self) -> [u64; 2] {
        [!self.is_write(), self.is_write()].map(u64::from)
    }

    #[inline(always)]
    pub fn is_selected(self) -> bool {
        self.columns.selected[self.position]
    }

    #[inline(always)]
    pub fn source(self) -> Source {
        self.columns.owners[self.position].source
    }

    /// The one whose page it went to. After a `fork`, that may not be the object's allocator.
    #[inline(always)]
    pub fn process(self) -> Process {
        self.columns.owners[self.position].process
    }

    #[inline(always)]
    pub fn row(self) -> Row {
        Row(self.columns.rows[self.position])
    }

    #[inline(always)]
    pub fn labels(self) -> Labels {
        let object = self.columns.objects.get(self.position).copied().map(Row);
        Labels { process: self.process(), row: self.row(), object }
    }

    /// Needs `Wants::pages`.
    #[inline(always)]
    pub fn page(self) -> Option<VirtAddr> {
        let page = self.columns.pages[self.position];
        self.columns.owners[self.position].has_address.then_some(page)
    }

    /// Needs `Wants::threads`.
    #[inline(always)]
    pub fn thread(self) -> Option<ThreadId> {
        self.columns.threads[self.position]
    }

    /// These two need `Wants::stalls`, and a capture that has them.
    #[inline(always)]
    pub fn stall_ns(self) -> u32 {
        self.columns.stalls.get(self.position).map_or(0, |(stall, _)| *stall)
    }

    #[inline(always)]
    pub fn kind(self) -> Option<AccessKind> {
        self.columns.stalls.get(self.position)?.1
    }

    /// The frame of an access that comes soon, for a model to prefetch what it has about it.
    #[inline(always)]
    pub fn later_frame(self) -> Frame {
        const AHEAD: usize = 16;
        self.columns.records.get(self.position + AHEAD).unwrap_or(&self.record).address().frame()
    }
}
