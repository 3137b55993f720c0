//! What an alert says.

use std::fmt;

use hmtt_annotate::{Actor, Catalogue, Party};
use hmtt_protocol::{PhysAddr, VirtAddr};
use serde::{Serialize, Serializer};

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Suspect {
    #[serde(serialize_with = "by_name")]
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

fn by_name<S: Serializer>(party: &Party, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(party.name())
}

impl Suspect {
    pub(crate) fn of(actor: &Actor, catalogue: &Catalogue) -> Self {
        let process = actor.process.map(|id| catalogue.process(id).name.as_str());
        let thread = actor.thread.map(|id| catalogue.thread(id));
        Self {
            party: actor.party,
            name: process.or(actor.device.and_then(|id| catalogue.device(id))).map(String::from),
            pid: actor.pid,
            tid: thread.map(|thread| thread.tid),
            thread: thread.map(|thread| thread.name.clone()),
            region: actor.region.map(|id| catalogue.region(id).into()),
            function: actor.function.map(|id| catalogue.function(id).into()),
        }
    }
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
