//! Who really runs, by the kernel's tasks and address spaces.

use hmtt_protocol::PhysAddr;
use hmtt_vm_abi::{Definition, KernelLayout, Truth};
use rustc_hash::FxHashMap;

use super::legend::Legend;
use crate::ram::Ram;

/// Of a task's flags.
const EXITING: u64 = 0x4;

#[derive(Clone, Copy)]
pub struct Process {
    pub number: u32,
    pub page_table: PhysAddr,
    /// The kernel's number for the address space, which it never reuses.
    pub space: u64,
    pid: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Running {
    /// `None` in the middle of a switch.
    pub thread: Option<u32>,
    pub process: Option<Process>,
}

pub struct Tasks {
    ram: Ram,
    layout: KernelLayout,
    cpu: u32,
    /// With the task that the CPU had, and the one that the scheduler had chosen.
    running: Option<([u64; 2], Running)>,
    /// By their address spaces.
    processes: FxHashMap<u64, Process>,
    /// By pid, how many address spaces it has had.
    lives: FxHashMap<u32, u32>,
    threads: FxHashMap<(u32, Option<u32>), u32>,
}

impl Tasks {
    pub fn new(ram: Ram, layout: KernelLayout, cpu: u32) -> Self {
        let (processes, lives, threads) = Default::default();
        Self { ram, layout, cpu, running: None, processes, lives, threads }
    }

    pub fn switch_to(&mut self, cpu: u32) {
        self.cpu = cpu;
        self.look_again();
    }

    /// The address space may have changed.
    pub fn look_again(&mut self) {
        self.running = None;
    }

    /// In the kernel, the task may change at any instruction.
    #[inline]
    pub fn running(&mut self, is_in_kernel: bool, legend: &mut Legend) -> Running {
        match self.running {
            Some((_, running)) if !is_in_kernel && running.thread.is_some() => running,
            Some((tasks, running)) if Some(tasks) == self.tasks() => running,
            _ => self.find(legend).unwrap_or_default(),
        }
    }

    #[inline]
    fn tasks(&self) -> Option<[u64; 2]> {
        let Self { ram, layout, .. } = self;
        let per_cpu = ram.kernel_word(layout.per_cpu_offsets, 8 * u64::from(self.cpu))?;
        let [current, chosen] = [layout.current_task, layout.chosen_task];
        Some([ram.kernel_word(per_cpu, current)?, ram.kernel_word(per_cpu, chosen)?])
    }

    #[cold]
    fn find(&mut self, legend: &mut Legend) -> Option<Running> {
        let tasks @ [task, chosen] = self.tasks()?;
        let process = self.process_of(task, legend);
        let tid = self.ram.kernel_word(task, self.layout.task_pid)? as u32;
        let is_exiting = self.ram.kernel_word(task, self.layout.task_flags)? & EXITING != 0;
        let pid = process.filter(|_| !is_exiting).map(|process| process.pid);
        let define = || legend.define(&Definition::Thread { tid, pid });
        let thread = *self.threads.entry((tid, pid)).or_insert_with(define);
        let is_told = task == chosen && (thread as usize) < Truth::MOST_THREADS;
        let running = Running { thread: is_told.then_some(thread), process };
        self.running = Some((tasks, running));
        Some(running)
    }

    /// Numbers it, if it is new.
    pub fn process_of(&mut self, task: u64, legend: &mut Legend) -> Option<Process> {
        let Self { ram, layout, .. } = *self;
        let mm = ram.kernel_word(task, layout.task_mm)?;
        let space = ram.kernel_word(mm, layout.mm_id)?;
        if let Some(&known) = self.processes.get(&space) {
            return Some(known);
        }
        // A `vfork` child runs in its parent's address space, and counts as the parent.
        let owner = ram.kernel_word(mm, layout.mm_owner).filter(|&owner| owner != 0);
        let pid = ram.kernel_word(owner.unwrap_or(task), layout.task_tgid)? as u32;
        let page_table = Ram::kernel_physical(ram.kernel_word(mm, layout.mm_pgd)?)?;
        let lives = self.lives.entry(pid).or_default();
        let life = std::mem::replace(lives, *lives + 1);
        let number = legend.define(&Definition::Process { pid, life });
        let process = Process { number, page_table, space, pid };
        ((number as usize) < Truth::MOST_PROCESSES)
            .then(|| *self.processes.entry(space).or_insert(process))
    }

    pub fn space_of(&self, mm: u64) -> Option<u64> {
        self.ram.kernel_word(mm, self.layout.mm_id)
    }

    pub fn space_of_area(&self, area: u64) -> Option<u64> {
        self.space_of(self.ram.kernel_word(area, self.layout.area_mm)?)
    }

    /// `None` for one that is no task's yet, as while `exec` fills it.
    pub fn owner_of(&self, space: u64) -> Option<Process> {
        self.processes.get(&space).copied()
    }

    pub fn end(&mut self, space: u64) -> Option<Process> {
        self.processes.remove(&space)
    }
}
