//! From what the CPUs and the disk do, to what crosses the bus.
//!
//! The hot paths come in two builds. `WATCHED` is for the truth and the TLB, which must see every
//! access; without it, a hit on the newest line of a set is all the work there is.

use std::time::Instant;

use hmtt_machine::{Cache, Line, Lookup, Tlb};
use hmtt_protocol::{BusRecord, Cycles, LINE_SHIFT, LINE_SIZE, Op, PhysAddr, Signal, VirtAddr};
use hmtt_vm_abi::{Cause, Truth, WINDOW};

use crate::disk::DiskLog;
use crate::lockstep::Lockstep;
use crate::output::Output;
use crate::qemu::{self, AccessInfo};
use crate::ram::Ram;
use crate::settings::Settings;
use crate::translations::{Kinds, Translations};
use crate::witness::Witness;

const NO_CPU: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nothing is instrumented yet.
    Asleep,
    /// The marker window is ordinary memory still.
    Booting,
    /// Bus time starts with the first marker.
    Armed,
    /// The tracer is setting itself up, and only its markers are passed on.
    Ready,
    Paused,
    Recording,
    Stopped,
    Ended,
}

/// What made an access.
#[derive(Clone, Copy)]
enum Maker {
    Kernel,
    UserCode,
    UserData(VirtAddr),
}

pub struct Card {
    now: Cycles,
    cpu: u32,
    state: State,
    cache: Cache,
    translations: Translations,
    kinds: Kinds,
    output: Output,
    pub ram: Ram,
    ram_offsets: bool,
    halted: Vec<bool>,
    host_time: bool,
    idle_since: Option<Instant>,
    witness: Witness,
    /// With the truth: who last wrote each line of RAM. The host lends memory to touched parts.
    writers: Option<Vec<[u64; 2]>>,
    /// One for each CPU, or none.
    tlbs: Vec<Tlb>,
    disk: Option<DiskLog>,
    pub lockstep: Option<Lockstep>,
}

impl Card {
    pub fn new(settings: Settings) -> Self {
        let ram = Ram::new(settings.memory);
        Self {
            now: Cycles(0),
            cpu: NO_CPU,
            state: if settings.from_boot { State::Booting } else { State::Asleep },
            cache: Cache::new(settings.cache),
            translations: Translations::new(),
            kinds: Kinds::new(),
            output: Output::new(settings.output),
            ram_offsets: settings.ram_offsets,
            halted: vec![true; settings.cpus],
            host_time: settings.host_time,
            idle_since: None,
            witness: Witness::default(),
            writers: settings.truth.then(|| vec![[0; 2]; (ram.end().0 >> LINE_SHIFT) as usize]),
            tlbs: vec![Tlb::default(); if settings.tlb { settings.cpus } else { 0 }],
            disk: settings.disk_log.map(DiskLog::new),
            lockstep: match (settings.lockstep, settings.gate, settings.files) {
                (Some(monitor), Some(gate), Some(files)) => {
                    Some(Lockstep::new(monitor, gate, files))
                }
                _ => None,
            },
            ram,
        }
    }

    /// In lockstep, the guest's stores must be seen from its first instruction on.
    pub fn follows_the_guest(&self) -> bool {
        self.state != State::Asleep || self.lockstep.is_some()
    }

    pub fn is_booting(&self) -> bool {
        self.state == State::Booting
    }

    pub fn is_watched(&self) -> bool {
        self.writers.is_some() || !self.tlbs.is_empty()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.state = match (signal, self.state) {
            (Signal::Arm, State::Asleep | State::Booting) => {
                self.witness.read_layout(&self.ram);
                self.translations.forget();
                self.pass_disk_transfers();
                if self.is_booting() { State::Recording } else { State::Armed }
            }
            (Signal::Record, State::Armed | State::Ready) => {
                self.pass_disk_transfers();
                self.cache.clean();
                State::Recording
            }
            (Signal::Record, State::Paused) => State::Recording,
            (Signal::Pause, State::Recording) => State::Paused,
            (Signal::Stop, State::Armed | State::Ready | State::Paused | State::Recording) => {
                State::Stopped
            }
            (Signal::End, _) => State::Ended,
            (_, unchanged) => unchanged,
        };
        self.output.flush(self.now);
    }

    /// A block of `instructions` begins, whose code lies in `lines`.
    #[inline(always)]
    pub fn execute(
        &mut self,
        cpu: u32,
        instructions: u64,
        lines: std::ops::Range<Line>,
        user: bool,
    ) {
        self.now.0 += instructions;
        if cpu != self.cpu || !lines.clone().all(|line| self.cache.hits_newest(line, false)) {
            self.fetch(cpu, lines, user);
        }
    }

    #[inline(never)]
    fn fetch(&mut self, cpu: u32, lines: std::ops::Range<Line>, user: bool) {
        if cpu != self.cpu {
            self.cpu = cpu;
            self.halted[cpu as usize] = false;
            self.now.0 += self.idle_since.take().map_or(0, |t| t.elapsed().as_nanos() as u64);
            self.translations_changed();
        }
        let maker = if user { Maker::UserCode } else { Maker::Kernel };
        for line in lines {
            if self.is_watched() {
                self.touch::<true>(line, false, maker);
            } else {
                self.touch::<false>(line, false, maker);
            }
        }
    }

    /// While all CPUs are halted, QEMU advances the guest's clock by the host's, and so do we.
    pub fn halt(&mut self, cpu: u32) {
        self.halted[cpu as usize] = true;
        self.cpu = NO_CPU;
        if self.halted.iter().all(|&halted| halted) {
            self.output.flush_if_stale(self.now);
            self.idle_since = self.host_time.then(Instant::now);
        }
    }

    pub fn translations_changed(&mut self) {
        self.translations.forget();
        self.witness.look_again();
    }

    pub fn flush_tlb(&mut self, cpu: u32) {
        self.translations_changed();
        if let Some(tlb) = self.tlbs.get_mut(cpu as usize) {
            tlb.flush();
        }
    }

    /// Must be called from QEMU's callback for this access.
    #[inline(always)]
    pub fn access<const WATCHED: bool>(&mut self, info: AccessInfo, vaddr: VirtAddr, user: bool) {
        if let (Some(kind), Some(paddr)) = (self.kinds.known(info), self.translations.get(vaddr))
            && vaddr.0 % LINE_SIZE + u64::from(kind.size) <= LINE_SIZE
        {
            let line = paddr.0 >> LINE_SHIFT;
            if WATCHED || !self.cache.hits_newest(line, kind.write) {
                self.touch_data::<WATCHED>(line, kind.write, vaddr, user);
            }
        } else {
            self.access_slowly::<WATCHED>(info, vaddr, user);
        }
    }

    #[inline(never)]
    fn access_slowly<const WATCHED: bool>(
        &mut self,
        info: AccessInfo,
        start: VirtAddr,
        user: bool,
    ) {
        let kind = self.kinds.learn(info);
        let last = start.0.wrapping_add(u64::from(kind.size) - 1);
        for virtual_line in start.0 >> LINE_SHIFT..=last >> LINE_SHIFT {
            let vaddr = start.max(VirtAddr(virtual_line << LINE_SHIFT));
            let known = self.translations.get(vaddr);
            if let Some(paddr) = known.or_else(|| self.ask_qemu(info, vaddr, kind.write)) {
                self.touch_data::<WATCHED>(paddr.0 >> LINE_SHIFT, kind.write, vaddr, user);
            }
        }
    }

    /// `None` for all that bypasses the cache: devices, ROM and markers.
    fn ask_qemu(&mut self, info: AccessInfo, vaddr: VirtAddr, write: bool) -> Option<PhysAddr> {
        // SAFETY: `access` is called from the callback, and `vaddr` is a byte of that access.
        let target = unsafe { qemu::qemu_plugin_get_hwaddr(info, vaddr.0) }?;
        if qemu::qemu_plugin_hwaddr_is_io(target) {
            if let Some(lockstep) = self.lockstep.as_mut().filter(|_| write) {
                lockstep.after_store(target);
            }
            return None;
        }
        let said = qemu::qemu_plugin_hwaddr_phys_addr(target);
        let offset = if self.ram_offsets { said } else { self.ram.offset_of(PhysAddr(said))? };
        let paddr = self.ram.at_offset(offset)?;
        if !WINDOW.contains(paddr) || self.is_booting() {
            self.translations.insert(vaddr, paddr);
            return Some(paddr);
        }
        if !write && !matches!(self.state, State::Asleep | State::Ended) {
            if self.state == State::Armed {
                (self.state, self.now) = (State::Ready, Cycles(0));
            }
            // The driver's marker for a finished transfer must come after the transfer.
            self.pass_disk_transfers();
            let truth = self.writers.is_some().then(Truth::default);
            self.output.push(BusRecord::new(self.now, paddr, Op::Read), truth);
            self.output.flush_if_stale(self.now);
        }
        None
    }

    #[inline(never)]
    fn touch_data<const WATCHED: bool>(
        &mut self,
        line: Line,
        write: bool,
        vaddr: VirtAddr,
        user: bool,
    ) {
        // A user instruction can touch the kernel's memory, as when an interrupt pushes its frame.
        let user = WATCHED && user && (vaddr.0 as i64) >= 0;
        if user && self.tlbs.get_mut(self.cpu as usize).is_some_and(|tlb| !tlb.hits(vaddr)) {
            self.walk_page_table(vaddr);
        }
        self.touch::<WATCHED>(
            line,
            write,
            if user { Maker::UserData(vaddr) } else { Maker::Kernel },
        );
    }

    #[inline(always)]
    fn touch<const WATCHED: bool>(&mut self, line: Line, write: bool, maker: Maker) {
        let has_truth = WATCHED && self.writers.is_some();
        let is_newest = WATCHED && self.cache.hits_newest(line, write);
        if !is_newest && let Lookup::Miss { written_back } = self.cache.access(line, write) {
            let truth = has_truth.then(|| self.truth(line, maker));
            self.emit(line, Op::Read, truth);
            written_back.into_iter().for_each(|victim| self.write_back(victim));
        }
        if has_truth && write {
            let truth = self.truth(line, maker).to_words();
            self.writers.as_mut().expect("there is truth")[line as usize] = truth;
        }
    }

    #[inline(always)]
    fn write_back(&mut self, line: Line) {
        let writer = self.writers.as_ref().map(|writers| Truth::from_words(writers[line as usize]));
        self.emit(line, Op::Write, writer);
    }

    #[inline(always)]
    fn emit(&mut self, line: Line, op: Op, truth: Option<Truth>) {
        if matches!(self.state, State::Recording | State::Booting) {
            self.output.push(BusRecord::new(self.now, PhysAddr(line << LINE_SHIFT), op), truth);
        }
    }

    #[inline(always)]
    fn truth(&mut self, line: Line, maker: Maker) -> Truth {
        let by_user = |card: &mut Self| {
            let vaddr = match maker {
                Maker::Kernel => return None,
                Maker::UserData(vaddr) => vaddr,
                Maker::UserCode => {
                    let process = card.witness.process(&card.ram, card.cpu)?;
                    card.witness.code_address(&card.ram, process, PhysAddr(line << LINE_SHIFT))?
                }
            };
            card.truth_of_process(Cause::User, vaddr)
        };
        by_user(self).unwrap_or_default()
    }

    #[inline(always)]
    fn truth_of_process(&mut self, cause: Cause, vaddr: VirtAddr) -> Option<Truth> {
        let process = self.witness.process(&self.ram, self.cpu)?;
        let vaddr = VirtAddr(vaddr.0 & !(LINE_SIZE - 1));
        Some(Truth { cause, cpu: self.cpu as u8, pid: process.pid, life: process.life, vaddr })
    }

    /// The last step of the walk reaches the bus, as if page tables were uncached.
    fn walk_page_table(&mut self, vaddr: VirtAddr) {
        let process = self.witness.process(&self.ram, self.cpu);
        if let Some(leaf) = process.and_then(|process| self.ram.walk(process.page_table, vaddr)) {
            self.tlbs[self.cpu as usize].insert(vaddr, leaf.shift);
            let truth = self.truth_of_process(Cause::PageWalk, vaddr);
            self.emit(
                leaf.entry.0 >> LINE_SHIFT,
                Op::Read,
                truth.filter(|_| self.writers.is_some()),
            );
        }
    }

    /// The device goes to memory, so the cache gives up the lines first.
    fn pass_disk_transfers(&mut self) {
        let truth =
            self.writers.is_some().then(|| Truth { cause: Cause::Device, ..Truth::default() });
        let transfers = self.disk.as_mut().map(DiskLog::transfers).unwrap_or_default();
        let has_transfers = !transfers.is_empty();
        for (op, range) in transfers {
            for line in range.start >> LINE_SHIFT..range.end.div_ceil(LINE_SIZE) {
                // A line that the device overwrites need not be saved.
                if self.cache.remove(line) && op == Op::Read {
                    self.write_back(line);
                }
                self.emit(line, op, truth);
            }
        }
        // What follows must not share their cycle.
        self.now.0 += u64::from(has_transfers);
    }
}
