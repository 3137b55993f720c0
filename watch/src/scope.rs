//! Which alerts and traffic the user wants to hear of.
//!
//! A report counts an access under its owner. An alert is about someone else's access to the
//! owner's memory, so the filters of processes and `--region` go by who may have made it, and
//! `--site` and `--object` by every process that has the line.

use std::ops::Range;

use hmtt_annotate::{Access, Actor, Batch, Catalogue, Filter, Group, Holding, Key};
use hmtt_protocol::{Cycles, VirtAddr};

use crate::clock::Clock;
use crate::rules::{Answer, Who};

pub(crate) struct Scope {
    /// Watching ends with it.
    pub cycles: Range<Cycles>,
    filter: Filter,
    /// An actor must be one of each list.
    actors: Vec<Vec<Who>>,
}

impl Scope {
    pub fn new(filter: &Filter, clock: Clock) -> Self {
        let start = clock.cycle(filter.from.unwrap_or_default());
        let end = filter.to.map_or(Cycles(u64::MAX), |to| clock.cycle(to));
        let mut actors: Vec<Vec<Who>> = vec![
            filter.pids.iter().copied().map(Who::Pid).collect(),
            filter.processes.iter().map(|name| Who::process(name)).collect(),
            filter.region.iter().cloned().map(Who::Region).collect(),
        ];
        actors.retain(|list| !list.is_empty());
        Self { cycles: start..end, filter: filter.clone(), actors }
    }

    /// The part of `filter` that the annotator applies, in [`Batch::selected`].
    pub fn for_annotator(filter: &Filter) -> Filter {
        let Filter { during, site, object, .. } = filter.clone();
        Filter { during, site, object, ..Filter::default() }
    }

    /// Whether a thread is in the region of `--during`, if that is given.
    pub fn is_during(&self, batch: &Batch) -> bool {
        let region = self.filter.during.as_ref();
        region.is_none_or(|region| batch.view.has_thread_in(region, batch.catalogue))
    }

    pub fn has_alert(&self, access: &Access, actors: &[Actor], batch: &Batch) -> bool {
        let may_be_meant = |actor: &Actor| {
            let may_be = |who: &Who| who.includes(actor, false, batch.catalogue) != Answer::No;
            self.actors.iter().all(|list| list.iter().any(may_be))
        };
        let has_memory = || {
            let mut holders = batch.view.holders(access.paddr().frame());
            holders.any(|holding| self.has_line(holding, access, batch))
        };
        self.cycles.contains(&access.cycle())
            && actors.iter().any(may_be_meant)
            && (access.selected || self.is_during(batch) && has_memory())
    }

    /// Whether `--site` and `--object` would keep the access, were it the holder's.
    fn has_line(&self, holding: Holding, access: &Access, batch: &Batch) -> bool {
        let Holding { process, page, mapping, .. } = holding;
        let line = VirtAddr(page.0 | access.paddr().page_offset());
        let found = batch.view.object_of_line(process, line);
        let texts = [(Key::Site, &self.filter.site), (Key::Object, &self.filter.object)];
        texts.into_iter().all(|(key, text)| {
            let group = match (key, found.object, found.site) {
                (Key::Object, Some(object), _) => Group::Object(object),
                (_, _, Some(site)) => Group::Site(process, site),
                _ => Group::Mapping(mapping),
            };
            text.as_ref().is_none_or(|text| batch.catalogue.label(group).name.contains(text))
        })
    }

    /// Replaces `counted` with whether each access counts as traffic.
    pub fn select_traffic(&self, batch: &Batch, counted: &mut Vec<bool>) {
        counted.clear();
        let all = batch.records.iter().zip(batch.selected);
        counted.extend(all.map(|(record, is_in)| is_in & self.cycles.contains(&record.cycle)));
        if self.actors.is_empty() {
            return;
        }
        let (filter, catalogue) = (&self.filter, batch.catalogue);
        for (counted, access) in counted.iter_mut().zip(batch.every_access()) {
            let has_process = |id| filter.selects_process(catalogue.process(id));
            let region = access.region.map(|id| catalogue.region(id));
            *counted &= access.process.is_some_and(has_process)
                && (filter.region.is_none() || filter.region.as_deref() == region);
        }
    }

    /// Those that name what the capture has not shown by `now`: a slip would hide every alert.
    /// `has_selected` says whether any access has passed the annotator's part of the filter.
    pub fn idle_filters(&self, now: Cycles, has_selected: bool, names: &Catalogue) -> Vec<String> {
        let Filter { from, pids, processes, region, during, site, object, .. } = &self.filter;
        let has_process = |who: Who| {
            names.processes().iter().any(|process| who.is_process(process.pid, &process.name))
        };
        let mut idle = Vec::new();
        let pids = pids.iter().filter(|pid| !has_process(Who::Pid(**pid)));
        idle.extend(pids.map(|pid| format!("--pid {pid}")));
        let processes = processes.iter().filter(|name| !has_process(Who::process(name)));
        idle.extend(processes.map(|name| format!("--process {name:?}")));
        for (flag, region) in [("--region", region), ("--during", during)] {
            let unknown = region.iter().filter(|name| !names.regions().contains(name));
            idle.extend(unknown.map(|name| format!("{flag} {name:?}")));
        }
        for (flag, text) in [("--site", site), ("--object", object)] {
            idle.extend(text.iter().filter(|_| !has_selected).map(|it| format!("{flag} {it:?}")));
        }
        idle.extend(from.filter(|_| now < self.cycles.start).map(|it| format!("--from {it:?}")));
        idle
    }
}
