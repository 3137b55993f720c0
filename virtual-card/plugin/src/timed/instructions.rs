//! The instructions that matter by more than their accesses: fences, readings of the clock, `cpuid`,
//! changes of page table, flushes and prefetches.

use hmtt_protocol::{PAGE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::WINDOW;

use super::blocks::{Calculated, Purpose};
use super::cache_sizes;
use super::state::{AFTER_REGISTERS, RAX, RBX, RCX, RDX, State};
use crate::causes::Maker;

use super::accesses::Tables;
use super::card::{NO_KEY, TimedCard, Unfinished};

impl TimedCard {
    pub(super) fn fence(&mut self) {
        self.system.fence();
        if self.system.has_new_requests() {
            self.label(0, Maker::Kernel);
        }
    }

    pub(super) fn begin_reading_clock(&mut self) {
        self.begin(Unfinished::ReadingClock([RAX, RDX].map(|it| self.register(it))));
    }

    pub(super) fn begin_identifying(&mut self) {
        self.begin(Unfinished::Identifying { leaf: self.register(RAX) as u32 });
    }

    fn begin(&mut self, instruction: Unfinished) {
        self.unfinished = Some(instruction);
        self.key = NO_KEY;
    }

    /// Within the block of the instruction that has begun.
    pub(super) fn finish_in_block(&mut self) {
        self.finish_instruction();
        self.key = self.state.map_or(NO_KEY, State::key);
    }

    pub(super) fn finish_instruction(&mut self) {
        match (self.unfinished.take(), self.state) {
            (Some(Unfinished::ReadingClock(before)), Some(state)) => {
                let after @ [low, high] = [RAX, RDX].map(|it| state.read(it));
                if after != before {
                    self.read_clock(high << 32 | low);
                }
            }
            (Some(Unfinished::Identifying { leaf }), Some(state)) => {
                let before = [RAX, RBX, RCX, RDX].map(|it| (it, state.read(it) as u32));
                let mut answer = before.map(|(_, value)| value);
                cache_sizes::correct(&self.spec, leaf, &mut answer);
                for ((register, _), value) in
                    before.into_iter().zip(answer).filter(|((_, old), new)| old != new)
                {
                    state.write(register, value.into());
                }
            }
            _ => {}
        }
    }

    /// The counter runs on while all CPUs are halted, and so must modelled time.
    fn read_clock(&mut self, counter: u64) {
        // The event of a finished transfer must come after the transfer.
        self.pass_disk_transfers();
        let instructions = self.system.instructions();
        let last = self.last_reading.replace((counter, instructions));
        let last = last.filter(|_| std::mem::take(&mut self.has_idled));
        let idle = last.map_or(0, |(then, done)| {
            counter.saturating_sub(then).saturating_sub(instructions - done)
        });
        let time = self.system.read_clock(idle * 1000);
        self.label(0, Maker::Kernel);
        self.sum_up_walks();
        if self.phase.passes_markers() {
            self.bus.tell_reading(counter, time);
        }
        self.bus.flush_if_stale(&mut self.system);
    }

    pub(super) fn load_page_table(&mut self, register: u8) {
        self.own.page_table = PhysAddr(self.register(register));
        self.system.flush_tlb(None);
        self.sum_up_walks();
        self.bus.tell_walks();
    }

    pub(super) fn count_unknown_hint(&mut self) {
        self.unknown_hints += u64::from(self.phase.passes_accesses() && self.block().is_user);
    }

    fn physical(&self, vaddr: VirtAddr) -> Option<PhysAddr> {
        let walked = || Some(self.guest.ram.walk(self.own.page_table, vaddr)?.paddr);
        let is_cached = |paddr: &PhysAddr| {
            !WINDOW.contains(*paddr) && self.guest.ram.offset_of(*paddr).is_some()
        };
        self.own.translations.get(vaddr).or_else(|| walked().filter(is_cached))
    }

    /// Where the process has the page of an instruction. QEMU runs one translation of a program's code
    /// wherever it is mapped, and keeps the instruction pointer up to date to within a block.
    fn page_of(&self, Calculated { by, vaddr, .. }: &Calculated) -> Option<u64> {
        let pointers = AFTER_REGISTERS.into_iter().map(|it| self.register(it));
        let pages = pointers.flat_map(|it| [it, it.wrapping_add(PAGE_SIZE)]).chain([*vaddr]);
        let holds_it = |page: &u64| {
            self.physical(VirtAddr(*page)).map(|it| it.0)
                == by.code().map(|it| it & !(PAGE_SIZE - 1))
        };
        let is_kernels = (*vaddr as i64) < 0;
        is_kernels
            .then_some(*vaddr & !(PAGE_SIZE - 1))
            .or_else(|| pages.map(|it| it & !(PAGE_SIZE - 1)).find(holds_it))
    }

    pub(super) fn calculate(&mut self, task: &Calculated) {
        let calculation = &task.calculation;
        let page = if calculation.operand.is_relative { self.page_of(task) } else { Some(0) };
        let register = |number: u8| match calculation.calculated >> number & 1 {
            0 => self.register(number),
            _ => self.calculated[usize::from(number)],
        };
        let Some(page) = page else { return self.count_unknown_hint() };
        let value = VirtAddr(calculation.operand.evaluate(register, page));
        match (calculation.target, task.purpose) {
            (Some(target), _) => self.calculated[usize::from(target)] = value.0,
            (None, Purpose::FlushPage) => self.system.flush_tlb(Some(value)),
            // Hardware drops a prefetch of what is not mapped, too.
            (None, Purpose::Hint(hint, step)) => {
                let Some(paddr) = self.physical(value) else { return };
                let access = self.describe(task.by, (value, paddr), 1, false);
                self.system.hint(
                    hint,
                    &step,
                    access,
                    &Tables(&self.guest.ram, self.own.page_table),
                );
                self.label(access.line, self.maker_of(value));
            }
        }
    }
}
