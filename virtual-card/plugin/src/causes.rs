//! The truth: what caused each record. A write-back is put down to the line's last writer.

use hmtt_machine::Line;
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::{Cause, Truth};

use crate::ram::Ram;
use crate::witness::Witness;

/// The CPU that makes an access, and the memory in which to find out whom it runs.
#[derive(Clone, Copy)]
pub struct Cpu<'a> {
    pub number: u32,
    pub ram: &'a Ram,
}

/// What made an access.
#[derive(Clone, Copy)]
pub enum Maker {
    Kernel,
    UserCode,
    UserData(VirtAddr),
}

pub struct Causes {
    pub witness: Witness,
    /// If the truth is wanted: for each line of RAM. The host lends memory to touched parts only.
    last_writers: Option<Vec<[u64; 2]>>,
}

impl Causes {
    pub fn new(is_wanted: bool, ram: &Ram) -> Self {
        let lines = (ram.end().0 >> LINE_SHIFT) as usize;
        Self { witness: Witness::default(), last_writers: is_wanted.then(|| vec![[0; 2]; lines]) }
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
    pub fn of_access(&mut self, cpu: Cpu, line: Line, maker: Maker) -> Truth {
        let vaddr = match maker {
            Maker::Kernel => None,
            Maker::UserData(vaddr) => Some(vaddr),
            Maker::UserCode => self.witness.process(cpu.ram, cpu.number).and_then(|process| {
                self.witness.code_address(cpu.ram, process, PhysAddr(line << LINE_SHIFT))
            }),
        };
        vaddr.and_then(|vaddr| self.of_process(cpu, Cause::User, vaddr)).unwrap_or_default()
    }

    #[inline(always)]
    pub fn of_process(&mut self, cpu: Cpu, cause: Cause, vaddr: VirtAddr) -> Option<Truth> {
        let process = self.witness.process(cpu.ram, cpu.number)?;
        let vaddr = VirtAddr(vaddr.0 & !(LINE_SIZE - 1));
        Some(Truth { cause, cpu: cpu.number as u8, pid: process.pid, life: process.life, vaddr })
    }

    #[inline(always)]
    pub fn of_write_back(&self, line: Line) -> Option<Truth> {
        self.last_writers.as_ref().map(|writers| Truth::from_words(writers[line as usize]))
    }

    #[inline(always)]
    pub fn note_store(&mut self, cpu: Cpu, line: Line, maker: Maker) {
        let truth = self.of_access(cpu, line, maker);
        if let Some(writers) = &mut self.last_writers {
            writers[line as usize] = truth.to_words();
        }
    }
}
