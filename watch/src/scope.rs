//! Which accesses the user wants to hear of. The others still move the rules and detectors along.

use std::time::Duration;

use hmtt_annotate::{Access, Catalogue};

use crate::actors::{Actor, Answer};
use crate::rules::Who;

/// The default takes in everything.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub from: Duration,
    /// Watching ends here.
    pub to: Option<Duration>,
    /// Empty for all.
    pub pids: Vec<u32>,
    /// The reader's innermost region.
    pub region: Option<String>,
}

impl Scope {
    pub(crate) fn has_ended(&self, time: Duration) -> bool {
        self.to.is_some_and(|to| time >= to)
    }

    pub(crate) fn has_time(&self, time: Duration) -> bool {
        time >= self.from && !self.has_ended(time)
    }

    /// Those that name what the capture has not shown by `time`: a slip would hide every alert.
    pub(crate) fn idle_filters(&self, time: Duration, catalogue: &Catalogue) -> Vec<String> {
        let is_known = |pid: u32| catalogue.processes().iter().any(|process| process.pid == pid);
        let pids = self.pids.iter().filter(|pid| !is_known(**pid));
        let region = self.region.iter().filter(|name| !catalogue.regions().contains(name));
        (pids.map(|pid| format!("--pid {pid}")))
            .chain(region.map(|name| format!("--region {name:?}")))
            .chain((time < self.from).then(|| format!("--from {:?}", self.from)))
            .collect()
    }

    /// Whether the actor is, or could be, one of those asked for.
    pub(crate) fn has_actor(&self, actor: &Actor, catalogue: &Catalogue) -> bool {
        let may_be = |who| actor.is(&who, false, catalogue) != Answer::No;
        (self.pids.is_empty() || self.pids.iter().copied().map(Who::Pid).any(may_be))
            && self.region.clone().map(Who::Region).is_none_or(may_be)
    }

    pub(crate) fn has_owner(&self, access: &Access, catalogue: &Catalogue) -> bool {
        let pid = || access.process.map(|id| catalogue.process(id).pid);
        let region = || access.region.map(|id| catalogue.region(id));
        (self.pids.is_empty() || pid().is_some_and(|pid| self.pids.contains(&pid)))
            && (self.region.is_none() || self.region.as_deref() == region())
    }
}
