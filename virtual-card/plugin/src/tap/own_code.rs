//! Knows the tracer's code, and the places in the kernel that matter, as QEMU translates them.

use hmtt_protocol::{PAGE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::{FACTS, GuestFacts, Landmark, Milestone};

use super::tasks::Kind;
use crate::ram::Ram;
use crate::settings::Settings;

pub struct OwnCode {
    /// Once the guest has told them.
    pub facts: Option<GuestFacts>,
    hides_tracer: bool,
    hides_files: bool,
    shim: Vec<u8>,
}

impl OwnCode {
    pub fn new(settings: &mut Settings) -> Self {
        let Settings { hides_tracer, hides_files, .. } = *settings;
        Self { facts: None, hides_tracer, hides_files, shim: std::mem::take(&mut settings.shim) }
    }

    pub fn read_facts(&mut self, ram: &Ram) {
        self.facts = ram.bytes(FACTS, GuestFacts::ROOM).and_then(GuestFacts::decode);
    }

    pub fn landmark(&self, vaddr: VirtAddr) -> Option<Landmark> {
        let all = &self.facts.as_ref()?.landmarks;
        let (_, landmark) = all[all.binary_search_by_key(&vaddr.0, |it| it.0).ok()?];
        match landmark {
            Landmark::Hook if !self.hides_tracer => None,
            Landmark::HostFiles if !self.hides_files => None,
            _ => Some(landmark),
        }
    }

    pub fn milestone(&self, vaddr: VirtAddr) -> Option<Milestone> {
        Some(self.facts.as_ref()?.milestones.iter().find(|it| it.0 == vaddr.0)?.1)
    }

    pub fn is_marker_address(&self, vaddr: VirtAddr) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.marker_addresses.contains(&vaddr.0))
    }

    pub fn reads_markers(&self, vaddr: u64) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.marker_reader.contains(&vaddr))
    }

    /// Only its first block needs a callback, which hides what it calls.
    pub fn is_hidden_hook(&self, vaddr: VirtAddr) -> bool {
        let mut code = self.facts.iter().flat_map(|facts| &facts.hook_code);
        self.hides_tracer && code.any(|function| function.contains(&vaddr.0))
    }

    /// By the contents of its page, wherever a process has mapped it.
    pub fn is_hidden_shim(&self, ram: &Ram, paddr: PhysAddr) -> bool {
        let page = ram.bytes(PhysAddr(paddr.0 - paddr.page_offset()), PAGE_SIZE as usize);
        let is_ours = |page| self.shim.chunks_exact(PAGE_SIZE as usize).any(|own| own == page);
        self.hides_tracer && page.is_some_and(is_ours)
    }

    /// The daemon has copies of its libraries, so it shares only the vDSO with the program.
    pub fn is_hidden_daemon(&self, ram: &Ram, vaddr: VirtAddr, paddr: PhysAddr) -> bool {
        self.facts.as_ref().is_some_and(|facts| {
            self.hides_tracer
                && !facts.vdso.contains(&vaddr.0)
                && ram
                    .walk(PhysAddr(facts.tracer_page_table), vaddr)
                    .is_some_and(|it| it.paddr == paddr)
        })
    }

    /// Of the task at that address.
    pub fn kind_of(&self, ram: &Ram, task: u64) -> Kind {
        let Some(facts) = &self.facts else { return Kind::Program };
        match ram.kernel_word(task, facts.task_tgid).map(|word| word as u32) {
            Some(0) => Kind::Idle,
            Some(pid) if pid == facts.tracer_pid && self.hides_tracer => Kind::Tracer,
            _ if ram.kernel_word(task, facts.task_mm) == Some(0) => Kind::KernelThread,
            _ => Kind::Program,
        }
    }
}
