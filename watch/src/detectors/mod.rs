//! Patterns that software cannot see: reloads, row hammering and late DMA.
//!
//! Each detector scans every record, whatever the filters say. Only its findings need an owner.

mod frequent;
mod late_dma;

use std::fmt;
use std::time::Duration;

use hmtt_annotate::{Batch, Class, View};
use hmtt_machine::dram::{Banks, Dram, Outcome};
use hmtt_protocol::{BusRecord, Op};

use crate::alert::Kind;
use crate::alerter::{Alerter, Offence};
use crate::clock::Clock;
use crate::rules::Rules;
use frequent::Frequent;
use late_dma::LateDma;

pub(crate) struct Detectors {
    reload: Option<Reload>,
    hammer: Option<Hammer>,
    late_dma: Option<LateDma>,
}

struct Reload {
    /// By line.
    reads: Frequent,
    window: Duration,
}

struct Hammer {
    banks: Banks,
    bank_count: u64,
    /// By row and bank.
    activations: Frequent,
}

impl Detectors {
    pub fn new(rules: &Rules, dram: &Dram, clock: Clock) -> Self {
        let reload = rules.reload.map(|limit| Reload {
            reads: Frequent::new(limit.count, clock.cycle(limit.window).0),
            window: limit.window,
        });
        let refresh_window = clock.cycle(Duration::from_nanos(dram.refresh_window_ns()));
        let hammer = rules.hammer.map(|limit| Hammer {
            banks: Banks::new(dram, dram.page_policy, None),
            bank_count: dram.map.banks() as u64,
            activations: Frequent::new(limit, refresh_window.0),
        });
        let late_dma = rules.late_dma.map(|window| LateDma::new(clock.cycle(window)));
        Self { reload, hammer, late_dma }
    }

    /// Says whether there are findings among a batch's records.
    pub fn scan(&mut self, records: &[BusRecord], view: View) -> bool {
        let has_reloads = self.reload.as_mut().is_some_and(|Reload { reads, .. }| {
            reads.scan(records, |record| (record.address().0, record.op() == Op::Read))
        });
        let has_hammering = self.hammer.as_mut().is_some_and(|hammer| {
            let Hammer { ref mut banks, bank_count, ref mut activations } = *hammer;
            activations.scan(records, |record| {
                // Without refreshes, the time makes no difference.
                let (outcome, bank) = banks.access(record.address(), 0);
                (banks.last_row(bank) * bank_count + u64::from(bank), outcome != Outcome::Hit)
            })
        });
        let has_late_dma = self.late_dma.as_mut().is_some_and(|it| it.scan(records, view));
        has_reloads || has_hammering || has_late_dma
    }

    /// For the batch that was scanned last.
    pub fn accuse(&self, batch: &Batch, alerter: &mut Alerter) {
        if let Some(Reload { reads, window }) = &self.reload {
            for &(position, _) in reads.findings() {
                let deed = format_args!("fetched one line {} times within {window:?}", reads.limit);
                accuse(Kind::Reload, deed, batch, position, alerter);
            }
        }
        if let Some(Hammer { bank_count, activations, .. }) = &self.hammer {
            for &(position, key) in activations.findings() {
                let (row, bank, limit) = (key / bank_count, key % bank_count, activations.limit);
                let deed = format_args!(
                    "activated row {row} of bank {bank} {limit} times within a refresh window"
                );
                accuse(Kind::Hammer, deed, batch, position, alerter);
            }
        }
        self.late_dma.iter().for_each(|late_dma| late_dma.accuse(batch, alerter));
    }
}

/// Names whoever made the access that reached a limit.
fn accuse(kind: Kind, deed: fmt::Arguments, batch: &Batch, position: usize, alerter: &mut Alerter) {
    let (access, mut actors) = (&batch.access(position), Vec::new());
    if access.class != Class::Tracer {
        batch.actors(position, &mut actors);
        let (vaddr, actors) = (access.vaddr(), &actors[..]);
        let offence = Offence { kind, rule: None, access, vaddr, actors, doubts: &[], deed };
        alerter.raise(&offence, batch);
    }
}
