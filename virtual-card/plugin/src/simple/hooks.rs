//! The callbacks of blocks and accesses.

use std::ffi::c_uint;

use hmtt_protocol::VirtAddr;
use hmtt_vm_abi::Origin;

use super::card::SimpleCard;
use crate::block;
use crate::cpus::Runner;
use crate::instrument::{self, Card, IRETQ, Translation, bytes};
use crate::qemu::{self, AccessInfo, Datum, NO_REGISTERS, OnAccess, OnRun};

#[inline(always)]
fn card<'a>() -> &'a mut SimpleCard {
    instrument::card()
}

impl SimpleCard {
    pub(super) fn attach_callbacks(&mut self, translation: &Translation) {
        let (user, are_misnamed) = (translation.is_user, self.guest().cpus.are_misnamed);
        for instruction in &translation.instructions {
            let call: OnAccess = match (self.is_watched(), user) {
                (_, false) if are_misnamed && bytes(instruction) == Some(IRETQ) => {
                    on_access_of_iret
                }
                (true, true) => on_access::<true, true, true>,
                (true, false) => on_access::<true, true, false>,
                (false, _) if self.is_detailed() => on_access::<false, true, false>,
                (false, _) => on_access::<false, false, false>,
            };
            qemu::on_each_access(instruction, call, self.guest().origin_of(instruction).0 as Datum);
        }
        let call: OnRun = match (are_misnamed, user) {
            (false, true) => on_block::<true>,
            (false, false) => on_block::<false>,
            (true, true) => on_block_with_rbp::<true>,
            (true, false) => on_block_with_rbp::<false>,
        };
        qemu::qemu_plugin_register_vcpu_tb_exec_cb(
            translation.block,
            call,
            NO_REGISTERS,
            translation.place.0,
        );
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
