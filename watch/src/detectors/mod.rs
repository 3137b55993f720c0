//! Patterns that software cannot see: reloads, row hammering and late DMA.

mod frequent;
mod late_dma;

use std::fmt;
use std::time::Duration;

use hmtt_annotate::{Access, Batch, Class, Placed};
use hmtt_machine::dram::{AddressMap, Dram, PagePolicy};

use crate::actors::{Actor, Cpus};
use crate::alert::{Alerts, Clock, Offence};
use crate::{Kind, Rules};
use frequent::Frequent;
use late_dma::LateDma;

const NO_ROW: u64 = u64::MAX;

pub(crate) struct Detectors {
    reload: Option<(Frequent, Duration)>,
    hammer: Option<Hammer>,
    late_dma: Option<LateDma>,
}

struct Hammer {
    map: AddressMap,
    keeps_rows_open: bool,
    open_rows: Vec<u64>,
    activations: Frequent,
}

impl Detectors {
    pub fn new(rules: &Rules, dram: &Dram, clock: Clock) -> Self {
        let reload = rules.reload.map(|limit| {
            (Frequent::new(limit.count, clock.cycles(limit.window.as_nanos())), limit.window)
        });
        let hammer = rules.hammer.map(|limit| Hammer {
            map: dram.map.clone(),
            keeps_rows_open: dram.page_policy == PagePolicy::Open,
            open_rows: vec![NO_ROW; dram.map.banks()],
            activations: Frequent::new(limit, clock.cycles(dram.refresh_window_ns().into())),
        });
        let late_dma = rules.late_dma.map(|window| LateDma::new(clock.cycles(window.as_nanos())));
        Self { reload, hammer, late_dma }
    }

    pub fn event(&mut self, placed: &Placed) {
        if let Some(late_dma) = &mut self.late_dma {
            late_dma.event(placed);
        }
    }

    #[inline(always)]
    pub fn access(&mut self, access: &Access, batch: &Batch, cpus: &Cpus, alerts: &mut Alerts) {
        if let Some((reads, window)) = &mut self.reload
            && access.op() == hmtt_protocol::Op::Read
        {
            let record = access.record;
            if reads.reaches_limit(record.address().0, record.cycle.0) {
                let limit = reads.limit;
                let deed = format_args!("fetched one line {limit} times within {window:?}");
                accuse(Kind::Reload, deed, access, batch, cpus, alerts);
            }
        }
        if let Some(Hammer { map, keeps_rows_open, open_rows, activations }) = &mut self.hammer {
            {
                let record = access.record;
                let place = map.locate(record.address());
                let stays = if *keeps_rows_open { place.row } else { NO_ROW };
                let key = place.row * open_rows.len() as u64 + u64::from(place.bank);
                if std::mem::replace(&mut open_rows[place.bank as usize], stays) != place.row
                    && activations.reaches_limit(key, record.cycle.0)
                {
                    let (row, bank, limit) = (place.row, place.bank, activations.limit);
                    let deed = format_args!(
                        "activated row {row} of bank {bank} {limit} times within a refresh window"
                    );
                    accuse(Kind::Hammer, deed, access, batch, cpus, alerts);
                }
            }
        }
        let Some(late_dma) = &mut self.late_dma else { return };
        late_dma.access(access, |access, buffer| {
            let late = alerts.clock.time(access.cycle().0 - buffer.cycle);
            let offence = Offence {
                kind: Kind::LateDma,
                rule: None,
                access,
                vaddr: None,
                actors: &[Actor::device(buffer.device)],
                doubts: &[(true, "a CPU can also write a line without reading it")],
                deed: format_args!("wrote a DMA buffer {late:?} after its unmap"),
            };
            alerts.raise(&offence, batch.catalogue);
        });
    }
}

/// Names whoever made the access that reached a limit.
#[cold]
fn accuse(
    kind: Kind,
    deed: fmt::Arguments,
    access: &Access,
    batch: &Batch,
    cpus: &Cpus,
    alerts: &mut Alerts,
) {
    if access.class != Class::Tracer {
        let mut actors = Vec::new();
        cpus.actors(access, batch, &mut actors);
        let (vaddr, actors) = (access.vaddr(), &actors[..]);
        let offence = Offence { kind, rule: None, access, vaddr, actors, doubts: &[], deed };
        alerts.raise(&offence, batch.catalogue);
    }
}
