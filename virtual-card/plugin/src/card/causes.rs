//! The truth: what caused each record. A write-back is put down to the line's last writer.

use hmtt_machine::Line;
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::{Cause, KernelLayout, Truth};

use super::witness::Witness;
use crate::ram::Ram;

/// What made an access.
#[derive(Clone, Copy)]
pub enum Maker {
    Kernel,
    UserCode,
    UserData(VirtAddr),
}

pub struct Causes {
    /// The one that runs.
    cpu: u32,
    witness: Option<Witness>,
    /// If the truth is wanted: for each line of RAM. The host lends memory to touched parts only.
    last_writers: Option<Vec<[u64; 2]>>,
}

impl Causes {
    pub fn new(is_wanted: bool, memory: u64) -> Self {
        let lines = (Ram::new(memory).end().0 >> LINE_SHIFT) as usize;
        Self { cpu: 0, witness: None, last_writers: is_wanted.then(|| vec![[0; 2]; lines]) }
    }

    pub fn learn(&mut self, ram: Ram, layout: KernelLayout) {
        self.witness = Some(Witness::new(ram, layout));
    }

    pub fn switch_to(&mut self, cpu: u32) {
        self.cpu = cpu;
        self.look_again();
    }

    pub fn look_again(&mut self) {
        self.witness.iter_mut().for_each(Witness::look_again);
    }

    pub fn count_process(&mut self) {
        self.look_again();
        self.witness.iter_mut().for_each(|witness| _ = witness.process(self.cpu));
        self.look_again();
    }

    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.last_writers.is_some()
    }

    /// For a record that is no process's.
    pub fn without_process(&self, cause: Cause) -> Option<Truth> {
        self.is_wanted().then(|| Truth { cause, ..Truth::default() })
    }

    #[inline(always)]
    pub fn of_access(&mut self, line: Line, maker: Maker) -> Truth {
        let vaddr = match (maker, &mut self.witness) {
            (Maker::UserData(vaddr), _) => Some(vaddr),
            (Maker::UserCode, Some(witness)) => witness
                .process(self.cpu)
                .and_then(|process| witness.code_address(process, PhysAddr(line << LINE_SHIFT))),
            _ => None,
        };
        vaddr.and_then(|vaddr| self.of_process(Cause::User, vaddr)).unwrap_or_default()
    }

    #[inline(always)]
    pub fn of_process(&mut self, cause: Cause, vaddr: VirtAddr) -> Option<Truth> {
        let process = self.witness.as_mut()?.process(self.cpu)?;
        let vaddr = VirtAddr(vaddr.0 & !(LINE_SIZE - 1));
        Some(Truth { cause, cpu: self.cpu as u8, pid: process.pid, life: process.life, vaddr })
    }

    #[inline(always)]
    pub fn of_write_back(&self, line: Line) -> Option<Truth> {
        self.last_writers.as_ref().map(|writers| Truth::from_words(writers[line as usize]))
    }

    #[inline(always)]
    pub fn note_store(&mut self, line: Line, maker: Maker) {
        let truth = self.of_access(line, maker);
        if let Some(writers) = &mut self.last_writers {
            writers[line as usize] = truth.to_words();
        }
    }
}
