//! Whether a cost is worth a finding.

use hmtt_machine::Spec;

use crate::questions::machine_of;
use crate::survey::Survey;

/// No finding rests on fewer accesses.
pub(super) const FEWEST_ACCESSES: u64 = 10_000;
/// Nor on less than one part in this many of the run's time, or without stalls of its traffic.
pub(super) const NOTABLE: u64 = 20;
/// Without stalls, a miss is taken to cost this much, as several overlap.
pub(super) const USUAL_STALL_NS: u64 = 10;

/// What a gain is held against.
pub(super) struct Scale {
    /// Without the time in which all processes slept, which would hide a server's faults.
    pub run_ns: u64,
    pub accesses: u64,
    /// Only if the capture has its stalls.
    pub machine: Option<Spec>,
}

impl Scale {
    pub fn of(survey: &Survey) -> Self {
        let (trace, trust) = (survey.trace, &survey.trust);
        let idle = trace.catalogue().idle_stretches().into_iter();
        let idle =
            idle.map(|it| survey.counted.within(&(trace.nanos(it.start)..trace.nanos(it.end))));
        Self {
            run_ns: survey.counted.total().saturating_sub(idle.sum()),
            accesses: trust.accesses - trust.tracer,
            machine: machine_of(trace).filter(|_| trace.manifest().has_stalls()),
        }
    }

    pub fn is_notable(&self, stall_ns: u64, accesses: u64) -> bool {
        accesses >= FEWEST_ACCESSES
            && match self.machine {
                Some(_) => stall_ns * NOTABLE >= self.run_ns,
                None => {
                    (accesses * NOTABLE >= self.accesses)
                        && accesses * USUAL_STALL_NS * NOTABLE >= self.run_ns
                }
            }
    }
}
