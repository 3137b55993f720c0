//! Numbers what the truth speaks of, and gathers the definitions until they are sent.

use hmtt_vm_abi::Definition;

#[derive(Default)]
pub struct Legend {
    pub unsent: Vec<u8>,
    processes: u32,
    threads: u32,
    calls: u32,
    objects: u32,
    lines: u32,
}

impl Legend {
    /// Returns its number, if its kind has any.
    pub fn define(&mut self, definition: &Definition) -> u32 {
        definition.append_to(&mut self.unsent);
        let count = match definition {
            Definition::Process { .. } => &mut self.processes,
            Definition::Thread { .. } => &mut self.threads,
            Definition::Calls(_) => &mut self.calls,
            Definition::Object { .. } => &mut self.objects,
            Definition::Line(_) => &mut self.lines,
            Definition::Nothing | Definition::Owner { .. } => return 0,
        };
        std::mem::replace(count, count.saturating_add(1))
    }
}
