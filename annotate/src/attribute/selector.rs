//! Which accesses and events pass the filters, other than those of time.

use hmtt_protocol::event::{Body, KernelEvent, ProgramEvent};
use hmtt_protocol::{Op, VirtAddr};

use super::batch::Batch;
use super::filter::Filter;
use super::keys::Key;
use super::owner::Class;
use super::rows::Rows;
use crate::compile::Placed;
use crate::names::{Catalogue, Group, NestId, ProcessId};
use crate::replay::{ObjectAnswer, View};
use crate::trust::LeftOut;

/// A live pass meets objects without end, so what it knows of them is dropped now and then.
const MOST_ROWS: usize = 1 << 22;

/// Keeps the rows whose name holds a text.
struct RowFilter {
    key: Key,
    text: String,
    rows: Rows,
    /// By row.
    passes: Vec<bool>,
    numbers: Vec<u32>,
}

impl RowFilter {
    fn new(key: Key, text: &str) -> Self {
        Self {
            key,
            text: text.into(),
            rows: Rows::new(key),
            passes: Vec::new(),
            numbers: Vec::new(),
        }
    }

    fn holds(&self, group: Group, catalogue: &Catalogue) -> bool {
        catalogue.label(group).name.contains(&self.text)
    }

    fn narrow(&mut self, batch: &Batch, selected: &mut [bool]) {
        if self.passes.len() > MOST_ROWS {
            *self = Self::new(self.key, &self.text);
        }
        self.rows.number(batch, &mut self.numbers);
        for &group in &self.rows.groups()[self.passes.len()..] {
            self.passes.push(self.holds(group, batch.catalogue));
        }
        for (selected, &row) in selected.iter_mut().zip(&self.numbers) {
            *selected &= self.passes[row as usize];
        }
    }

    /// An event passes by the object that it begins or ends, or by what lies at its address.
    fn selects(&self, placed: &Placed, view: View, catalogue: &Catalogue) -> bool {
        let Some(process) = placed.process else { return false };
        let address = address_of(placed);
        let (object, site) = match (placed.object, address) {
            (Some(object), _) => {
                let stack = catalogue.object(object).stack.and_then(|id| catalogue.stack(id));
                (Some(object), stack.and_then(|stack| stack.site))
            }
            (None, Some(address)) => {
                let ObjectAnswer { object, site, .. } = view.object_at(process, address);
                (object, site)
            }
            (None, None) => return false,
        };
        let group = match (self.key, object, site) {
            (Key::Object, Some(object), _) => Some(Group::Object(object)),
            (_, _, Some(site)) => Some(Group::Site(process, site)),
            _ => address.and_then(|at| Some(Group::Mapping(view.mapping_at(process, at)?.mapping))),
        };
        group.is_some_and(|group| self.holds(group, catalogue))
    }
}

fn address_of(placed: &Placed) -> Option<VirtAddr> {
    use KernelEvent::{FutexWait, FutexWake};
    use ProgramEvent::{Lock, Sensitive, Unlock};
    match placed.event.body {
        Body::Kernel(FutexWait { vaddr, .. } | FutexWake { vaddr, .. })
        | Body::Program(Lock { vaddr, .. } | Unlock { vaddr } | Sensitive { vaddr, .. }) => {
            Some(vaddr)
        }
        _ => None,
    }
}

/// What the filters say of one owner, until the state's next epoch.
#[derive(Clone, Copy)]
struct OwnerVerdict {
    epoch: u64,
    has_process: bool,
    is_in_region: bool,
}

pub(super) struct Selector {
    filter: Filter,
    row_filters: Vec<RowFilter>,
    /// By owner.
    verdicts: Vec<Option<OwnerVerdict>>,
    /// For the last epoch: whether any thread is in the region of `--during`, and of `--region`.
    open: Option<(u64, bool, bool)>,
    pub left_out: Option<LeftOut>,
}

impl Selector {
    /// `None` if every access passes.
    pub fn new(filter: &Filter) -> Option<Self> {
        let texts = [(Key::Site, &filter.site), (Key::Object, &filter.object)].into_iter();
        let row_filters = texts.filter_map(|(key, text)| Some(RowFilter::new(key, text.as_ref()?)));
        filter.is_selective().then(|| Self {
            filter: filter.clone(),
            row_filters: row_filters.collect(),
            verdicts: Vec::new(),
            open: None,
            left_out: filter.region.as_ref().map(|_| LeftOut::default()),
        })
    }

    fn open_regions(&mut self, view: View, catalogue: &Catalogue) -> (bool, bool) {
        let is_open = |region: &Option<String>| {
            region.as_ref().is_none_or(|name| view.has_thread_in(name, catalogue))
        };
        let known = self.open.filter(|open| open.0 == view.0.epoch);
        let now = || (view.0.epoch, is_open(&self.filter.during), is_open(&self.filter.region));
        let &mut (_, during, region) = self.open.insert(known.unwrap_or_else(now));
        (during, region)
    }

    fn is_in_region(&self, nest: Option<NestId>, catalogue: &Catalogue) -> bool {
        let is_within = |name: &String| nest.is_some_and(|nest| catalogue.is_within(nest, name));
        self.filter.region.as_ref().is_none_or(is_within)
    }

    fn has_process(&self, process: ProcessId, catalogue: &Catalogue) -> bool {
        self.filter.selects_process(catalogue.process(process))
    }

    #[inline]
    fn verdict(&mut self, batch: &Batch, position: usize) -> OwnerVerdict {
        let (owner, epoch) = (batch.owners[position].index(), batch.view.0.epoch);
        if let Some(known) = self.verdicts[owner].filter(|known| known.epoch == epoch) {
            return known;
        }
        let (access, catalogue) = (batch.access(position), batch.catalogue);
        let has_process = !self.filter.has_processes()
            || access.process.is_some_and(|process| self.has_process(process, catalogue));
        let is_in_region = self.is_in_region(access.nest, catalogue);
        *self.verdicts[owner].insert(OwnerVerdict { epoch, has_process, is_in_region })
    }

    /// An ambiguous access passes a filter of processes if any of its candidates does.
    pub fn select(&mut self, batch: &Batch, selected: &mut [bool]) {
        let (is_during, is_region_open) = self.open_regions(batch.view, batch.catalogue);
        selected.fill(is_during && is_region_open);
        if !(is_during && is_region_open) {
            return;
        }
        self.row_filters.iter_mut().for_each(|filter| filter.narrow(batch, selected));
        if !self.filter.has_processes() && self.filter.region.is_none() {
            return;
        }
        self.verdicts.resize(batch.known_owners.len(), None);
        for (position, selected) in selected.iter_mut().enumerate() {
            let (verdict, owner) = (self.verdict(batch, position), batch.owners[position]);
            let by_candidate = || {
                let mut candidates = batch.candidates(&batch.access(position));
                candidates.any(|candidate| self.has_process(candidate.process, batch.catalogue))
            };
            *selected &= verdict.has_process || batch.owner(owner).has_candidates && by_candidate();
            if let Some(left_out) = &mut self.left_out {
                let is_left_out =
                    *selected && !verdict.is_in_region && batch.owner(owner).class != Class::Tracer;
                let is_read = batch.records[position].op() == Op::Read;
                left_out.reads += u64::from(is_left_out && is_read);
                left_out.writes += u64::from(is_left_out && !is_read);
                *selected &= verdict.is_in_region;
            }
        }
    }

    pub fn selects_event(&mut self, placed: &Placed, view: View, catalogue: &Catalogue) -> bool {
        let (is_during, is_region_open) = self.open_regions(view, catalogue);
        let Filter { pids, processes, during, .. } = &self.filter;
        let is_within = |name: &String| placed.nest.is_some_and(|it| catalogue.is_within(it, name));
        let passes_the_rest = (is_during || during.as_ref().is_some_and(is_within))
            && (pids.is_empty() || pids.contains(&placed.event.pid))
            && (processes.is_empty()
                || placed.process.is_some_and(|process| self.has_process(process, catalogue)))
            && self.row_filters.iter().all(|filter| filter.selects(placed, view, catalogue));
        let is_in_region = self.is_in_region(placed.nest, catalogue);
        if let Some(left_out) = &mut self.left_out {
            left_out.events += u64::from(passes_the_rest && is_region_open && !is_in_region);
        }
        passes_the_rest && is_in_region
    }
}
