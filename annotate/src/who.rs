//! The owners of one physical address.

use std::time::Duration;

use hmtt_protocol::{Cycles, PhysAddr, VirtAddr};
use rayon::prelude::*;

use crate::align::Ties;
use crate::change::{Change, KernelUse, Owner, Timed};
use crate::{Error, Group, MappingId, ObjectId, ProcessId, Trace};

/// One page's hold on the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub process: ProcessId,
    pub vaddr: VirtAddr,
    pub mapping: MappingId,
    /// When it was mapped, and unmapped if it was. Given only in a history.
    pub from: Option<Cycles>,
    pub to: Option<Cycles>,
    /// Given only for a moment.
    pub object: Option<ObjectId>,
    /// False at a moment when the page was being mapped or unmapped, or events were missing.
    pub is_sure: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    pub tenures: Vec<Tenure>,
    /// What the kernel used the frame for at the moment, if that is known.
    pub kernel: Option<Group>,
}

fn tenure(owner: Owner, address: PhysAddr) -> Tenure {
    let vaddr = VirtAddr(owner.vaddr().0 | address.page_offset());
    let (process, mapping) = (owner.process, owner.mapping);
    Tenure { process, vaddr, mapping, from: None, to: None, object: None, is_sure: true }
}

impl Trace {
    fn selects(&self, tenure: &Tenure) -> bool {
        self.selector.as_ref().is_none_or(|only| only.selects_process(tenure.process))
    }

    pub fn owners_at(&self, address: PhysAddr, time: Duration) -> Result<Ownership, Error> {
        let last = self.position(self.cycle_within("--at", time)?);
        let (mut engine, mut feed, _) = self.resume(true, |snapshot| snapshot.at <= last)?;
        engine.catch_up(last, &mut feed);
        self.index.check(&feed)?;
        self.index.check_objects()?;
        let (holdings, purpose) = engine.holdings(address.0);
        let tenures = holdings.into_iter().map(|holding| Tenure {
            object: holding.object,
            is_sure: holding.is_sure,
            ..tenure(holding.owner, address)
        });
        let kernel = purpose.map(|purpose| match purpose {
            KernelUse::Kind(kind) => Group::Kernel(kind),
            KernelUse::Tracer => Group::Tracer,
        });
        Ok(Ownership { tenures: tenures.filter(|tenure| self.selects(tenure)).collect(), kernel })
    }

    /// Where `cycle` lies among the changes.
    fn position(&self, cycle: u64) -> u64 {
        if self.ties != Ties::Indices {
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
        let wanted = address.frame().0;
        let step_of = |timed: &Timed| match timed.change {
            Change::Hold { owner, frame, pages, step, noted }
                if wanted.wrapping_sub(frame) < pages.into() && step.counts().0 != 0 =>
            {
                Some((Cycles(noted), step.counts().0, tenure(owner.plus(wanted - frame), address)))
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
                tenures.push(Tenure { from: Some(cycle), ..tenure });
            } else if *holds == 1 && count < 0 {
                tenures[*index].to = Some(cycle);
            }
            *holds = (*holds + count).max(0);
        }
        tenures.retain(|tenure| {
            let overlaps = tenure.from < Some(Cycles(self.cycles.end))
                && tenure.to.is_none_or(|to| to.0 >= self.cycles.start);
            overlaps && self.selects(tenure)
        });
        Ok(Ownership { tenures, kernel: None })
    }
}
