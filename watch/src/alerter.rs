//! Makes alerts of the offences that are in scope, and silences their repeats.

use std::fmt;
use std::hash::BuildHasher;
use std::time::Duration;

use hmtt_annotate::{Access, Actor, Batch};
use hmtt_protocol::{Cycles, Op, VirtAddr};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::alert::{Alert, Kind, Suspect};
use crate::clock::Clock;
use crate::scope::Scope;

/// Beyond this many, the kinds of alert that are no longer silenced are forgotten.
const REMEMBERED: usize = 1 << 14;

/// An access that deserves an alert.
pub(crate) struct Offence<'a> {
    pub kind: Kind,
    pub rule: Option<&'a str>,
    pub access: &'a Access,
    pub vaddr: Option<VirtAddr>,
    pub actors: &'a [Actor],
    /// Each with whether it holds.
    pub doubts: &'a [(bool, &'static str)],
    /// Completes "Someone ...".
    pub deed: fmt::Arguments<'a>,
}

#[derive(Default)]
struct Silence {
    until: Cycles,
    repeats: u64,
}

pub(crate) struct Alerter {
    pub clock: Clock,
    pub scope: Scope,
    pub pending: Vec<Alert>,
    pub raised: u64,
    pub silenced: u64,
    repeat_after: Cycles,
    /// By the hash of what makes alerts alike.
    silences: FxHashMap<u64, Silence>,
    sweep_at: usize,
}

impl Alerter {
    pub fn new(clock: Clock, scope: Scope, repeat_after: Duration) -> Self {
        Self {
            clock,
            scope,
            pending: Vec::new(),
            raised: 0,
            silenced: 0,
            repeat_after: clock.cycle(repeat_after),
            silences: FxHashMap::default(),
            sweep_at: REMEMBERED,
        }
    }

    pub fn raise(&mut self, offence: &Offence, batch: &Batch) {
        let Offence { kind, rule, access, vaddr, actors, deed, .. } = *offence;
        if !self.scope.has_alert(access, actors, batch) {
            return;
        }
        let doubts = offence.doubts.iter().filter(|(holds, _)| *holds).map(|(_, doubt)| *doubt);
        let certain = doubts.clone().next().is_none();
        let parties = actors.iter().fold(0, |hash: u64, actor| {
            FxBuildHasher.hash_one((hash, actor.party, actor.pid, actor.process, actor.device))
        });
        let likeness = FxBuildHasher.hash_one((kind, rule, access.op(), certain, parties));
        let Some(repeats) = self.admit(likeness, access.cycle()) else { return };
        let who: Vec<_> = actors.iter().map(|actor| Suspect::of(actor, batch.catalogue)).collect();
        let names: Vec<_> = who.iter().map(Suspect::to_string).collect();
        self.pending.push(Alert {
            time_ns: self.clock.nanos(access.cycle()),
            kind,
            rule: rule.map(String::from),
            op: if access.op() == Op::Read { "read" } else { "write" },
            paddr: access.paddr(),
            vaddr,
            who,
            certain,
            doubts: doubts.collect(),
            message: format!("{} {deed}", names.join(" or ")),
            repeats,
        });
    }

    /// The repeats silenced so far, unless this is one more.
    fn admit(&mut self, likeness: u64, now: Cycles) -> Option<u64> {
        if self.silences.len() >= self.sweep_at {
            self.silences.retain(|_, silence| silence.until > now);
            self.sweep_at = REMEMBERED.max(2 * self.silences.len());
        }
        let silence = self.silences.entry(likeness).or_default();
        if now < silence.until {
            silence.repeats += 1;
            self.silenced += 1;
            return None;
        }
        silence.until = Cycles(now.0.saturating_add(self.repeat_after.0));
        self.raised += 1;
        Some(std::mem::take(&mut silence.repeats))
    }
}
