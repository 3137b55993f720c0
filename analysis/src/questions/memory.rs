//! The choice of a memory system, for the analyses that model one.

use hmtt_annotate::Trace;
use hmtt_machine::Spec;
use hmtt_machine::dram::{DEFAULT_PRESET, Dram, PagePolicy};

use crate::Error;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// A preset's name, or a file. Without one, that of the capture's machine, or else the default.
    pub dram: Option<String>,
    /// Overrides the file's.
    pub page_policy: Option<PagePolicy>,
}

/// What the virtual card modelled, unless that was the simple machine.
pub(crate) fn machine_of(trace: &Trace) -> Option<Spec> {
    serde_json::from_value(trace.manifest().machine.clone()?).ok()
}

impl Memory {
    /// With whether it is the one whose controller has served the capture's records.
    pub(super) fn load(&self, trace: &Trace) -> Result<(Dram, bool), Error> {
        let own = machine_of(trace).map(|machine| machine.memory.dram);
        let dram = match (&self.dram, &own) {
            (None, Some(own)) => own.clone(),
            (name, _) => Dram::load(name.as_deref().unwrap_or(DEFAULT_PRESET))?,
        };
        let dram = Dram { page_policy: self.page_policy.unwrap_or(dram.page_policy), ..dram };
        let is_own = own.is_some_and(|own| own == dram);
        Ok((dram, is_own))
    }
}
