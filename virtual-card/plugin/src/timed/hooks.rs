//! The callbacks of blocks, of accesses, and of the instructions that matter to a machine with time.

use std::ffi::c_uint;

use hmtt_machine::code::{Hint, Plan, Store, decode, recipe};
use hmtt_protocol::VirtAddr;
use iced_x86::{Instruction, Mnemonic, Register};

use super::blocks::{Accessor, Calculated, Purpose, Translated};
use super::card::TimedCard;
use crate::cpus::Runner;
use crate::instrument::{self, Translation, bytes};
use crate::qemu::{
    self, AccessInfo, Datum, NO_REGISTERS, OnAccess, OnRun, READS_REGISTERS, WRITES_REGISTERS,
};

#[inline(always)]
fn card<'a>() -> &'a mut TimedCard {
    instrument::card()
}

impl TimedCard {
    pub(super) fn attach_callbacks(&mut self, translation: &Translation) {
        let read = |it: &&qemu::Instruction| {
            decode(bytes(it).unwrap_or_default(), qemu::qemu_plugin_insn_vaddr(it))
        };
        let code: Vec<Instruction> = translation.instructions.iter().map(read).collect();
        let id = self.guest.origin_of(translation.instructions[0]).0;
        let plan = Plan::new(&code, id, &self.spec);
        for (index, instruction) in translation.instructions.iter().enumerate() {
            let on_run = |call: OnRun, registers, datum| {
                qemu::qemu_plugin_register_vcpu_insn_exec_cb(instruction, call, registers, datum);
            };
            let gives_result = |it: &Instruction| {
                matches!(it.mnemonic(), Mnemonic::Cpuid | Mnemonic::Rdtsc | Mnemonic::Rdtscp)
            };
            if code[..index].last().is_some_and(gives_result) {
                on_run(on_result, WRITES_REGISTERS, 0);
            }
            if plan.steps[index].is_fence {
                on_run(on_fence, NO_REGISTERS, 0);
            }
            match code[index].mnemonic() {
                Mnemonic::Rdtsc | Mnemonic::Rdtscp => on_run(on_reading_clock, READS_REGISTERS, 0),
                Mnemonic::Cpuid => on_run(on_identifying, READS_REGISTERS, 0),
                Mnemonic::Mov
                    if code[index].op0_register() == Register::CR3 && !translation.is_user =>
                {
                    on_run(on_page_table, READS_REGISTERS, code[index].op1_register().number());
                }
                _ => {}
            }
            let call: OnAccess = match code[index].mnemonic() {
                Mnemonic::Iretq if self.guest.cpus.are_misnamed && !translation.is_user => {
                    on_access_of_iret
                }
                _ if self.causes.is_wanted() || plan.steps[index].store == Store::NonTemporal => {
                    on_access::<true>
                }
                _ => on_access::<false>,
            };
            qemu::on_each_access(
                instruction,
                call,
                Accessor::new(self.guest.origin_of(instruction), index).0,
            );
        }
        self.attach_calculations(translation, &code, &plan);
        let block = Translated { place: translation.place, is_user: translation.is_user, plan };
        let datum = self.blocks.keep_block(block);
        qemu::qemu_plugin_register_vcpu_tb_exec_cb(
            translation.block,
            on_block,
            NO_REGISTERS,
            datum,
        );
    }

    /// For the instructions that name an address, and make no access.
    fn attach_calculations(
        &mut self,
        translation: &Translation,
        code: &[Instruction],
        plan: &Plan,
    ) {
        let mut attached = Vec::new();
        for (index, instruction) in code.iter().enumerate() {
            let (purpose, stores_all) = match Hint::of(instruction) {
                Some(hint) => (Purpose::Hint(hint, plan.steps[index]), self.stores_registers),
                None if instruction.mnemonic() == Mnemonic::Invlpg => (Purpose::FlushPage, true),
                None => continue,
            };
            let Some(recipe) = recipe(code, index, stores_all) else {
                let instruction = translation.instructions[index];
                qemu::qemu_plugin_register_vcpu_insn_exec_cb(
                    instruction,
                    on_unknown_hint,
                    NO_REGISTERS,
                    0,
                );
                continue;
            };
            for calculation in recipe {
                if attached.contains(&calculation.instruction) {
                    continue;
                }
                attached.push(calculation.instruction);
                let instruction = translation.instructions[calculation.instruction];
                let (by, vaddr) =
                    (self.guest.origin_of(instruction), code[calculation.instruction].ip());
                let datum =
                    self.blocks.keep_calculation(Calculated { calculation, purpose, by, vaddr });
                qemu::qemu_plugin_register_vcpu_insn_exec_cb(
                    instruction,
                    on_calculation,
                    READS_REGISTERS,
                    datum,
                );
            }
        }
    }
}

// SAFETY: it only adds a third argument, in a register that the caller does not keep.
#[unsafe(naked)]
extern "C" fn on_block(_: c_uint, _: Datum) {
    extern "C" fn with_key(said_number: c_uint, datum: Datum, key: usize) {
        // SAFETY: the datum is the address of what the card keeps for as long as QEMU keeps this code.
        card().execute(Runner { key, said_number }, unsafe { &*(datum as *const Translated) });
    }
    std::arch::naked_asm!("mov rdx, rbp", "jmp {}", sym with_key);
}

extern "C" fn on_access<const CAREFUL: bool>(_: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    card().access::<CAREFUL>(info, VirtAddr(vaddr), Accessor(by));
}

extern "C" fn on_access_of_iret(cpu: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    card().name_cpu(cpu);
    on_access::<true>(cpu, info, vaddr, by);
}

extern "C" fn on_calculation(_: c_uint, datum: Datum) {
    // SAFETY: as for a block.
    card().calculate(unsafe { &*(datum as *const Calculated) });
}

extern "C" fn on_unknown_hint(_: c_uint, _: Datum) {
    card().count_unknown_hint();
}

extern "C" fn on_fence(_: c_uint, _: Datum) {
    card().fence();
}

extern "C" fn on_reading_clock(_: c_uint, _: Datum) {
    card().begin_reading_clock();
}

extern "C" fn on_identifying(_: c_uint, _: Datum) {
    card().begin_identifying();
}

extern "C" fn on_result(_: c_uint, _: Datum) {
    card().finish_in_block();
}

extern "C" fn on_page_table(_: c_uint, register: Datum) {
    card().load_page_table(register as u8);
}
