//! Patterns that software cannot see: reloads, row hammering and late DMA.
//!
//! Each goes through a whole batch in a loop of its own, whatever the filters say.

mod frequent;
mod late_dma;

use std::fmt;
use std::time::Duration;

use hmtt_annotate::{Batch, Class};
use hmtt_machine::dram::{Banks, Dram, Outcome};
use hmtt_protocol::Op;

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
    keys: Keys,
}

/// Some of a batch's positions, each with what it is counted under.
#[derive(Default)]
struct Keys(Vec<(usize, u64)>);

impl Keys {
    /// `key` also says whether the position counts. That is not to be predicted, so nothing
    /// branches on it.
    #[inline(always)]
    fn gather(
        &mut self,
        count: usize,
        mut key: impl FnMut(usize) -> (u64, bool),
    ) -> &[(usize, u64)] {
        self.0.resize(self.0.len().max(count), (0, 0));
        let mut kept = 0;
        for position in 0..count {
            let (key, counts) = key(position);
            self.0[kept] = (position, key);
            kept += usize::from(counts);
        }
        &self.0[..kept]
    }
}

struct Reload {
    reads: Frequent,
    window: Duration,
}

impl Reload {
    fn see(&mut self, batch: &Batch, keys: &mut Keys, alerter: &mut Alerter) {
        let (records, limit, window) = (batch.records, self.reads.limit, self.window);
        let line_if_read = |at: usize| (records[at].address().0, records[at].op() == Op::Read);
        for &(position, line) in keys.gather(records.len(), line_if_read) {
            if self.reads.reaches_limit(line, records[position].cycle.0) {
                let deed = format_args!("fetched one line {limit} times within {window:?}");
                accuse(Kind::Reload, deed, batch, position, alerter);
            }
        }
    }
}

struct Hammer {
    banks: Banks,
    bank_count: u64,
    activations: Frequent,
}

impl Hammer {
    fn see(&mut self, batch: &Batch, keys: &mut Keys, alerter: &mut Alerter) {
        let Self { banks, bank_count, activations } = self;
        let (records, limit, bank_count) = (batch.records, activations.limit, *bank_count);
        let row_if_activated = |at: usize| {
            // Without refreshes, the time makes no difference.
            let (outcome, bank) = banks.access(records[at].address(), 0);
            (banks.last_row(bank) * bank_count + u64::from(bank), outcome != Outcome::Hit)
        };
        for &(position, key) in keys.gather(records.len(), row_if_activated) {
            if activations.reaches_limit(key, records[position].cycle.0) {
                let (row, bank) = (key / bank_count, key % bank_count);
                let deed = format_args!(
                    "activated row {row} of bank {bank} {limit} times within a refresh window"
                );
                accuse(Kind::Hammer, deed, batch, position, alerter);
            }
        }
    }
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
        Self { reload, hammer, late_dma, keys: Keys::default() }
    }

    pub fn see(&mut self, batch: &Batch, alerter: &mut Alerter) {
        if let Some(reload) = &mut self.reload {
            reload.see(batch, &mut self.keys, alerter);
        }
        if let Some(hammer) = &mut self.hammer {
            hammer.see(batch, &mut self.keys, alerter);
        }
        if let Some(late_dma) = &mut self.late_dma {
            late_dma.see(batch, alerter);
        }
    }
}

/// Names whoever made the access that reached a limit.
#[cold]
fn accuse(kind: Kind, deed: fmt::Arguments, batch: &Batch, position: usize, alerter: &mut Alerter) {
    let (access, mut actors) = (&batch.access(position), Vec::new());
    if access.class != Class::Tracer {
        batch.actors(position, &mut actors);
        let (vaddr, actors) = (access.vaddr(), &actors[..]);
        let offence = Offence { kind, rule: None, access, vaddr, actors, doubts: &[], deed };
        alerter.raise(&offence, batch);
    }
}
