//! What an alert says, and how its repeats are silenced.

use std::fmt;
use std::hash::BuildHasher;
use std::time::Duration;

use hmtt_annotate::{Access, Catalogue};
use hmtt_protocol::{Op, PhysAddr, VirtAddr};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Serialize, Serializer};

use crate::Scope;
use crate::actors::Actor;

/// Beyond this many, the kinds of alert that are no longer silenced are forgotten.
const REMEMBERED: usize = 1 << 14;

#[derive(Clone, Debug, Serialize)]
pub struct Alert {
    /// From the start of the trace.
    pub time_ns: u64,
    pub kind: Kind,
    pub rule: Option<String>,
    pub op: &'static str,
    #[serde(serialize_with = "as_text")]
    pub paddr: PhysAddr,
    /// In the owner of the rule's memory; for a detector, in the process that owns the line.
    #[serde(serialize_with = "as_optional_text")]
    pub vaddr: Option<VirtAddr>,
    /// One of these made the access.
    pub who: Vec<Suspect>,
    pub certain: bool,
    pub doubts: Vec<&'static str>,
    pub message: String,
    /// How many like it were silenced since the last one.
    pub repeats: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Rule,
    Reload,
    Hammer,
    LateDma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    Process,
    /// With a process: while that one was on the CPU.
    Kernel,
    Device,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Suspect {
    pub party: Party,
    pub name: Option<String>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub thread: Option<String>,
    pub region: Option<String>,
    pub function: Option<String>,
}

fn as_text<S: Serializer>(value: &impl fmt::Display, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(value)
}

fn as_optional_text<S: Serializer>(value: &Option<VirtAddr>, out: S) -> Result<S::Ok, S::Error> {
    value.map(|address| address.to_string()).serialize(out)
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref();
        match (self.party, self.pid) {
            (Party::Process, Some(pid)) => write!(f, "{} ({pid})", name.unwrap_or("a process")),
            (Party::Kernel, Some(pid)) => {
                write!(f, "the kernel, for {} ({pid})", name.unwrap_or("a process"))
            }
            (Party::Kernel, None) => f.write_str("the kernel"),
            (Party::Device, _) => f.write_str(name.unwrap_or("a device")),
            _ => f.write_str("someone unknown"),
        }
    }
}

/// An access that deserves an alert.
pub(crate) struct Offence<'a> {
    pub kind: Kind,
    pub rule: Option<&'a str>,
    pub access: &'a Access,
    pub vaddr: Option<VirtAddr>,
    pub actors: &'a [Actor],
    pub doubts: &'a [(bool, &'static str)],
    /// Completes "Someone ...".
    pub deed: fmt::Arguments<'a>,
}

/// Turns bus time into the trace's.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub ns_per_cycle: f64,
}

impl Clock {
    pub fn nanos(self, cycle: u64) -> u64 {
        (cycle as f64 * self.ns_per_cycle) as u64
    }

    pub fn time(self, cycle: u64) -> Duration {
        Duration::from_nanos(self.nanos(cycle))
    }

    pub fn cycles(self, nanos: u128) -> u64 {
        (nanos as f64 / self.ns_per_cycle) as u64
    }
}

pub(crate) struct Alerts {
    pub clock: Clock,
    pub scope: Scope,
    pub pending: Vec<Alert>,
    pub raised: u64,
    pub silenced: u64,
    repeat_after: u64,
    /// By the hash of what makes alerts alike: the cycle that ends the silence, and the repeats.
    recent: FxHashMap<u64, (u64, u64)>,
    sweep_at: usize,
}

impl Alerts {
    pub fn new(clock: Clock, scope: Scope, repeat_after: u64) -> Self {
        let (pending, recent) = Default::default();
        Self {
            clock,
            scope,
            pending,
            raised: 0,
            silenced: 0,
            repeat_after,
            recent,
            sweep_at: REMEMBERED,
        }
    }

    pub fn raise(&mut self, offence: &Offence, catalogue: &Catalogue) {
        let Offence { kind, rule, access, vaddr, actors, deed, .. } = *offence;
        if !self.scope.has_time(self.clock.time(access.cycle().0))
            || !actors.iter().any(|actor| self.scope.has_actor(actor, catalogue))
        {
            return;
        }
        let doubts = offence.doubts.iter().filter(|(holds, _)| *holds).map(|(_, doubt)| *doubt);
        let certain = doubts.clone().next().is_none();
        let parties = actors.iter().fold(0, |hash: u64, actor| {
            FxBuildHasher.hash_one((hash, actor.party, actor.pid, actor.process, actor.device))
        });
        let likeness = FxBuildHasher.hash_one((kind, rule, access.op(), certain, parties));
        let Some(repeats) = self.admit(likeness, access.cycle().0) else { return };
        let who: Vec<_> = actors.iter().map(|actor| actor.suspect(catalogue)).collect();
        let names: Vec<_> = who.iter().map(Suspect::to_string).collect();
        self.pending.push(Alert {
            time_ns: self.clock.nanos(access.cycle().0),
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
    fn admit(&mut self, likeness: u64, cycle: u64) -> Option<u64> {
        if self.recent.len() >= self.sweep_at {
            self.recent.retain(|_, (until, _)| *until > cycle);
            self.sweep_at = REMEMBERED.max(2 * self.recent.len());
        }
        let (until, repeats) = self.recent.entry(likeness).or_default();
        if cycle < *until {
            *repeats += 1;
            self.silenced += 1;
            return None;
        }
        *until = cycle.saturating_add(self.repeat_after);
        self.raised += 1;
        Some(std::mem::take(repeats))
    }
}
