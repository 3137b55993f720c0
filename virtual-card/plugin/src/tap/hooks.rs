//! The callbacks that translated code makes.

use std::cell::UnsafeCell;
use std::ffi::c_uint;
use std::mem::MaybeUninit;

use hmtt_protocol::VirtAddr;
use hmtt_vm_abi::Landmark;

use super::cpus::Runner;
use super::flow::Tap;
use super::instructions::{Action, Actions};
use crate::qemu::{AccessInfo, Datum, OnRun};
use crate::stream::{Access, Word};

pub struct Plugin {
    pub tap: Tap,
    pub actions: Actions,
    /// Callbacks have their addresses, until QEMU drops its translations.
    #[expect(clippy::vec_box, reason = "they must not move")]
    pub kept: Vec<Box<Action>>,
}

/// At a fixed address, which spares each callback a load.
struct Home(UnsafeCell<MaybeUninit<Plugin>>);

// SAFETY: see `plugin`.
unsafe impl Sync for Home {}

static HOME: Home = Home(UnsafeCell::new(MaybeUninit::uninit()));

/// # Safety
/// Once, and before any callback is registered.
pub unsafe fn settle(plugin: Plugin) {
    // SAFETY: the caller's promise.
    unsafe { (*HOME.0.get()).write(plugin) };
}

#[inline(always)]
pub fn plugin<'a>() -> &'a mut Plugin {
    // SAFETY: only callbacks ask, so it has been settled. They come one at a time: all CPUs share a thread,
    // which has stopped by the time of the last. None keeps the reference.
    unsafe { (*HOME.0.get()).assume_init_mut() }
}

/// Defines callbacks that get the CPU's `rbp`.
macro_rules! with_runner {
    ($(pub fn $name:ident($runner:ident, $datum:pat) $body:block)*) => {$(
        // SAFETY: it only adds a third argument, in a register that the caller does not keep.
        #[unsafe(naked)]
        pub extern "C" fn $name(_: c_uint, _: Datum) {
            extern "C" fn with_key(said_number: c_uint, $datum: Datum, key: usize) {
                let $runner = Runner { key, said_number };
                $body
            }
            std::arch::naked_asm!("mov rdx, rbp", "jmp {}", sym with_key);
        }
    )*};
}

with_runner! {
    pub fn on_block(runner, word) {
        plugin().tap.enter(runner, Word(word as u64));
    }

    pub fn on_shim_block(runner, word) {
        plugin().tap.enter_shim(runner, Word(word as u64));
    }

    pub fn on_action(runner, address) {
        let Plugin { tap, actions, .. } = plugin();
        tap.resume(runner);
        // SAFETY: the action is kept for as long as QEMU keeps this code.
        actions.take(tap, unsafe { &*std::ptr::with_exposed_provenance(address) });
    }

    pub fn on_switch(runner, word) {
        pass(runner, Landmark::Switch, word);
    }

    pub fn on_end(runner, word) {
        pass(runner, Landmark::End, word);
    }

    pub fn on_hidden_function(runner, word) {
        pass(runner, Landmark::Hook, word);
    }
}

/// Its datum is the block's word, or 0 for a block that is not followed.
pub fn on_landmark(landmark: Landmark) -> OnRun {
    match landmark {
        Landmark::Switch => on_switch,
        Landmark::End => on_end,
        Landmark::Hook | Landmark::HostFiles => on_hidden_function,
    }
}

fn pass(runner: Runner, landmark: Landmark, word: Datum) {
    let tap = &mut plugin().tap;
    tap.pass_landmark(runner, landmark);
    if word != 0 {
        tap.enter(runner, Word(word as u64));
    }
}

pub extern "C" fn on_fence(_: c_uint, _: Datum) {
    let tap = &mut plugin().tap;
    if tap.is_open {
        tap.relay.chunk.words.push(Word::FENCE);
    }
}

pub extern "C" fn on_access(_: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    plugin().tap.access(info, VirtAddr(vaddr), Access(by as u64));
}

pub extern "C" fn on_access_of_vector(_: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    plugin().tap.access_piece(info, VirtAddr(vaddr), Access(by as u64));
}

pub extern "C" fn on_access_anyway(_: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    plugin().tap.access_anyway(info, VirtAddr(vaddr), Access(by as u64));
}

pub extern "C" fn on_access_of_string(_: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    plugin().tap.access_of_string(info, VirtAddr(vaddr), Access(by as u64));
}

pub extern "C" fn on_access_of_filling(_: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    plugin().tap.access_of_filling(info, VirtAddr(vaddr), Access(by as u64));
}

pub extern "C" fn on_access_of_call(_: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    plugin().tap.access_of_call(info, VirtAddr(vaddr), Access(by as u64));
}

pub extern "C" fn on_access_of_return(_: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    plugin().tap.access_of_return(info, VirtAddr(vaddr), Access(by as u64));
}

pub extern "C" fn on_access_of_iret(cpu: c_uint, info: AccessInfo, vaddr: u64, by: Datum) {
    plugin().tap.name_cpu(cpu);
    on_access(cpu, info, vaddr, by);
}
