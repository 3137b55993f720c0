//! Decides, as QEMU translates the guest's code, which callbacks that code will make. Here are those
//! that any card needs.

use std::ffi::c_uint;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use hmtt_protocol::{PAGE_SIZE, Signal, VirtAddr};

use crate::guest::Guest;
use crate::phase::Phase;
use crate::qemu::{self, Block, Datum, Id, Info, Instruction, NO_REGISTERS, OnRun};
use crate::{block, callbacks};

pub const IRETQ: &[u8] = &[0x48, 0xcf];

static CARD: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

pub trait Card: 'static {
    fn guest(&mut self) -> &mut Guest;
    fn phase(&self) -> Phase;
    /// Asks for the callbacks of the block itself and of its accesses.
    fn instrument(&mut self, block: &Translation);
    /// No block that has been translated so far will run again.
    fn forget_blocks(&mut self) {}

    fn signal(&mut self, signal: Signal);
    fn halt(&mut self);
    fn translations_changed(&mut self);
    fn flush_tlb(&mut self);

    /// In lockstep, the guest's stores must be seen from its first instruction on.
    fn follows_the_guest(&mut self) -> bool {
        self.phase() != Phase::Asleep || self.guest().lockstep.is_some()
    }
}

/// A block that QEMU is translating.
pub struct Translation<'a> {
    pub block: &'a Block,
    pub instructions: Vec<&'a Instruction>,
    pub place: block::Block,
    pub is_user: bool,
}

#[inline(always)]
pub fn card<'a, C: Card>() -> &'a mut C {
    // SAFETY: `install` has stored a card before any callback, and only that card's callbacks are ever
    // registered. They come one at a time: all CPUs share a thread, which has stopped by the time of
    // the last. None keeps the reference.
    unsafe { &mut *CARD.load(Relaxed).cast() }
}

pub fn install<C: Card>(id: Id, info: &Info, new: C) {
    CARD.store(Box::into_raw(Box::new(new)).cast(), Relaxed);
    let ends: [fn(); 2] = [|| card::<C>().forget_blocks(), || card::<C>().signal(Signal::End)];
    callbacks::install(id, info, on_translation::<C>, ends);
}

fn on_translation<C: Card>(block: &Block) {
    let card = card::<C>();
    if let Some(lockstep) = &mut card.guest().lockstep {
        lockstep.await_job();
    }
    let count = qemu::qemu_plugin_tb_n_insns(block);
    let instructions =
        Vec::from_iter((0..count).filter_map(|index| qemu::qemu_plugin_tb_get_insn(block, index)));
    let Some(first) = instructions.first() else { return };
    let (vaddr, host) = (qemu::qemu_plugin_insn_vaddr(first), qemu::qemu_plugin_insn_haddr(first));
    let (is_booting, follows) = (card.phase() == Phase::Booting, card.follows_the_guest());
    if !host.is_null() {
        card.guest().ram.locate(VirtAddr(vaddr), host, is_booting);
    }
    let is_user = (vaddr as i64) >= 0 && !is_booting;

    for instruction in &instructions {
        let on_run = |call: OnRun, datum| {
            qemu::qemu_plugin_register_vcpu_insn_exec_cb(instruction, call, NO_REGISTERS, datum);
        };
        let bytes = bytes(instruction);
        if let Some(signal) = bytes.and_then(Signal::decode) {
            on_run(on_signal::<C>, signal as Datum);
        }
        if let Some(call) = privileged::<C>(bytes).filter(|_| follows && !is_user) {
            on_run(call, 0);
        }
    }
    if follows {
        // The few bytes of an instruction that reach into the next page are not fetched.
        let size: usize = instructions.iter().map(|each| qemu::qemu_plugin_insn_size(each)).sum();
        let size = (size as u64).clamp(1, PAGE_SIZE - vaddr % PAGE_SIZE);
        let place = block::Block::new(VirtAddr(vaddr), card.guest().ram.at_host(host), size, count);
        card.instrument(&Translation { block, instructions, place, is_user });
    }
}

/// `None` unless the instruction lies in one page of RAM or ROM.
pub fn bytes(instruction: &Instruction) -> Option<&[u8]> {
    let size = qemu::qemu_plugin_insn_size(instruction);
    let host = qemu::qemu_plugin_insn_haddr(instruction);
    let in_one_page =
        qemu::qemu_plugin_insn_vaddr(instruction) % PAGE_SIZE + size as u64 <= PAGE_SIZE;
    // SAFETY: QEMU has just read these bytes there, and no CPU runs while it translates.
    (in_one_page && !host.is_null()).then(|| unsafe { std::slice::from_raw_parts(host, size) })
}

/// The callback for an instruction that halts the CPU, or after which addresses may mean others.
fn privileged<C: Card>(bytes: Option<&[u8]>) -> Option<OnRun> {
    let Some(bytes) = bytes else { return Some(on_translations_changed::<C>) };
    let is_prefix =
        |byte: &u8| matches!(byte, 0x40..=0x4f | 0x66 | 0x67 | 0x2e | 0x3e | 0x64 | 0x65);
    match bytes[bytes.iter().take_while(|byte| is_prefix(byte)).count()..] {
        [0xf4] => Some(on_halt::<C>),
        // A move to a control register, and `invpcid`.
        [0x0f, 0x22, ..] | [0x0f, 0x38, 0x82, ..] => Some(on_tlb_flush::<C>),
        // `invlpg`
        [0x0f, 0x01, operand, ..] if (operand >> 3) & 7 == 7 && operand >> 6 != 3 => {
            Some(on_tlb_flush::<C>)
        }
        // `iret`: a page fault drops its address from the TLB without any instruction.
        [0xcf] => Some(on_translations_changed::<C>),
        _ => None,
    }
}

extern "C" fn on_halt<C: Card>(_: c_uint, _: Datum) {
    card::<C>().halt();
}

extern "C" fn on_tlb_flush<C: Card>(_: c_uint, _: Datum) {
    card::<C>().flush_tlb();
}

extern "C" fn on_translations_changed<C: Card>(_: c_uint, _: Datum) {
    card::<C>().translations_changed();
}

extern "C" fn on_signal<C: Card>(_: c_uint, number: Datum) {
    let card = card::<C>();
    let followed = card.follows_the_guest();
    card.signal(Signal::ALL[number]);
    if card.follows_the_guest() && !followed {
        // Before 8.0 this can free memory callbacks that are still in use, but we have none yet.
        callbacks::translate_again();
    }
}
