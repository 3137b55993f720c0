//! The tap's state, and the way of a block into the stream.

use hmtt_machine::Spec;
use hmtt_protocol::{PhysAddr, VirtAddr};
use hmtt_vm_abi::Landmark;

use super::attention::{Attention, Verdict};
use super::cache_sizes;
use super::cpus::{Cpus, Runner};
use super::guest::Guest;
use super::heap_calls::{HeapCalls, Thread};
use super::idle::Idle;
use super::own_code::OwnCode;
use super::phase::Phase;
use super::state::{RDI, RSI, RSP, State, TurnEnder};
use super::tasks::{Kind, Sleepers, Task};
use super::translations::{Kinds, Translations};
use crate::callbacks;
use crate::relay::Relay;
use crate::settings::Settings;
use crate::stream::{Deed, Happening, Note, Word};

const NO_KEY: usize = usize::MAX;
/// For whoever follows the capture, records wait no longer than this in the guest's time.
const MAX_WAIT_NS: u64 = 2_000_000;

/// An instruction that has begun, and whose result will be in the registers at the next one.
#[derive(Clone, Copy)]
pub enum Unfinished {
    /// With what the registers held before. They still do if it has faulted.
    ReadingClock([u64; 2]),
    Identifying {
        leaf: u32,
    },
}

/// What is kept for each CPU.
pub struct Cpu {
    pub translations: Box<Translations>,
    pub task: Task,
    pub caller: Thread,
    pub page_table: PhysAddr,
    /// The one that the card's TLB is of. A visit of the daemon in between does not empty that.
    pub table_in_tlb: Option<PhysAddr>,
}

pub struct Tap {
    /// The key of the CPU that runs, if its next block can go straight into the stream.
    open_key: usize,
    /// Whether the accesses of this block go there.
    pub is_open: bool,
    /// The guest's time: its last reading, and the instructions that were seen since.
    pub now: u64,
    /// When to think again about what to record, or to flush.
    alarm: u64,
    pub relay: Relay,
    pub kinds: Kinds,
    /// Of the CPU that runs. The key is `NO_KEY` after a halt.
    key: usize,
    pub number: u32,
    pub state: Option<State>,
    pub cpu: Cpu,
    /// By number. The entry of the one that runs is a spare.
    resting: Vec<Cpu>,
    /// A bit for each CPU that is not halted.
    awake: u128,
    pub cpus: Cpus,
    turn_ender: Option<TurnEnder>,
    /// With its CPU, and the address of the next instruction.
    unfinished: Option<(State, Unfinished, VirtAddr)>,
    pub sleepers: Sleepers,
    pub phase: Phase,
    pub attention: Attention,
    /// Whether the card records, whether it sees blocks and accesses, and whether QEMU shows them to us.
    pub records: bool,
    pub follows: bool,
    pub instruments: bool,
    idle: Idle,
    flush_at: u64,
    pub guest: Guest,
    pub own_code: OwnCode,
    pub heap_calls: HeapCalls,
    pub spec: Option<Spec>,
    pub has_tlb: bool,
    pub has_truth: bool,
    pub stores_registers: bool,
    can_drop_callbacks: bool,
}

impl Tap {
    pub fn new(mut settings: Settings, relay: Relay) -> Self {
        let cpu = || Cpu {
            translations: Box::new(Translations::new()),
            task: Task::default(),
            caller: Thread::default(),
            page_table: PhysAddr(0),
            table_in_tlb: None,
        };
        let from_boot = settings.from_boot;
        Self {
            open_key: NO_KEY,
            is_open: false,
            now: 0,
            alarm: 0,
            relay,
            kinds: Kinds::new(),
            key: NO_KEY,
            number: 0,
            state: None,
            cpu: cpu(),
            resting: (0..settings.cpus).map(|_| cpu()).collect(),
            awake: 0,
            cpus: Cpus::new(settings.cpus, settings.misnamed_cpus),
            turn_ender: TurnEnder::find(),
            unfinished: None,
            sleepers: Sleepers::default(),
            phase: if from_boot { Phase::Booting } else { Phase::Asleep },
            attention: Attention::new(settings.selection),
            records: false,
            follows: from_boot,
            instruments: from_boot,
            idle: Idle::default(),
            flush_at: 0,
            guest: Guest::new(&mut settings),
            own_code: OwnCode::new(&mut settings),
            heap_calls: HeapCalls::new(settings.heap_functions),
            has_tlb: settings.tlb || settings.machine.is_some(),
            has_truth: settings.truth,
            stores_registers: settings.stores_registers,
            can_drop_callbacks: settings.can_drop_callbacks,
            spec: settings.machine,
        }
    }

    pub fn note(&mut self, note: Note) {
        self.relay.chunk.words.push(Word::NOTE);
        self.relay.chunk.notes.push(note);
    }

    pub fn tell(&mut self, happening: Happening) {
        self.note(Note::Machine(happening));
    }

    pub fn register(&self, number: u8) -> u64 {
        self.state.map_or(0, |state| state.read(number))
    }

    pub fn has_long_turns(&self) -> bool {
        self.spec.is_some() && self.turn_ender.is_none() && self.resting.len() > 1
    }

    /// `runner` has the CPU's `rbp` as its key.
    #[inline(always)]
    pub fn enter(&mut self, runner: Runner, block: Word) {
        self.now += block.instructions();
        let words = &mut self.relay.chunk.words;
        let has_room = words.len() < self.relay.limit && words.len() < words.capacity();
        if runner.key == self.open_key && self.now < self.alarm && has_room {
            words.push(block);
        } else {
            self.enter_slowly(runner, block);
        }
    }

    #[inline(never)]
    fn enter_slowly(&mut self, runner: Runner, block: Word) {
        self.begin_block(runner);
        if block.is_user() {
            self.cpu.task.leave_hidden_work();
            if self.cpu.caller.is_in_call() {
                self.go_on_in_allocator();
            }
        } else {
            self.cpu.task.enter_kernel_block(self.register(RSP));
        }
        if self.now >= self.alarm {
            self.reconsider();
        }
        self.is_open = self.follows && !self.cpu.task.is_hidden();
        let needs_no_look = self.is_open && !self.cpu.caller.is_in_call();
        self.open_key = if needs_no_look { runner.key } else { NO_KEY };
        self.hand_over_if_due();
        if self.is_open {
            self.relay.chunk.words.push(block);
        }
    }

    #[inline(always)]
    fn begin_block(&mut self, runner: Runner) {
        if self.unfinished.is_some() {
            self.finish_instruction();
        }
        self.resume(runner);
    }

    #[inline(always)]
    fn hand_over_if_due(&mut self) {
        if self.relay.chunk.words.len() >= self.relay.limit
            && self.relay.hand_over()
            && let Some(ender) = self.turn_ender.filter(|_| self.is_open)
        {
            ender.end_turn(self.number);
        }
    }

    pub fn watch_next_block(&mut self) {
        self.open_key = NO_KEY;
    }

    /// Nothing more goes into the stream until the next block has been looked at.
    pub fn close(&mut self) {
        (self.is_open, self.open_key) = (false, NO_KEY);
    }

    #[inline(always)]
    pub fn enter_shim(&mut self, runner: Runner, block: Word) {
        self.now += block.instructions();
        if self.is_open || runner.key != self.key || self.unfinished.is_some() {
            self.leave_program(runner);
        }
        self.cpu.task.enter_shim();
    }

    #[inline(never)]
    fn leave_program(&mut self, runner: Runner) {
        self.begin_block(runner);
        self.close();
        self.hand_over_if_due();
    }

    /// At a function's first instruction.
    pub fn pass_landmark(&mut self, runner: Runner, landmark: Landmark) {
        if self.instruments {
            self.begin_block(runner);
        }
        self.resume(runner);
        self.close();
        match landmark {
            Landmark::Switch => {
                let [last, next] = [RDI, RSI].map(|it| self.register(it));
                let kind = self.own_code.kind_of(&self.guest.ram, next);
                if kind == Kind::Program {
                    self.idle.run_program();
                }
                self.sleepers.switch(&mut self.cpu.task, last, (next, kind));
                self.change_caller(|tap| {
                    tap.heap_calls.switch(&mut tap.cpu.caller, last, next);
                    None
                });
            }
            Landmark::End => {
                self.cpu.task.leave_hidden_work();
                self.leave_regions(u32::MAX);
                if self.has_truth {
                    self.change_caller(|tap| {
                        tap.cpu.caller = Thread::default();
                        Some(Deed::LeavesSpace)
                    });
                }
            }
            Landmark::Hook | Landmark::HostFiles if self.instruments => {
                let stack_pointer = self.register(RSP);
                self.cpu.task.enter_hidden_function(stack_pointer);
            }
            Landmark::Hook | Landmark::HostFiles => {}
        }
    }

    pub fn leave_regions(&mut self, count: u32) {
        let before = self.cpu.task.regions;
        self.cpu.task.regions = before.saturating_sub(count);
        if (1..=count).contains(&before) {
            self.attention.leave_region();
            self.reconsider();
        }
    }

    /// Every callback that may be a CPU's first in its turn begins with this.
    #[inline(always)]
    pub fn resume(&mut self, runner: Runner) {
        if runner.key != self.key {
            self.key = runner.key;
            // SAFETY: the callback has taken the key from `rbp`.
            self.state = Some(unsafe { State::from_rbp(runner.key) });
            self.switch_to(self.cpus.number(runner), false);
        }
    }

    #[inline(never)]
    fn switch_to(&mut self, cpu: u32, was_misnamed: bool) {
        self.close();
        std::mem::swap(&mut self.cpu, &mut self.resting[self.number as usize]);
        std::mem::swap(&mut self.cpu, &mut self.resting[cpu as usize]);
        self.number = cpu;
        self.awake |= 1 << cpu;
        self.tell(Happening::Turn { cpu, was_misnamed });
    }

    /// `cpu` is the true number of the one that runs.
    pub fn name_cpu(&mut self, cpu: u32) {
        if self.key != NO_KEY && self.cpus.name(self.key, cpu) && cpu != self.number {
            self.awake &= !(1 << self.number);
            self.cpu.translations.forget();
            self.switch_to(cpu, true);
            self.cpu.translations.forget();
        }
    }

    pub fn halt(&mut self) {
        self.close();
        self.key = NO_KEY;
        self.awake &= !(1 << self.number);
        if self.awake == 0 && !self.sleepers.any_in_hidden_work() {
            self.idle.halt_all();
        }
        self.tell(Happening::Halt);
    }

    /// The result must be seen before any other instruction changes it.
    pub fn begin_instruction(&mut self, instruction: Unfinished, next: VirtAddr) {
        self.unfinished = self.state.map(|state| (state, instruction, next));
        self.watch_next_block();
    }

    pub fn awaits_result_at(&self, vaddr: VirtAddr) -> bool {
        self.unfinished.is_some_and(|(state, _, next)| Some(state) == self.state && next == vaddr)
    }

    #[inline(never)]
    pub fn finish_instruction(&mut self) {
        match self.unfinished.take() {
            Some((state, Unfinished::ReadingClock(before), _)) => {
                let after @ [low, high] = state.clock_registers();
                if after != before {
                    self.read_clock(high << 32 | low);
                }
            }
            Some((state, Unfinished::Identifying { leaf }, _)) => {
                self.spec.iter().for_each(|spec| cache_sizes::show(spec, leaf, state));
            }
            None => {}
        }
    }

    fn read_clock(&mut self, counter: u64) {
        // The event of a finished transfer must come after the transfer.
        self.pass_disk_transfers();
        self.now = counter;
        let is_alone = self.awake == 1 << self.number && !self.sleepers.any_in_hidden_work();
        let gap = self.idle.read_clock(counter, self.cpu.task.is_hidden_whole && is_alone);
        self.idle.has_gap = !self.follows;
        if self.phase.passes_markers() {
            self.tell(Happening::Reading { counter, gap });
        }
        if self.now >= self.alarm {
            self.reconsider();
        }
        if !self.is_open {
            self.hand_over_if_due();
        }
    }

    pub fn pass_disk_transfers(&mut self) {
        let transfers = self.guest.disk_transfers();
        if !transfers.is_empty() {
            self.tell(Happening::Transfers(transfers));
        }
    }

    /// To be called whenever what is to be recorded may have changed.
    #[inline(never)]
    pub fn reconsider(&mut self) {
        let Verdict { records, follows, holds_until } = match self.phase {
            Phase::Booting => Verdict { records: true, follows: true, holds_until: u64::MAX },
            Phase::Asleep | Phase::Armed | Phase::Ready => {
                let follows = self.phase != Phase::Asleep && !self.attention.skips_the_start();
                Verdict { records: false, follows, holds_until: u64::MAX }
            }
            phase => self.attention.judge(self.now, phase == Phase::Recording),
        };
        if follows != self.follows {
            self.follow(follows);
        }
        if std::mem::replace(&mut self.records, records) != records {
            self.tell(Happening::Recording(records));
        }
        if self.now >= self.flush_at {
            self.flush_at = self.now + MAX_WAIT_NS;
            self.tell(Happening::Flush);
            self.relay.hand_over();
        }
        self.alarm = holds_until.min(self.flush_at);
    }

    fn follow(&mut self, follows: bool) {
        self.close();
        self.follows = follows;
        if !follows {
            self.idle.has_gap = true;
            self.tell(Happening::Empty);
        }
        if follows != self.instruments && (follows || self.can_drop_callbacks) {
            self.instruments = follows;
            self.unfinished = None;
            self.sleepers.leave_hidden_work();
            self.all_cpus().for_each(|cpu| cpu.task.leave_hidden_work());
            self.forget_all_translations();
            callbacks::translate_again();
        }
    }

    pub fn forget_all_translations(&mut self) {
        self.all_cpus().for_each(|cpu| cpu.translations.forget());
    }

    fn all_cpus(&mut self) -> impl Iterator<Item = &mut Cpu> {
        self.resting.iter_mut().chain([&mut self.cpu])
    }
}
