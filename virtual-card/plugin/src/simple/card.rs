//! Takes what QEMU reports of the guest, and hands it to the card's parts.
//!
//! The hot paths come in several builds. `WATCHED` is for the truth and the TLB, which must see every
//! access. Without it, a hit on the newest line of a set is all the work there is, but for a note if
//! the run is `DETAILED`.

use hmtt_machine::{Cache, Line};
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PhysAddr, Signal, VirtAddr};
use hmtt_vm_abi::{Cause, Origin, WINDOW};

use super::bus::Bus;
use super::clock::Clock;
use super::memory::Memory;
use super::notes::{Notes, Touch};
use super::page_walks::Tlbs;
use crate::block::Block;
use crate::causes::{Causes, Cpu, Maker};
use crate::cpus::Runner;
use crate::guest::Guest;
use crate::instrument::{Card, Translation};
use crate::output::Output;
use crate::phase::Phase;
use crate::qemu::AccessInfo;
use crate::settings::Settings;
use crate::translations::Translations;

const NO_CPU: u32 = u32::MAX;
const NO_KEY: usize = usize::MAX;

pub struct SimpleCard {
    /// The one that runs, and its [`Runner::key`].
    cpu: u32,
    key: usize,
    guest: Guest,
    memory: Memory,
    tlbs: Tlbs,
    translations: Translations,
}

impl Card for SimpleCard {
    fn guest(&mut self) -> &mut Guest {
        &mut self.guest
    }

    fn phase(&self) -> Phase {
        self.memory.bus.phase
    }

    fn instrument(&mut self, block: &Translation) {
        self.attach_callbacks(block);
    }

    fn signal(&mut self, signal: Signal) {
        let phase = self.memory.bus.phase;
        match (signal, phase) {
            (Signal::Arm, Phase::Asleep | Phase::Booting) => {
                self.memory.causes.witness.read_layout(&self.guest.ram);
                self.translations.forget();
                self.pass_disk_transfers();
            }
            // What came before the program must not show in its trace.
            (Signal::Record, Phase::Armed | Phase::Ready) => {
                self.pass_disk_transfers();
                self.memory.cache.clean();
            }
            _ => {}
        }
        self.memory.bus.phase = phase.after(signal);
        if signal == Signal::End {
            self.memory.tell_last_uses();
        }
        self.memory.bus.flush();
    }

    fn halt(&mut self) {
        self.key = NO_KEY;
        self.memory.bus.halt(std::mem::replace(&mut self.cpu, NO_CPU));
    }

    fn translations_changed(&mut self) {
        self.translations.forget();
        self.memory.causes.witness.look_again();
    }

    fn flush_tlb(&mut self) {
        self.translations_changed();
        self.tlbs.flush(self.cpu);
    }
}

impl SimpleCard {
    pub fn new(mut settings: Settings) -> Self {
        let guest = Guest::new(&mut settings);
        let bus = Bus {
            clock: Clock::new(settings.cpus, settings.host_time),
            phase: settings.first_phase(),
            output: Output::new(settings.output, settings.details, settings.truth),
        };
        Self {
            cpu: NO_CPU,
            key: NO_KEY,
            memory: Memory {
                cache: Cache::new(settings.cache),
                notes: settings.details.then(|| Notes::new(settings.cache)),
                bus,
                causes: Causes::new(settings.truth, &guest.ram),
            },
            guest,
            tlbs: Tlbs::new(if settings.tlb { settings.cpus } else { 0 }),
            translations: Translations::new(),
        }
    }

    pub fn is_watched(&self) -> bool {
        self.memory.causes.is_wanted() || self.tlbs.are_modelled()
    }

    pub fn is_detailed(&self) -> bool {
        self.memory.notes.is_some()
    }

    #[inline(always)]
    pub fn execute(&mut self, runner: Runner, block: Block, user: bool) {
        self.memory.bus.clock.advance(block.instructions());
        if runner.key != self.key
            || !block.lines().all(|line| self.memory.cache.hits_newest(line, false))
        {
            self.fetch(runner, block, user);
        }
    }

    #[inline(never)]
    fn fetch(&mut self, runner: Runner, block: Block, user: bool) {
        if runner.key != self.key {
            self.key = runner.key;
            self.switch_to(self.guest.cpus.number(runner));
        }
        let maker = if user { Maker::UserCode } else { Maker::Kernel };
        let (is_watched, cpu) = (self.is_watched(), Cpu { number: self.cpu, ram: &self.guest.ram });
        for line in block.lines() {
            let origin = block.fetcher_of(line).on_cpu(self.cpu);
            let touch = Touch { line, write: false, bytes: 0, origin };
            if is_watched {
                self.memory.touch::<true>(cpu, touch, maker);
            } else {
                self.memory.touch::<false>(cpu, touch, maker);
            }
        }
    }

    fn switch_to(&mut self, cpu: u32) {
        self.cpu = cpu;
        self.memory.bus.clock.wake(cpu);
        self.translations_changed();
    }

    /// `cpu` is the true number of the one that runs.
    pub fn name_cpu(&mut self, cpu: u32) {
        if self.guest.cpus.name(self.key, cpu) {
            self.switch_to(cpu);
        }
    }

    /// Must be called from QEMU's callback for this access.
    #[inline(always)]
    pub fn access<const WATCHED: bool, const DETAILED: bool>(
        &mut self,
        info: AccessInfo,
        vaddr: VirtAddr,
        by: Origin,
        user: bool,
    ) {
        if let (Some(kind), Some(paddr)) =
            (self.guest.kinds.known(info), self.translations.get(vaddr))
            && vaddr.0 % LINE_SIZE + u64::from(kind.size) <= LINE_SIZE
        {
            let (line, size) = (paddr.0 >> LINE_SHIFT, u64::from(kind.size));
            if WATCHED || !self.memory.cache.hits_newest(line, kind.write) {
                self.touch_data::<WATCHED>(line, (kind.write, size), vaddr, by, user);
            } else if DETAILED && let Some(notes) = &mut self.memory.notes {
                let by = by.on_cpu(self.cpu);
                notes.note(Touch::of_data(line, kind.write, vaddr.0 % LINE_SIZE, size, by));
            }
        } else {
            self.access_slowly::<WATCHED>(info, vaddr, by, user);
        }
    }

    #[inline(never)]
    fn access_slowly<const WATCHED: bool>(
        &mut self,
        info: AccessInfo,
        start: VirtAddr,
        by: Origin,
        user: bool,
    ) {
        let kind = self.guest.kinds.learn(info);
        let last = start.0.wrapping_add(u64::from(kind.size) - 1);
        for virtual_line in start.0 >> LINE_SHIFT..=last >> LINE_SHIFT {
            let vaddr = start.max(VirtAddr(virtual_line << LINE_SHIFT));
            let known = self.translations.get(vaddr);
            if let Some(paddr) = known.or_else(|| self.ask_qemu(info, vaddr, kind.write)) {
                let rest = (kind.write, last - vaddr.0 + 1);
                self.touch_data::<WATCHED>(paddr.0 >> LINE_SHIFT, rest, vaddr, by, user);
            }
        }
    }

    /// `None` for all that bypasses the cache: devices, ROM and markers.
    fn ask_qemu(&mut self, info: AccessInfo, vaddr: VirtAddr, write: bool) -> Option<PhysAddr> {
        // SAFETY: `access` is called from the callback, and `vaddr` is a byte of that access.
        let paddr = unsafe { self.guest.locate(info, vaddr, write) }?;
        if !WINDOW.contains(paddr) || self.phase() == Phase::Booting {
            self.translations.insert(vaddr, paddr);
            return Some(paddr);
        }
        if !write && self.memory.bus.phase.passes_markers() {
            self.pass_marker(paddr);
        }
        None
    }

    #[inline(never)]
    fn touch_data<const WATCHED: bool>(
        &mut self,
        line: Line,
        (write, size): (bool, u64),
        vaddr: VirtAddr,
        by: Origin,
        user: bool,
    ) {
        // A user instruction can touch the kernel's memory, as when an interrupt pushes its frame.
        let user = WATCHED && user && (vaddr.0 as i64) >= 0;
        let cpu = Cpu { number: self.cpu, ram: &self.guest.ram };
        let by = by.on_cpu(self.cpu);
        if user {
            self.tlbs.translate(cpu, vaddr, by, &mut self.memory);
        }
        let maker = if user { Maker::UserData(vaddr) } else { Maker::Kernel };
        let touch = Touch::of_data(line, write, vaddr.0 % LINE_SIZE, size, by);
        self.memory.touch::<WATCHED>(cpu, touch, maker);
    }

    fn pass_marker(&mut self, paddr: PhysAddr) {
        self.memory.bus.start_if_armed();
        // The driver's marker for a finished transfer must come after the transfer.
        self.pass_disk_transfers();
        self.memory.bus.marker(paddr, self.memory.causes.without_process(Cause::Other));
    }

    fn pass_disk_transfers(&mut self) {
        let transfers = self.guest.disk_transfers();
        if !transfers.is_empty() {
            transfers.into_iter().for_each(|(op, bytes)| self.memory.transfer(op, bytes));
            // What follows must not share their cycle.
            self.memory.bus.clock.advance(1);
        }
    }
}
