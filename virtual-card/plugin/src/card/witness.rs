//! Who really runs, read from the guest kernel's own structures and never from our hooks.

use std::collections::HashMap;

use hmtt_protocol::{Frame, PhysAddr, VirtAddr};
use hmtt_vm_abi::KernelLayout;

use crate::ram::Ram;

/// Past this many, the known pages of code are forgotten and found again.
const MAX_CODE_PAGES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: u32,
    pub life: u16,
    page_table: PhysAddr,
    /// The kernel's number for the address space, which it never reuses.
    space: u64,
}

pub struct Witness {
    ram: Ram,
    layout: KernelLayout,
    current: Option<Process>,
    /// Of each pid: its latest address space, and how many came before.
    lives: HashMap<u32, (u64, u16)>,
    code: HashMap<(u64, Frame), VirtAddr>,
}

impl Witness {
    pub fn new(ram: Ram, layout: KernelLayout) -> Self {
        Self { ram, layout, current: None, lives: HashMap::new(), code: HashMap::new() }
    }

    /// The address space may have changed.
    pub fn look_again(&mut self) {
        self.current = None;
    }

    /// Only while `cpu` runs user code: in the kernel, a switch may be half done.
    #[inline]
    pub fn process(&mut self, cpu: u32) -> Option<Process> {
        if self.current.is_none() {
            self.current = self.find(cpu);
        }
        self.current
    }

    #[cold]
    fn find(&mut self, cpu: u32) -> Option<Process> {
        let Self { ram, layout, .. } = *self;
        let per_cpu = ram.kernel_word(layout.per_cpu_offsets, 8 * u64::from(cpu))?;
        let task = ram.kernel_word(per_cpu, layout.current_task)?;
        let mm = ram.kernel_word(task, layout.task_mm)?;
        // A `vfork` child runs in its parent's address space, and counts as the parent.
        let owner = ram.kernel_word(mm, layout.mm_owner).filter(|&owner| owner != 0);
        let pid = ram.kernel_word(owner.unwrap_or(task), layout.task_tgid)? as u32;
        let space = ram.kernel_word(mm, layout.mm_id)?;
        let page_table = Ram::kernel_physical(ram.kernel_word(mm, layout.mm_pgd)?)?;
        let (latest, life) = self.lives.entry(pid).or_insert((space, 0));
        if *latest != space {
            (*latest, *life) = (space, life.wrapping_add(1));
        }
        Some(Process { pid, life: *life, page_table, space })
    }

    /// Where `process` runs the code at `paddr`. QEMU cannot say: it reuses a translated block
    /// wherever the code is mapped.
    pub fn code_address(&mut self, process: Process, paddr: PhysAddr) -> Option<VirtAddr> {
        let ram = self.ram;
        let known = |code: &HashMap<_, VirtAddr>| {
            let vaddr =
                VirtAddr(code.get(&(process.space, paddr.frame()))?.0 + paddr.page_offset());
            (ram.walk(process.page_table, vaddr)?.paddr == paddr).then_some(vaddr)
        };
        known(&self.code).or_else(|| {
            if self.code.len() > MAX_CODE_PAGES {
                self.code.clear();
            }
            ram.code_pages(process.page_table, &mut |vaddr, page| {
                self.code.insert((process.space, page.frame()), vaddr);
            });
            known(&self.code)
        })
    }
}
