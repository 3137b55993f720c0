//! Decides, as QEMU translates the guest's code, which callbacks that code will make.
//!
//! A block that the card is to see gets one for itself and for each access. Any other has only those of a
//! few instructions.

use std::ptr::NonNull;

use hmtt_machine::code::{Hint, Store, decode, is_fence, recipe};
use hmtt_protocol::{PAGE_SIZE, Signal, VirtAddr};
use iced_x86::{Instruction, MemorySize, Mnemonic, OpKind, Register};

use super::flow::Tap;
use super::hooks::{self, Plugin, plugin};
use super::instructions::{Action, Actions, Calculated};
use super::phase::Phase;
use crate::block::Translated;
use crate::callbacks;
use crate::qemu::{
    self, Datum, Id, Info, NO_REGISTERS, OnAccess, READS_REGISTERS, WRITES_REGISTERS,
};
use crate::relay::Relay;
use crate::settings::Settings;
use crate::stream::{Access, NewBlock, Note, Word};

const LFENCE: &[u8] = &[0x0f, 0xae, 0xe8];
/// A thread reads its marker between two fences, which lie within so many bytes.
const FENCE_REACH: usize = 16;
/// `rdtsc`, `rdtscp` and `cpuid`.
const WITH_RESULTS: [&[u8]; 3] = [&[0x0f, 0x31], &[0x0f, 0x01, 0xf9], &[0x0f, 0xa2]];

/// # Safety
/// Only once.
pub unsafe fn install(id: Id, info: &Info, settings: Settings, relay: Relay) {
    let tap = Tap::new(settings, relay);
    // SAFETY: the caller's promise, and the callbacks are registered below.
    unsafe { hooks::settle(Plugin { tap, actions: Actions::default(), kept: Vec::new() }) };
    callbacks::install(id, info, on_translation, [on_flush, on_exit]);
}

fn on_flush() {
    let Plugin { tap, kept, .. } = plugin();
    kept.clear();
    tap.close();
    tap.note(Note::ForgetBlocks);
}

fn on_exit() {
    let Plugin { tap, actions, .. } = plugin();
    actions.signal(tap, Signal::End);
}

/// An instruction that QEMU is translating.
struct Piece<'a> {
    handle: &'a qemu::Instruction,
    /// Its page, and its place there. The page is empty unless it lies in RAM or ROM.
    page: &'a [u8],
    offset: usize,
    size: usize,
    code: Instruction,
}

impl<'a> Piece<'a> {
    fn new(handle: &'a qemu::Instruction) -> Self {
        let (vaddr, host) =
            (qemu::qemu_plugin_insn_vaddr(handle), qemu::qemu_plugin_insn_haddr(handle));
        let (offset, size) = ((vaddr % PAGE_SIZE) as usize, qemu::qemu_plugin_insn_size(handle));
        let page = match host.is_null() {
            true => &[][..],
            // SAFETY: QEMU has just read from that page, and no CPU runs while it translates.
            false => unsafe { std::slice::from_raw_parts(host.sub(offset), PAGE_SIZE as usize) },
        };
        let code = decode(page.get(offset..offset + size).unwrap_or_default(), vaddr);
        Self { handle, page, offset, size, code }
    }

    fn signal(&self) -> Option<Signal> {
        Signal::decode(self.page.get(self.offset..self.offset + self.size)?)
    }

    /// For a block's first instruction.
    fn may_follow_a_result(&self) -> bool {
        let before = self.page.get(..self.offset).unwrap_or_default();
        before.len() < 3 || WITH_RESULTS.iter().any(|it| before.ends_with(it))
    }

    fn is_plain_load(&self) -> bool {
        matches!(self.code.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx)
            && self.code.op1_kind() == OpKind::Memory
    }

    fn is_near_fence(&self) -> bool {
        let end = (self.offset + self.size + FENCE_REACH).min(self.page.len());
        let around = self.page.get(self.offset.saturating_sub(FENCE_REACH)..end);
        around.unwrap_or_default().windows(LFENCE.len()).any(|bytes| bytes == LFENCE)
    }

    /// As with which the kernel rings a virtio device.
    fn is_short_store(&self) -> bool {
        self.code.mnemonic() == Mnemonic::Mov
            && self.code.op0_kind() == OpKind::Memory
            && self.code.memory_size() == MemorySize::UInt16
    }
}

fn on_translation(block: &qemu::Block) {
    let plugin = plugin();
    let tap = &mut plugin.tap;
    if let Some(lockstep) = &mut tap.guest.lockstep {
        lockstep.await_job();
    }
    let handles = (0..qemu::qemu_plugin_tb_n_insns(block))
        .filter_map(|it| qemu::qemu_plugin_tb_get_insn(block, it));
    let pieces = Vec::from_iter(handles.map(Piece::new));
    let Some(first) = pieces.first() else { return };
    let (vaddr, host) = (VirtAddr(first.code.ip()), qemu::qemu_plugin_insn_haddr(first.handle));
    let is_booting = tap.phase == Phase::Booting;
    if !host.is_null() && !tap.guest.ram.is_located() {
        tap.guest.ram.locate(vaddr, host, is_booting);
        // A guest that was saved has told them already.
        tap.own_code.read_facts(&tap.guest.ram);
        tap.instruments |= tap.own_code.facts.is_some() && !tap.attention.skips_the_start();
    }
    let (ram, own_code, paddr) = (&tap.guest.ram, &tap.own_code, tap.guest.ram.at_host(host));
    let is_user = (vaddr.0 as i64) >= 0 && !is_booting;
    let user_paddr = paddr.filter(|_| is_user && tap.instruments);
    let is_shim = user_paddr.is_some_and(|paddr| own_code.is_hidden_shim(ram, paddr));
    let is_daemon = user_paddr.is_some_and(|paddr| own_code.is_hidden_daemon(ram, vaddr, paddr));
    let is_hook = !is_user && own_code.is_hidden_hook(vaddr);
    let is_seen = tap.instruments && !(is_shim || is_daemon || is_hook);
    let landmark = own_code.landmark(vaddr);
    let for_truth = match is_user {
        true => tap.heap_calls.function_at(first.page, first.offset).map(Action::EnterAllocator),
        false => own_code.milestone(vaddr).filter(|_| tap.has_truth).map(Action::PassMilestone),
    };

    let mut word = Word(0);
    let mut instrumenter = Instrumenter { plugin, is_user, is_seen };
    for_truth.into_iter().for_each(|action| instrumenter.before(first, action));
    pieces.iter().enumerate().for_each(|(index, _)| instrumenter.attach(&pieces, index));
    if is_seen {
        let translated = Translated::new((vaddr, paddr), pieces.iter().map(|it| it.size), is_user);
        let code = Vec::from_iter(pieces.iter().map(|piece| piece.code));
        instrumenter.attach_calculations(&pieces, &code, &translated);
        let block = NonNull::from(Box::leak(Box::new(translated)));
        word = Word::of_block(block, pieces.len(), is_user);
        plugin.tap.note(Note::Translated(NewBlock { block, code }));
    }
    let (call, word) = match landmark {
        Some(landmark) => (hooks::on_landmark(landmark), word),
        None if is_seen => (hooks::on_block as _, word),
        None if is_shim => (hooks::on_shim_block as _, Word::of_unseen_block(pieces.len())),
        None => return,
    };
    qemu::qemu_plugin_register_vcpu_tb_exec_cb(block, call, NO_REGISTERS, word.0 as Datum);
}

struct Instrumenter<'a> {
    plugin: &'a mut Plugin,
    is_user: bool,
    is_seen: bool,
}

impl Instrumenter<'_> {
    fn before(&mut self, piece: &Piece, action: Action) {
        let registers = match action {
            Action::TakeResult(_) => WRITES_REGISTERS,
            Action::Resume
            | Action::Halt
            | Action::ForgetTranslations
            | Action::UnknownHint { .. } => NO_REGISTERS,
            _ => READS_REGISTERS,
        };
        let action = Box::new(action);
        let address = std::ptr::from_ref(&*action).expose_provenance();
        self.plugin.kept.push(action);
        qemu::qemu_plugin_register_vcpu_insn_exec_cb(
            piece.handle,
            hooks::on_action,
            registers,
            address,
        );
    }

    fn attach(&mut self, pieces: &[Piece], index: usize) {
        let (piece, tap) = (&pieces[index], &self.plugin.tap);
        let is_timed = tap.spec.is_some() && self.is_seen;
        let access = self.access_callback(piece);
        let action = self.action_of(piece);
        let follows_result = match pieces[..index].last() {
            Some(last) => {
                matches!(last.code.mnemonic(), Mnemonic::Cpuid | Mnemonic::Rdtsc | Mnemonic::Rdtscp)
            }
            None => !self.is_seen && piece.may_follow_a_result(),
        };
        if follows_result && self.is_awake() {
            self.before(piece, Action::TakeResult(VirtAddr(piece.code.ip())));
        }
        if is_timed && is_fence(&piece.code) {
            qemu::qemu_plugin_register_vcpu_insn_exec_cb(
                piece.handle,
                hooks::on_fence,
                NO_REGISTERS,
                0,
            );
        }
        if let Some(action) =
            action.or((access.is_some() && !self.is_seen).then_some(Action::Resume))
        {
            self.before(piece, action);
        }
        if let Some(call) = access {
            let is_special = is_timed && Store::of(&piece.code) == Store::NonTemporal;
            let by = Access::by(index).and(if is_special { Access::SPECIAL } else { Access(0) });
            qemu::on_each_access(piece.handle, call, by.0 as Datum);
        }
    }

    /// Before that, the guest boots at QEMU's own speed.
    fn is_awake(&self) -> bool {
        self.is_seen || self.plugin.tap.own_code.facts.is_some()
    }

    fn action_of(&self, piece: &Piece) -> Option<Action> {
        let (code, in_kernel) = (&piece.code, !self.is_user);
        match code.mnemonic() {
            Mnemonic::Nop => piece.signal().map(Action::Signal),
            Mnemonic::Mov if in_kernel && code.op0_register() == Register::CR3 => {
                Some(Action::LoadPageTable { register: code.op1_register().number() as u8 })
            }
            Mnemonic::Hlt if in_kernel => Some(Action::Halt),
            _ if !self.is_awake() => None,
            Mnemonic::Rdtsc | Mnemonic::Rdtscp => Some(Action::ReadClock(VirtAddr(code.next_ip()))),
            Mnemonic::Cpuid => Some(Action::Identify(VirtAddr(code.next_ip()))),
            _ if !(in_kernel && self.is_seen) => None,
            Mnemonic::Mov if code.op0_register().is_cr() => Some(Action::ForgetTranslations),
            // A page fault drops its address from the TLB without any instruction, and one that lies in
            // two pages cannot be read.
            Mnemonic::Invlpg
            | Mnemonic::Invpcid
            | Mnemonic::Iretq
            | Mnemonic::Iretd
            | Mnemonic::INVALID => Some(Action::ForgetTranslations),
            _ => None,
        }
    }

    fn access_callback(&self, piece: &Piece) -> Option<OnAccess> {
        let tap = &self.plugin.tap;
        let may_be_marker = piece.is_plain_load()
            && if self.is_user {
                piece.is_near_fence()
            } else {
                tap.own_code.reads_markers(piece.code.ip())
            };
        let may_ring = tap.guest.lockstep.is_some() && !self.is_user && piece.is_short_store();
        match piece.code.mnemonic() {
            _ if may_ring || may_be_marker && self.is_awake() => Some(hooks::on_access_anyway),
            Mnemonic::Iretq if tap.cpus.are_misnamed && !self.is_user => {
                Some(hooks::on_access_of_iret)
            }
            _ if !self.is_seen => None,
            Mnemonic::Call if self.is_user && tap.heap_calls.are_watched() => {
                Some(hooks::on_access_of_call)
            }
            Mnemonic::Ret if self.is_user && tap.heap_calls.are_watched() => {
                Some(hooks::on_access_of_return)
            }
            Mnemonic::Stosb | Mnemonic::Stosq
                if tap.has_truth && !self.is_user && piece.code.has_rep_prefix() =>
            {
                Some(hooks::on_access_of_filling)
            }
            _ if Store::of(&piece.code) == Store::String => Some(hooks::on_access_of_string),
            _ if piece.code.memory_size().size() >= 16 => Some(hooks::on_access_of_vector),
            _ => Some(hooks::on_access),
        }
    }

    /// For the instructions that name an address, and make no access.
    fn attach_calculations(&mut self, pieces: &[Piece], code: &[Instruction], block: &Translated) {
        let Tap { has_tlb, stores_registers, ref spec, .. } = self.plugin.tap;
        let (is_timed, mut attached) = (spec.is_some(), Vec::new());
        for (index, instruction) in code.iter().enumerate() {
            let (hint, stores_all) = match Hint::of(instruction) {
                Some(hint) if is_timed => (Some((hint, Access::by(index))), stores_registers),
                None if has_tlb && instruction.mnemonic() == Mnemonic::Invlpg => (None, true),
                _ => continue,
            };
            let Some(recipe) = recipe(code, index, stores_all) else {
                self.before(&pieces[index], Action::UnknownHint { is_user: self.is_user });
                continue;
            };
            for calculation in recipe {
                let step = calculation.instruction;
                if !attached.contains(&step) {
                    attached.push(step);
                    let (by, vaddr) = (block.instruction(step), code[step].ip());
                    self.before(
                        &pieces[step],
                        Action::Calculate(Calculated { calculation, hint, by, vaddr }),
                    );
                }
            }
        }
    }
}
