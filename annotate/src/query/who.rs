//! The owners of one physical address.

use std::ops::Range;
use std::time::Duration;

use hmtt_capture::Detail;
use hmtt_protocol::{Cycles, PhysAddr, VirtAddr};
use rayon::prelude::*;

use super::plan::Plan;
use super::trace::Trace;
use crate::align::Alignment;
use crate::attribute::Needs;
use crate::compile::{Area, Change, KernelUse, Timed};
use crate::error::Error;
use crate::names::{CgroupId, Group, MappingId, ObjectId, ProcessId};
use crate::replay::{Holding, View};

/// One page's hold on the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub process: ProcessId,
    pub vaddr: VirtAddr,
    pub mapping: MappingId,
    /// When it was mapped, and unmapped if it was. Given only in a history.
    pub from: Option<Cycles>,
    pub to: Option<Cycles>,
    /// That of the process at the moment, or in a history when the page was mapped.
    pub cgroup: Option<CgroupId>,
    /// Given only for a moment.
    pub object: Option<ObjectId>,
    pub area: Option<Area>,
    /// At that moment it had given up the frame, but its stores may still have been in the cache.
    pub is_former: bool,
    /// False at a moment when the page was being mapped or unmapped, or events were missing.
    pub is_sure: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    pub tenures: Vec<Tenure>,
    /// What the kernel used the frame for at the moment, if that is known.
    pub kernel: Option<Group>,
}

fn tenure(Holding { process, page, mapping, is_sure }: Holding, address: PhysAddr) -> Tenure {
    let vaddr = VirtAddr(page.0 | address.page_offset());
    let (from, to, cgroup, object, area) = (None, None, None, None, None);
    Tenure { process, vaddr, mapping, from, to, cgroup, object, area, is_former: false, is_sure }
}

impl Trace {
    /// A history has no objects, so the filters of objects do not apply to it.
    fn selects(&self, tenure: &Tenure) -> bool {
        self.filter.selects_process(self.catalogue().process(tenure.process))
    }

    fn selects_object(&self, tenure: &Tenure) -> bool {
        let catalogue = self.catalogue();
        let mapping = Group::Mapping(tenure.mapping);
        let stack = tenure.object.and_then(|object| catalogue.object(object).stack);
        let site = stack.and_then(|stack| catalogue.stack(stack)?.site);
        let site = site.map_or(mapping, |site| Group::Site(tenure.process, site));
        let object = tenure.object.map_or(mapping, Group::Object);
        [(&self.filter.site, site), (&self.filter.object, object)].into_iter().all(
            |(text, group)| {
                text.as_ref().is_none_or(|text| catalogue.label(group).name.contains(text))
            },
        )
    }

    /// The pages that have the address at that moment, and those that may have left its line dirty.
    pub fn owners_at(&self, address: PhysAddr, time: Duration) -> Result<Ownership, Error> {
        let cycle = self.cycle_within("--at", time)?;
        self.check_objects(true)?;
        let (cycles, needs) = (cycle..cycle.saturating_add(1), Needs::OBJECTS);
        let plan = Plan { has_spare_thread: self.threads > 1, ..Plan::new(cycles, needs) };
        let (mut annotator, mut feed, _) = self.run(&plan, |_| Ok::<_, Error>(()))?;
        annotator.catch_up(self.position(cycle), &mut feed);
        self.index.check(&feed)?;

        let view = View(&annotator.state);
        let present = view.holders(address.frame()).map(|holding| {
            let own = tenure(holding, address);
            let object = view.object_of_line(own.process, own.vaddr).object;
            Tenure { object, area: view.mapping_at(own.process, own.vaddr), ..own }
        });
        let mut tenures: Vec<Tenure> = present.collect();
        for former in view.former_owners(address).map(|holding| tenure(holding, address)) {
            if !tenures.iter().any(|it| (it.process, it.vaddr) == (former.process, former.vaddr)) {
                let is_own = |id: &ObjectId| self.catalogue().object(*id).process == former.process;
                let object = view.former_object(address).object.filter(is_own);
                tenures.push(Tenure { object, is_former: true, ..former });
            }
        }
        if tenures.is_empty() {
            let next = self.position(cycle);
            let sampled = self
                .sampled(address, cycle..u64::MAX)?
                .into_iter()
                .filter(|(index, _)| *index == next);
            tenures.extend(sampled.map(|(_, own)| {
                let object = view.object_of_line(own.process, own.vaddr).object;
                Tenure {
                    object,
                    area: view.mapping_at(own.process, own.vaddr),
                    from: None,
                    to: None,
                    ..own
                }
            }));
        }
        tenures.retain(|tenure| self.selects(tenure) && self.selects_object(tenure));
        tenures.iter_mut().for_each(|it| it.cgroup = annotator.state.cgroups.of(it.process));
        let kernel = annotator.state.frames.purposes.get(&address.frame()).map(|it| match *it {
            KernelUse::Fixed(named) | KernelUse::Taken(named) => Group::Kernel(named.kind),
            KernelUse::Tracer => Group::Tracer,
        });
        Ok(Ownership { tenures, kernel })
    }

    /// What samples show of the address's frame, each for its own moment, with its index.
    fn sampled(&self, address: PhysAddr, cycles: Range<u64>) -> Result<Vec<(u64, Tenure)>, Error> {
        let mut found = Vec::new();
        if self.manifest().knows(Detail::SampledAddress) {
            let needs = Needs::default();
            let plan = Plan { is_quiet: true, ..Plan::new(cycles, needs) };
            self.run(&plan, |batch| {
                let own = batch.every_access().filter(|it| it.paddr().frame() == address.frame());
                found.extend(own.filter_map(|it| {
                    let (page, now) =
                        (VirtAddr(it.vaddr()?.0 - it.paddr().page_offset()), Some(it.cycle()));
                    let holding =
                        Holding { process: it.process?, page, mapping: it.mapping?, is_sure: true };
                    Some((
                        it.index,
                        Tenure {
                            from: now,
                            to: now,
                            cgroup: it.cgroup,
                            ..tenure(holding, address)
                        },
                    ))
                }));
                Ok::<_, Error>(())
            })?;
        }
        Ok(found)
    }

    /// Where `cycle` lies among the changes.
    fn position(&self, cycle: u64) -> u64 {
        if self.alignment != Alignment::ByIndices {
            return cycle;
        }
        let (number, mut records) = (self.blocks(&(cycle..u64::MAX)).start, Vec::new());
        let Some(block) = self.capture.bus_blocks().get(number) else { return u64::MAX };
        if let Err(damage) = self.capture.reader().bus(number, &mut records) {
            log::warn!("{damage}");
        }
        block.first + records.partition_point(|record| record.cycle.0 < cycle) as u64
    }

    /// Every tenure that overlaps the time range, in the order of their starts.
    pub fn owners(&self, address: PhysAddr) -> Result<Ownership, Error> {
        let wanted = address.frame();
        let step_of = |timed: &Timed| match timed.change {
            Change::Hold { page, frame, count, step, noted }
                if wanted.0.wrapping_sub(frame.0) < count.into() && step.counts().0 != 0 =>
            {
                let own = Holding::of(page.plus(wanted.0 - frame.0), true);
                Some((noted, i64::from(step.counts().0), tenure(own, address)))
            }
            _ => None,
        };
        let summary = &self.index.summary;
        let found = (0..summary.changes.len()).into_par_iter().map(|chunk| {
            Ok(self.index.changes_about(wanted, chunk)?.iter().filter_map(step_of).collect())
        });
        let mut steps = found.collect::<Result<Vec<Vec<_>>, Error>>()?.concat();
        steps.extend(summary.late.iter().filter_map(step_of));
        steps.sort_by_key(|&(cycle, ..)| cycle);

        let (mut tenures, mut open) = (Vec::<Tenure>::new(), rustc_hash::FxHashMap::default());
        for (cycle, count, tenure) in steps {
            let (holds, index) = open.entry((tenure.process, tenure.vaddr)).or_insert((0, 0));
            if *holds == 0 && count > 0 {
                *index = tenures.len();
                let cgroup = self.catalogue().process(tenure.process).cgroup_at(cycle);
                tenures.push(Tenure { from: Some(cycle), cgroup, ..tenure });
            } else if *holds == 1 && count < 0 {
                tenures[*index].to = Some(cycle);
            }
            *holds = (*holds + count).max(0);
        }
        let mapped = tenures.len();
        for (_, own) in self.sampled(address, self.cycles.clone())? {
            let covers = |it: &Tenure| {
                (it.process, it.vaddr) == (own.process, own.vaddr)
                    && it.from <= own.from
                    && it.to.is_none_or(|to| Some(to) >= own.to)
            };
            tenures.extend((!tenures[..mapped].iter().any(covers)).then_some(own));
        }
        tenures.sort_by_key(|tenure| tenure.from);
        tenures.retain(|tenure| {
            let overlaps = tenure.from < Some(Cycles(self.cycles.end))
                && tenure.to.is_none_or(|to| to.0 >= self.cycles.start);
            overlaps && self.selects(tenure)
        });
        Ok(Ownership { tenures, kernel: None })
    }
}
