//! The card's state, and what changes it as a whole: signals, turns, markers and the disk.

use std::ptr::NonNull;

use hmtt_machine::code::{Plan, Registers};
use hmtt_machine::{Spec, System};
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PhysAddr, Signal};
use hmtt_vm_abi::{Message, Origin, THREAD_WINDOW};

use super::blocks::{Blocks, Translated};
use super::bus::Bus;
use super::state::{State, TurnEnder};
use crate::block::Block;
use crate::causes::{Causes, Maker};
use crate::cpus::Runner;
use crate::guest::Guest;
use crate::instrument::{Card, Translation};
use crate::phase::Phase;
use crate::settings::Settings;
use crate::translations::Translations;

pub(super) const NO_KEY: usize = usize::MAX;

/// An instruction that has begun, and whose result will be in the registers at the next callback.
#[derive(Clone, Copy)]
pub(super) enum Unfinished {
    /// With what the registers held before. They still do if it has faulted.
    ReadingClock([u64; 2]),
    Identifying {
        leaf: u32,
    },
}

/// What is kept of a CPU while others run.
pub(super) struct Resting {
    pub(super) translations: Box<Translations>,
    pub(super) block: NonNull<Translated>,
    pub(super) page_table: PhysAddr,
}

pub struct TimedCard {
    /// Of the CPU that runs: its number, the address of its state, and the rest.
    pub(super) cpu: u32,
    pub(super) key: usize,
    pub(super) state: Option<State>,
    pub(super) own: Resting,
    /// By number. The entry of the one that runs is a spare.
    pub(super) resting: Vec<Resting>,
    pub(super) system: System,
    pub(super) guest: Guest,
    pub(super) spec: Spec,
    pub(super) blocks: Blocks,
    pub(super) causes: Causes,
    pub(super) stores_registers: bool,
    /// Stands for the block before the first.
    pub(super) no_block: NonNull<Translated>,
    pub(super) bus: Bus,
    pub(super) phase: Phase,
    pub(super) unfinished: Option<Unfinished>,
    pub(super) calculated: Registers,
    pub(super) turn_ender: Option<TurnEnder>,
    /// The last reading of the time-stamp counter, and how many instructions had run by then.
    pub(super) last_reading: Option<(u64, u64)>,
    pub(super) has_idled: bool,
    pub(super) unknown_hints: u64,
}

impl Card for TimedCard {
    fn guest(&mut self) -> &mut Guest {
        &mut self.guest
    }

    fn phase(&self) -> Phase {
        self.phase
    }

    fn instrument(&mut self, block: &Translation) {
        self.attach_callbacks(block);
    }

    fn forget_blocks(&mut self) {
        self.resting.iter_mut().chain([&mut self.own]).for_each(|cpu| cpu.block = self.no_block);
        self.blocks = Blocks::default();
    }

    fn signal(&mut self, signal: Signal) {
        self.sum_up_walks();
        match (signal, self.phase) {
            (_, Phase::Ended) => return,
            (Signal::Arm, Phase::Asleep | Phase::Booting) => {
                self.causes.witness.read_layout(&self.guest.ram);
                self.resting
                    .iter_mut()
                    .chain([&mut self.own])
                    .for_each(|cpu| cpu.translations.forget());
                self.pass_disk_transfers();
                if self.turn_ender.is_none() && self.resting.len() > 1 {
                    self.bus.output.tell(Message::LongTurns, 0);
                }
            }
            // What came before the program must not show in its trace.
            (Signal::Record, Phase::Armed | Phase::Ready) => {
                self.pass_disk_transfers();
                self.system.clean();
            }
            (Signal::End, _) => {
                self.system.drain();
                self.label(0, Maker::Kernel);
                self.bus.release(&mut self.system, true);
                self.bus.tell_walks();
                self.bus.output.tell(Message::UnknownHints, self.unknown_hints);
            }
            _ => {}
        }
        self.phase = self.phase.after(signal);
        self.bus.flush(&mut self.system);
    }

    fn halt(&mut self) {
        self.key = NO_KEY;
        self.has_idled |= self.system.halt();
        self.label(0, Maker::Kernel);
        self.bus.flush_if_stale(&mut self.system);
    }

    fn translations_changed(&mut self) {
        self.own.translations.forget();
        self.causes.witness.look_again();
    }

    /// The model's TLB has callbacks of its own, which know the page.
    fn flush_tlb(&mut self) {
        self.translations_changed();
    }
}

impl TimedCard {
    pub fn new(spec: Spec, mut settings: Settings) -> Self {
        let guest = Guest::new(&mut settings);
        let no_block = Translated { place: Block(0), is_user: false, plan: Plan::default() };
        let no_block = NonNull::from(Box::leak(Box::new(no_block)));
        let resting = || Resting {
            translations: Box::new(Translations::new()),
            block: no_block,
            page_table: PhysAddr(0),
        };
        Self {
            cpu: 0,
            key: NO_KEY,
            state: None,
            own: resting(),
            resting: (0..settings.cpus).map(|_| resting()).collect(),
            system: System::new(&spec, settings.working_cpus, settings.tlb),
            blocks: Blocks::default(),
            causes: Causes::new(settings.truth, &guest.ram),
            stores_registers: settings.stores_registers,
            no_block,
            phase: settings.first_phase(),
            unfinished: None,
            calculated: Registers::default(),
            turn_ender: TurnEnder::find(),
            last_reading: None,
            has_idled: false,
            unknown_hints: 0,
            bus: Bus::new(&spec, settings),
            guest,
            spec,
        }
    }

    /// The one that the CPU is in.
    #[inline(always)]
    pub(super) fn block<'a>(&self) -> &'a Translated {
        // SAFETY: `forget_blocks` replaces the pointer before it frees the block, and no callback keeps
        // the reference.
        unsafe { self.own.block.as_ref() }
    }

    pub(super) fn register(&self, number: u8) -> u64 {
        self.state.map_or(0, |state| state.read(number))
    }

    /// `runner` has the CPU's `rbp` as its key.
    #[inline(always)]
    pub(super) fn execute(&mut self, runner: Runner, block: &Translated) {
        if runner.key != self.key {
            self.resume(runner);
        }
        let last = self.block();
        self.own.block = block.into();
        if self.system.enter(&last.plan, &block.plan) {
            self.end_turn();
        }
        if !block.place.lines().all(|line| self.system.has_code(line)) {
            self.fetch_code(block);
        }
    }

    /// After a halt, an unfinished instruction, or another CPU's turn.
    #[inline(never)]
    fn resume(&mut self, runner: Runner) {
        let was_running = self.unfinished.is_some();
        self.finish_instruction();
        // SAFETY: the callback has taken the key from `rbp`.
        let state = Some(unsafe { State::from_rbp(runner.key) });
        self.key = runner.key;
        if std::mem::replace(&mut self.state, state) != state || !was_running {
            self.switch_to(self.guest.cpus.number(runner));
        }
    }

    fn switch_to(&mut self, cpu: u32) {
        std::mem::swap(&mut self.own, &mut self.resting[self.cpu as usize]);
        std::mem::swap(&mut self.own, &mut self.resting[cpu as usize]);
        self.cpu = cpu;
        // Those that only stand between the others run a little of the firmware.
        self.system.begin_turn(cpu as usize % self.system.cpus());
        self.causes.witness.look_again();
    }

    /// `cpu` is the true number of the one that runs.
    pub(super) fn name_cpu(&mut self, cpu: u32) {
        if self.guest.cpus.name(self.key, cpu) && cpu != self.cpu {
            let block = self.own.block;
            self.system.halt();
            self.translations_changed();
            self.switch_to(cpu);
            self.translations_changed();
            self.own.block = block;
        }
    }

    #[inline(never)]
    fn end_turn(&mut self) {
        self.system.extend_turn();
        self.turn_ender.inspect(|it| it.end_turn(self.cpu));
    }

    pub(super) fn sum_up_walks(&mut self) {
        self.bus.sum_up_walks(&mut self.system, self.phase.passes_accesses());
    }

    pub(super) fn pass_marker(&mut self, paddr: PhysAddr) {
        if self.phase == Phase::Armed {
            self.phase = Phase::Ready;
            self.bus.start_time(&self.system);
        }
        self.system.read_uncached(paddr, Origin::NOBODY.0);
        self.label(0, Maker::Kernel);
        // A thread's marker may begin or end a region.
        if paddr >= THREAD_WINDOW {
            self.bus.tell_walks();
        }
    }

    pub(super) fn pass_disk_transfers(&mut self) {
        let transfers = self.guest.disk_transfers();
        if transfers.is_empty() {
            return;
        }
        self.system.drain();
        for (op, bytes) in transfers {
            for line in bytes.start >> LINE_SHIFT..bytes.end.div_ceil(LINE_SIZE) {
                self.system.transfer(line, op, Origin::DEVICE.0);
                self.label(line, Maker::Kernel);
            }
        }
        self.system.drain();
    }
}
