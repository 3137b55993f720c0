//! Passes each annotated batch to the rules, the detectors and the tally.

use std::time::Duration;

use hmtt_annotate::{Access, Batch, Catalogue};
use hmtt_protocol::Op;

use crate::actors::Cpus;
use crate::alert::{Alerts, Clock};
use crate::detectors::Detectors;
use crate::guard::Guard;
use crate::status::Tally;
use crate::{Alert, Settings, Status};

pub(crate) struct Watcher {
    guard: Guard,
    detectors: Detectors,
    cpus: Cpus,
    alerts: Alerts,
    tally: Option<Tally>,
    cycle: u64,
    reported_ns: u64,
}

impl Watcher {
    pub fn new(Settings { rules, dram, scope, tally, .. }: &Settings, clock: Clock) -> Self {
        Self {
            guard: Guard::new(rules.rules.clone()),
            detectors: Detectors::new(rules, dram, clock),
            cpus: Cpus::default(),
            alerts: Alerts::new(clock, scope.clone(), clock.cycles(rules.repeat_after.as_nanos())),
            tally: tally.then(Tally::default),
            cycle: 0,
            reported_ns: 0,
        }
    }

    /// How much of the trace has been seen.
    pub fn time(&self) -> Duration {
        self.alerts.clock.time(self.cycle)
    }

    pub fn see(&mut self, batch: &Batch) -> impl Iterator<Item = Alert> {
        batch.every_access().for_each(|access| self.access(&access, batch));
        for placed in batch.events {
            self.cycle = placed.cycle.0;
            self.cpus.event(placed);
            self.guard.event(placed, batch.catalogue);
            self.detectors.event(placed);
        }
        self.alerts.pending.sort_by_key(|alert| alert.time_ns);
        self.alerts.pending.drain(..)
    }

    #[inline]
    fn access(&mut self, access: &Access, batch: &Batch) {
        self.detectors.access(access, batch, &self.cpus, &mut self.alerts);
        if self.guard.may_watch(access.paddr().frame()) {
            self.guard.judge(access, batch, &self.cpus, &mut self.alerts);
        }
        self.cycle = access.cycle().0;
        let Some(tally) = &mut self.tally else { return };
        let Alerts { clock, scope, .. } = &self.alerts;
        if scope.has_time(clock.time(self.cycle)) && scope.has_owner(access, batch.catalogue) {
            tally.add(access, if access.op() == Op::Read { [1, 0] } else { [0, 1] });
        }
    }

    /// Adds what the watcher knows to `status`, and starts a new interval.
    pub fn complete(&mut self, status: Status, catalogue: &Catalogue) -> Box<Status> {
        let time_ns = self.alerts.clock.nanos(self.cycle);
        let mut status = Box::new(Status {
            time_ns,
            watched_ns: time_ns.saturating_sub(self.alerts.scope.from.as_nanos() as u64),
            interval_ns: time_ns.saturating_sub(std::mem::replace(&mut self.reported_ns, time_ns)),
            alerts: self.alerts.raised,
            silenced: self.alerts.silenced,
            idle_rules: self.guard.idle_rules(),
            idle_filters: self.alerts.scope.idle_filters(self.time(), catalogue),
            ..status
        });
        if let Some(tally) = &mut self.tally {
            tally.report(&mut status, catalogue);
        }
        status
    }
}
