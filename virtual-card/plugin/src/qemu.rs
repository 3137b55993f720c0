//! The few functions of QEMU's plugin interface that we call. They are the same from 7.2 on,
//! but for the four that `callbacks` declares.

use std::ffi::{c_char, c_int, c_uint};
use std::marker::{PhantomData, PhantomPinned};

pub type Id = u64;
/// Describes one access: its size, its direction and the privilege it was made with.
pub type AccessInfo = u32;
/// QEMU hands this pointer-sized value back untouched.
pub type Datum = usize;

pub const NO_REGISTERS: c_int = 0;
pub const READS_REGISTERS: c_int = 1;
pub const WRITES_REGISTERS: c_int = 2;
const LOADS_AND_STORES: c_int = 3;

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);
    )*};
}

opaque!(Block, Instruction, Target);

/// The start of `qemu_info_t`.
#[repr(C)]
pub struct Info {
    _target_name: *const c_char,
    _oldest_interface: c_int,
    pub interface: c_int,
}

pub type OnRun = extern "C" fn(cpu: c_uint, Datum);
pub type OnAccess = extern "C" fn(cpu: c_uint, AccessInfo, vaddr: u64, Datum);

// QEMU lends blocks and instructions for the length of a callback, and the references say so.
unsafe extern "C" {
    pub safe fn qemu_plugin_register_vcpu_tb_exec_cb(_: &Block, _: OnRun, flags: c_int, _: Datum);
    pub safe fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: &Instruction,
        call: OnRun,
        flags: c_int,
        datum: Datum,
    );
    safe fn qemu_plugin_register_vcpu_mem_cb(
        instruction: &Instruction,
        call: OnAccess,
        flags: c_int,
        kinds: c_int,
        datum: Datum,
    );

    pub safe fn qemu_plugin_tb_n_insns(block: &Block) -> usize;
    pub safe fn qemu_plugin_tb_get_insn(block: &Block, index: usize) -> Option<&Instruction>;
    pub safe fn qemu_plugin_insn_size(instruction: &Instruction) -> usize;
    pub safe fn qemu_plugin_insn_vaddr(instruction: &Instruction) -> u64;
    pub safe fn qemu_plugin_insn_haddr(instruction: &Instruction) -> *const u8;

    pub safe fn qemu_plugin_mem_size_shift(info: AccessInfo) -> c_uint;
    pub safe fn qemu_plugin_mem_is_store(info: AccessInfo) -> bool;
    /// Only during the callback of an access to `vaddr`'s page, and valid until that returns.
    pub fn qemu_plugin_get_hwaddr<'a>(info: AccessInfo, vaddr: u64) -> Option<&'a Target>;
    pub safe fn qemu_plugin_hwaddr_is_io(target: &Target) -> bool;
    pub safe fn qemu_plugin_hwaddr_phys_addr(target: &Target) -> u64;
    pub safe fn qemu_plugin_hwaddr_device_name(target: &Target) -> *const c_char;
}

pub fn on_each_access(instruction: &Instruction, call: OnAccess, datum: Datum) {
    // One callback for both kinds: QEMU 7.2 confuses a pair of them.
    qemu_plugin_register_vcpu_mem_cb(instruction, call, NO_REGISTERS, LOADS_AND_STORES, datum);
}
