//! Decides, as QEMU translates the guest's code, which callbacks that code will make.

use std::ffi::c_uint;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use hmtt_protocol::{PAGE_SIZE, Signal, VirtAddr};
use hmtt_vm_abi::Origin;

use crate::card::Card;
use crate::cpus::Runner;
use crate::qemu::{
    self, AccessInfo, Block, Datum, Id, Info, Instruction, NO_REGISTERS, OnAccess, OnRun,
};
use crate::{block, callbacks};

const IRETQ: &[u8] = &[0x48, 0xcf];

static CARD: AtomicPtr<Card> = AtomicPtr::new(std::ptr::null_mut());

#[inline(always)]
fn card<'a>() -> &'a mut Card {
    // SAFETY: `install` has stored the card before any callback. Callbacks come one at a time: all
    // CPUs share a thread, which has stopped by the time of `on_exit`. None keeps the reference.
    unsafe { &mut *CARD.load(Relaxed) }
}

pub fn install(id: Id, info: &Info, card: Card) {
    CARD.store(Box::into_raw(Box::new(card)), Relaxed);
    callbacks::install(id, info, on_translation, on_exit);
}

fn on_translation(block: &Block) {
    let card = card();
    if let Some(lockstep) = &mut card.lockstep {
        lockstep.await_job();
    }
    let count = qemu::qemu_plugin_tb_n_insns(block);
    let instructions =
        || (0..count).filter_map(|index| qemu::qemu_plugin_tb_get_insn(block, index));
    let Some(first) = instructions().next() else { return };
    let (vaddr, host) = (qemu::qemu_plugin_insn_vaddr(first), qemu::qemu_plugin_insn_haddr(first));
    if !host.is_null() {
        card.ram.locate(VirtAddr(vaddr), host, card.is_booting());
    }
    let user = (vaddr as i64) >= 0 && !card.is_booting();

    for instruction in instructions() {
        let on_run = |call: OnRun, datum| {
            qemu::qemu_plugin_register_vcpu_insn_exec_cb(instruction, call, NO_REGISTERS, datum);
        };
        let bytes = bytes(instruction);
        if let Some(signal) = bytes.and_then(Signal::decode) {
            on_run(on_signal, signal as Datum);
        }
        if card.follows_the_guest() {
            if let Some(call) = privileged(bytes).filter(|_| !user) {
                on_run(call, 0);
            }
            let names_cpu = card.cpus.are_misnamed && !user && bytes == Some(IRETQ);
            let call: OnAccess = match (card.is_watched(), user) {
                _ if names_cpu => on_access_of_iret,
                (true, true) => on_access::<true, true, true>,
                (true, false) => on_access::<true, true, false>,
                (false, _) if card.is_detailed() => on_access::<false, true, false>,
                (false, _) => on_access::<false, false, false>,
            };
            let by = Origin::instruction(code_of(instruction, card)).0 as Datum;
            // One callback for both kinds: QEMU 7.2 confuses a pair of them.
            let kinds = qemu::LOADS_AND_STORES;
            qemu::qemu_plugin_register_vcpu_mem_cb(instruction, call, NO_REGISTERS, kinds, by);
        }
    }

    if card.follows_the_guest() {
        // The few bytes of an instruction that reach into the next page are not fetched.
        let size: usize = instructions().map(|each| qemu::qemu_plugin_insn_size(each)).sum();
        let size = (size as u64).clamp(1, PAGE_SIZE - vaddr % PAGE_SIZE);
        let datum = block::Block::new(VirtAddr(vaddr), card.ram.at_host(host), size, count).0;
        let call: OnRun = match (card.cpus.are_misnamed, user) {
            (false, true) => on_block::<true>,
            (false, false) => on_block::<false>,
            (true, true) => on_block_with_rbp::<true>,
            (true, false) => on_block_with_rbp::<false>,
        };
        qemu::qemu_plugin_register_vcpu_tb_exec_cb(block, call, NO_REGISTERS, datum);
    }
}

/// As an [`Origin`] has it.
fn code_of(instruction: &Instruction, card: &Card) -> u64 {
    let physical = || card.ram.at_host(qemu::qemu_plugin_insn_haddr(instruction));
    match qemu::qemu_plugin_insn_vaddr(instruction) {
        vaddr if (vaddr as i64) < 0 => vaddr,
        _ => physical().map_or(0, |paddr| paddr.0),
    }
}

/// `None` unless the instruction lies in one page of RAM or ROM.
fn bytes(instruction: &Instruction) -> Option<&[u8]> {
    let size = qemu::qemu_plugin_insn_size(instruction);
    let host = qemu::qemu_plugin_insn_haddr(instruction);
    let in_one_page =
        qemu::qemu_plugin_insn_vaddr(instruction) % PAGE_SIZE + size as u64 <= PAGE_SIZE;
    // SAFETY: QEMU has just read these bytes there, and no CPU runs while it translates.
    (in_one_page && !host.is_null()).then(|| unsafe { std::slice::from_raw_parts(host, size) })
}

/// The callback for an instruction that halts the CPU, or after which addresses may mean others.
fn privileged(bytes: Option<&[u8]>) -> Option<OnRun> {
    let Some(bytes) = bytes else { return Some(on_translations_changed) };
    let is_prefix =
        |byte: &u8| matches!(byte, 0x40..=0x4f | 0x66 | 0x67 | 0x2e | 0x3e | 0x64 | 0x65);
    match bytes[bytes.iter().take_while(|byte| is_prefix(byte)).count()..] {
        [0xf4] => Some(on_halt),
        // A move to a control register, and `invpcid`.
        [0x0f, 0x22, ..] | [0x0f, 0x38, 0x82, ..] => Some(on_tlb_flush),
        // `invlpg`
        [0x0f, 0x01, operand, ..] if (operand >> 3) & 7 == 7 && operand >> 6 != 3 => {
            Some(on_tlb_flush)
        }
        // `iret`: a page fault drops its address from the TLB without any instruction.
        [0xcf] => Some(on_translations_changed),
        _ => None,
    }
}

extern "C" fn on_block<const USER: bool>(cpu: c_uint, datum: Datum) {
    run_block::<USER>(cpu, datum, cpu as usize);
}

// SAFETY: it only adds a third argument, in a register that the caller does not keep.
#[unsafe(naked)]
extern "C" fn on_block_with_rbp<const USER: bool>(_: c_uint, _: Datum) {
    extern "C" fn with_key<const USER: bool>(cpu: c_uint, datum: Datum, key: usize) {
        run_block::<USER>(cpu, datum, key);
    }
    std::arch::naked_asm!("mov rdx, rbp", "jmp {}", sym with_key::<USER>);
}

#[inline(always)]
fn run_block<const USER: bool>(said_number: c_uint, datum: Datum, key: usize) {
    card().execute(Runner { key, said_number }, block::Block(datum), USER);
}

extern "C" fn on_access_of_iret(cpu: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    card().name_cpu(cpu);
    if card().is_watched() {
        on_access::<true, true, false>(cpu, info, vaddr, by);
    } else {
        on_access::<false, true, false>(cpu, info, vaddr, by);
    }
}

extern "C" fn on_access<const WATCHED: bool, const DETAILED: bool, const USER: bool>(
    _: c_uint,
    info: AccessInfo,
    vaddr: u64,
    by: Datum,
) {
    card().access::<WATCHED, DETAILED>(info, VirtAddr(vaddr), Origin(by as u64), USER);
}

extern "C" fn on_halt(_: c_uint, _: Datum) {
    card().halt();
}

extern "C" fn on_tlb_flush(_: c_uint, _: Datum) {
    card().flush_tlb();
}

extern "C" fn on_translations_changed(_: c_uint, _: Datum) {
    card().translations_changed();
}

extern "C" fn on_signal(_: c_uint, number: Datum) {
    let card = card();
    let followed = card.follows_the_guest();
    card.signal(Signal::ALL[number]);
    if card.follows_the_guest() && !followed {
        // Before 8.0 this can free memory callbacks that are still in use, but we have none yet.
        callbacks::translate_again();
    }
}

fn on_exit() {
    card().signal(Signal::End);
}
