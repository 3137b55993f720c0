//! The instructions that matter by more than their accesses: signals, readings of the clock, `cpuid`,
//! changes of page table, flushes and prefetches.

use hmtt_machine::code::{Calculation, Hint, Registers};
use hmtt_protocol::{PAGE_SIZE, PhysAddr, Signal, VirtAddr};
use hmtt_vm_abi::{HeapCall, Message, Milestone, Origin, WINDOW};

use super::flow::{Tap, Unfinished};
use super::phase::Phase;
use super::state::{AFTER_REGISTERS, RAX, RDI, State};
use crate::callbacks;
use crate::stream::{Access, Happening, Note};

/// What to do just before an instruction.
#[derive(Clone, Copy)]
pub enum Action {
    /// Only learn which CPU runs.
    Resume,
    Signal(Signal),
    Halt,
    /// Addresses may mean others after it.
    ForgetTranslations,
    LoadPageTable {
        register: u8,
    },
    /// These two have the address of the instruction after them.
    ReadClock(VirtAddr),
    Identify(VirtAddr),
    /// The one before this address may have been one of those two.
    TakeResult(VirtAddr),
    PassMilestone(Milestone),
    EnterAllocator(HeapCall),
    Calculate(Calculated),
    UnknownHint {
        is_user: bool,
    },
}

/// An address that no access shows, or a value on the way to one.
#[derive(Clone, Copy)]
pub struct Calculated {
    pub calculation: Calculation,
    /// `None` for a page that leaves the TLB.
    pub hint: Option<(Hint, Access)>,
    pub by: Origin,
    /// The instruction's, when it was translated.
    pub vaddr: u64,
}

/// What lasts from one action to another.
#[derive(Default)]
pub struct Actions {
    calculated: Registers,
    unknown_hints: u64,
}

impl Actions {
    pub fn take(&mut self, tap: &mut Tap, action: &Action) {
        match *action {
            Action::Resume => {}
            Action::Signal(signal) => self.signal(tap, signal),
            Action::Halt => tap.halt(),
            Action::ForgetTranslations => forget_translations(tap),
            Action::LoadPageTable { register } => load_page_table(tap, register),
            Action::ReadClock(next) => {
                let before = tap.state.map_or([0; 2], State::clock_registers);
                tap.begin_instruction(Unfinished::ReadingClock(before), next);
            }
            Action::Identify(next) => {
                let leaf = tap.register(RAX) as u32;
                tap.begin_instruction(Unfinished::Identifying { leaf }, next);
            }
            // Where blocks are not seen, another CPU or an interrupt may have gone on unnoticed.
            Action::TakeResult(at) if tap.instruments || tap.awaits_result_at(at) => {
                tap.finish_instruction();
            }
            Action::TakeResult(_) => {}
            Action::PassMilestone(milestone) => tap.pass_milestone(milestone),
            Action::EnterAllocator(call) => tap.enter_allocator(call),
            Action::Calculate(ref task) if tap.is_open => self.calculate(tap, task),
            Action::Calculate(_) => {}
            Action::UnknownHint { is_user } => {
                self.unknown_hints += u64::from(is_user && tap.is_open && tap.records);
            }
        }
    }

    pub fn signal(&mut self, tap: &mut Tap, signal: Signal) {
        let before = tap.phase;
        tap.phase = before.after(signal);
        match (signal, before) {
            (_, Phase::Ended) => return,
            (Signal::Arm, Phase::Asleep | Phase::Booting) => arm(tap, before),
            (Signal::Record, Phase::Armed | Phase::Ready) => {
                tap.pass_disk_transfers();
                tap.tell(Happening::Clean);
                tap.attention.start_program(tap.now);
            }
            (Signal::EnterRegion, _) if tap.cpu.task.regions > 0 => tap.cpu.task.regions += 1,
            (Signal::EnterRegion, _) if tap.attention.selects(tap.register(RDI)) => {
                tap.cpu.task.regions = 1;
                tap.attention.enter_region(tap.now);
            }
            (Signal::LeaveRegion, _) => tap.leave_regions(1),
            (Signal::End, _) => {
                tap.tell(Happening::Tell(Message::UnknownHints, self.unknown_hints));
                tap.tell(Happening::End);
                return tap.relay.close();
            }
            _ => {}
        }
        tap.reconsider();
        // The capture must not take it for granted that the card has obeyed.
        if signal == Signal::Record && !tap.records {
            tap.tell(Happening::Recording(false));
        }
    }

    fn calculate(&mut self, tap: &mut Tap, task: &Calculated) {
        let calculation = &task.calculation;
        let page = if calculation.operand.is_relative { page_of(tap, task) } else { Some(0) };
        let register = |number: u8| match calculation.calculated >> number & 1 {
            0 => tap.register(number),
            _ => self.calculated[usize::from(number)],
        };
        let Some(page) = page else {
            return self.take(tap, &Action::UnknownHint { is_user: true });
        };
        let value = VirtAddr(calculation.operand.evaluate(register, page));
        match (calculation.target, task.hint) {
            (Some(target), _) => self.calculated[usize::from(target)] = value.0,
            (None, None) => tap.tell(Happening::FlushTlb(Some(value))),
            (None, Some((hint, by))) => {
                if !tap.cpu.translations.has(value, value) {
                    // Hardware drops a prefetch of what is not mapped, too.
                    let Some(paddr) = physical(tap, value) else { return };
                    tap.tell_page(value, paddr);
                }
                tap.tell(Happening::Hint(hint, Access(by.at(value).0)));
            }
        }
    }
}

fn arm(tap: &mut Tap, before: Phase) {
    if before == Phase::Booting {
        tap.attention.start_program(tap.now);
    }
    if tap.own_code.facts.is_none() {
        tap.own_code.read_facts(&tap.guest.ram);
        if before == Phase::Asleep {
            callbacks::translate_again();
        }
    }
    if let Some(layout) = tap.own_code.facts.as_ref().and_then(|facts| facts.layout) {
        tap.note(Note::Kernel(tap.guest.ram, Box::new(layout)));
    }
    // The window is no ordinary memory any more.
    tap.forget_all_translations();
    tap.pass_disk_transfers();
    if tap.has_long_turns() {
        tap.tell(Happening::Tell(Message::LongTurns, 0));
    }
}

fn forget_translations(tap: &mut Tap) {
    tap.cpu.translations.forget();
    if tap.has_truth {
        tap.note(Note::ProcessMayChange);
    }
}

fn load_page_table(tap: &mut Tap, register: u8) {
    forget_translations(tap);
    let table = PhysAddr(tap.register(register));
    // Loading the same again is how the kernel empties the TLB.
    if std::mem::replace(&mut tap.cpu.page_table, table) == table && tap.is_open {
        tap.cpu.table_in_tlb = None;
    }
    tap.tell(Happening::PageTableLoaded);
}

fn physical(tap: &Tap, vaddr: VirtAddr) -> Option<PhysAddr> {
    let paddr = tap.guest.ram.walk(tap.cpu.page_table, vaddr)?.paddr;
    (!WINDOW.contains(paddr) && tap.guest.ram.offset_of(paddr).is_some()).then_some(paddr)
}

/// Where the process has the page of an instruction. QEMU runs one translation of a program's code
/// wherever it is mapped, and keeps the instruction pointer up to date to within a block.
fn page_of(tap: &Tap, Calculated { by, vaddr, .. }: &Calculated) -> Option<u64> {
    let pointers = AFTER_REGISTERS.into_iter().map(|it| tap.register(it));
    let pages = pointers.flat_map(|it| [it, it.wrapping_add(PAGE_SIZE)]).chain([*vaddr]);
    let holds_it = |page: &u64| {
        physical(tap, VirtAddr(*page)).map(|it| it.0) == by.code().map(|it| it & !(PAGE_SIZE - 1))
    };
    let is_kernels = (*vaddr as i64) < 0;
    is_kernels
        .then_some(*vaddr & !(PAGE_SIZE - 1))
        .or_else(|| pages.map(|it| it & !(PAGE_SIZE - 1)).find(holds_it))
}
