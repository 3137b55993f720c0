//! The choice of a memory system, for the analyses that model one.

use hmtt_machine::dram::{DEFAULT_PRESET, Dram, PagePolicy};

use crate::Error;

#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    /// A preset's name, or a file.
    pub dram: String,
    /// Overrides the file's.
    pub page_policy: Option<PagePolicy>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { dram: DEFAULT_PRESET.into(), page_policy: None }
    }
}

impl Memory {
    pub(super) fn load(&self) -> Result<Dram, Error> {
        let dram = Dram::load(&self.dram)?;
        Ok(Dram { page_policy: self.page_policy.unwrap_or(dram.page_policy), ..dram })
    }
}
